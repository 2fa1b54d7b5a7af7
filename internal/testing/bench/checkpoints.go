package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/coordd/coordd/api"
)

// backToBack is an interval that starts each checkpoint as the last one completes. The time from one
// trigger to the next then spans all of a checkpoint, its Raft commit included.
const backToBack = time.Nanosecond

// checkpointTime is the median over the given number of checkpoints, after a fifth as many to warm up.
func (st *stage) checkpointTime(n int) (time.Duration, error) {
	if err := st.pause(2 * time.Second); err != nil {
		return 0, err
	}
	seen, stop := st.watch()
	defer stop()
	var gaps []time.Duration
	var last sighting
	_, err := first(seen, func(s sighting) bool {
		if last.GetId()+1 == s.Id && last.GetEpoch() == s.Epoch {
			gaps = append(gaps, time.Duration(s.TriggeredUnixMicros-last.TriggeredUnixMicros)*time.Microsecond)
		}
		last = s
		return len(gaps) >= n+n/5
	})
	if err != nil {
		return 0, err
	}
	return median(gaps[n/5:]), nil
}

func (b *bench) measureLatency() error {
	for _, parallelism := range []int{4, 64} {
		if err := b.withJobs(
			1,
			shape{parallelism: parallelism, interval: backToBack, counter: true},
			func(st *stage) error {
				took, err := st.checkpointTime(4000 / parallelism * 2)
				var verdicts []string
				if parallelism == 4 {
					verdicts = append(verdicts, atMost(took, b.bareCommit, "a bare commit", 3))
				}
				if err == nil {
					row(fmt.Sprint("checkpoint p50 at parallelism ", parallelism), ms(took), verdicts...)
				}
				return err
			},
		); err != nil {
			return err
		}
	}
	return nil
}

// completed sums the jobs' checkpoint ids, which count checkpoints while none aborts and the epoch is 1.
func (st *stage) completed() (total uint64, err error) {
	jobs, err := st.jobs()
	for _, j := range jobs {
		if j.Epoch != 1 {
			return 0, fmt.Errorf("%s was restored, so ids no longer count its checkpoints", j.Name)
		}
		total += j.LastCheckpoint.GetId()
	}
	return total, err
}

func (b *bench) measureRate() error {
	return b.withJobs(1, shape{jobs: loadClients, parallelism: 1, interval: backToBack}, func(st *stage) error {
		paused := st.pause(2 * time.Second)
		began := time.Now()
		from, err := st.completed()
		if err := errors.Join(paused, err, st.pause(loadTime)); err != nil {
			return err
		}
		to, err := st.completed()
		if err != nil {
			return err
		}
		rate := float64(to-from) / time.Since(began).Seconds()
		row(fmt.Sprintf("checkpoints a second, %d small jobs", loadClients), fmt.Sprintf("%.0f", rate),
			atLeast(rate, b.etcdPuts, "etcd", 1.5))
		return nil
	})
}

func (b *bench) measureWidth() error {
	var narrowTime time.Duration
	var narrowMemory float64
	for _, subtasks := range []int{1000, 10000} {
		if err := b.withJobs(
			1,
			shape{streams: 100, parallelism: subtasks, interval: backToBack},
			func(st *stage) error {
				_, err := st.AwaitJob(st.ctx, "job-0", func(s *api.JobStatus) bool {
					return s.Summary.State == api.JobState_JOB_STATE_RUNNING &&
						int(s.Workers[len(s.Workers)-1].Tasks) == subtasks/100
				})
				if err != nil {
					return err
				}
				took, err := st.checkpointTime(50)
				leader, lookup := st.Leader(st.ctx)
				if err := errors.Join(err, lookup); err != nil {
					return err
				}
				mib, err := memory(leader.PID(), "VmRSS")
				var verdicts []string
				if narrowTime > 0 {
					verdicts = []string{
						atMost(took, narrowTime, "the time", 12),
						atMost(mib, narrowMemory, "the memory", 12),
					}
				}
				narrowTime, narrowMemory = took, mib
				row(
					fmt.Sprintf("%d subtasks on 100 streams: p50, leader's memory", subtasks),
					ms(took)+", "+mebibytes(mib),
					verdicts...)
				return err
			},
		); err != nil {
			return err
		}
	}
	return nil
}
