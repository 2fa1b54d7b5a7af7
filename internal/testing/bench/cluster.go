package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/wait"
)

// limit ends a measure that hangs.
const limit = 20 * time.Minute

// stage is three fresh nodes with default settings.
type stage struct {
	*harness.Cluster
	ctx     context.Context
	self    string
	workers []*harness.Process
}

// onStage runs a measure on a cluster of its own.
func (b *bench) onStage(measure func(*stage) error) error {
	ctx, cancel := context.WithTimeout(b.ctx, limit)
	defer cancel()
	b.clusters++
	dir := filepath.Join(b.dir, fmt.Sprint("cluster-", b.clusters))
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	c, err := harness.Start(ctx, harness.Config{Binary: b.coordd, Dir: dir})
	if err != nil {
		return err
	}
	defer c.Close()
	return measure(&stage{Cluster: c, ctx: ctx, self: b.self})
}

// withJobs is onStage with worker processes whose jobs have all completed a checkpoint.
func (b *bench) withJobs(processes int, s shape, measure func(*stage) error) error {
	return b.onStage(func(st *stage) error {
		if err := st.startJobs(processes, s); err != nil {
			return err
		}
		return measure(st)
	})
}

func (st *stage) startJobs(processes int, s shape) error {
	for i := range processes {
		w, err := st.Spawn(fmt.Sprint("w", i+1), append([]string{st.self}, s.args()...)...)
		if err != nil {
			return err
		}
		st.workers = append(st.workers, w)
	}
	return st.awaitJobs(max(1, s.jobs), func(j *api.JobSummary) bool {
		return j.LastCheckpoint != nil && int(j.Workers) == processes*max(1, s.streams) &&
			j.State == api.JobState_JOB_STATE_RUNNING
	})
}

func (st *stage) jobs() ([]*api.JobSummary, error) {
	list, err := st.Client.Jobs().ListJobs(st.ctx, &api.ListJobsRequest{})
	return list.GetJobs(), err
}

// awaitJobs polls more slowly the more jobs there are, so that it takes little from them.
func (st *stage) awaitJobs(n int, done func(*api.JobSummary) bool) error {
	for {
		jobs, err := st.jobs()
		if err != nil {
			return err
		}
		if len(jobs) == n && !slices.ContainsFunc(jobs, func(j *api.JobSummary) bool { return !done(j) }) {
			return nil
		}
		if err := st.pause(5*time.Millisecond + time.Duration(n)*50*time.Microsecond); err != nil {
			return err
		}
	}
}

func (st *stage) pause(d time.Duration) error { return wait.Sleep(st.ctx, d) }

// sighting is a checkpoint and when a client heard of it.
type sighting struct {
	*api.CheckpointSummary
	at time.Time
}

// watch follows job-0 until stop is called.
func (st *stage) watch() (seen <-chan sighting, stop func()) {
	ctx, cancel := context.WithCancel(st.ctx)
	out := make(chan sighting, 1<<16)
	go func() {
		defer close(out)
		_ = st.Client.WatchCheckpoints(
			ctx,
			&api.WatchCheckpointsRequest{Job: "job-0"},
			func(news *api.WatchCheckpointsResponse) error {
				for _, c := range news.Checkpoints {
					select {
					case out <- sighting{c, time.Now()}:
					case <-ctx.Done():
					}
				}
				return nil
			},
		)
	}()
	return out, func() {
		cancel()
		for range out { //nolint:revive // Waits for the goroutine.
		}
	}
}

func first(seen <-chan sighting, matches func(sighting) bool) (sighting, error) {
	for s := range seen {
		if matches(s) {
			return s, nil
		}
	}
	return sighting{}, errors.New("the watch ended with no such checkpoint")
}

// since matches a checkpoint that was triggered after a moment.
func since(moment time.Time) func(sighting) bool {
	return func(s sighting) bool { return s.TriggeredUnixMicros > moment.UnixMicro() }
}
