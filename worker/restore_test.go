package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/harness/embedded"
	"github.com/coordd/coordd/worker"
)

// idleJob has no records, and takes a checkpoint after each restore and on request. Its state is that
// of a keyed operator named "op", whose callbacks the test writes.
type idleJob struct {
	*embedded.Cluster
	t   *testing.T
	ctx context.Context
	// ended gets what Run returns.
	ended chan error
}

func startIdle(
	t *testing.T,
	nodes int,
	cfg worker.Config,
	open func(context.Context, *worker.Task) (textHandler, error),
) idleJob {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	j := idleJob{embedded.Start(ctx, t, embedded.Config{Nodes: nodes}), t, ctx, make(chan error, 1)}
	job := worker.NewJob(worker.JobSpec{Name: "j", Interval: time.Hour})
	silent := worker.AddSource(job, "silent", worker.Source[string]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "s", Endless: true}}, nil },
		Read:     func(ctx context.Context, _ *worker.Reader[string]) error { <-ctx.Done(); return ctx.Err() },
	})
	worker.Add(silent.KeyBy(itself, texts), "op", worker.Sink[string]{
		Open: func(ctx context.Context, task *worker.Task, _ *worker.Output[struct{}]) (textHandler, error) {
			h, err := open(ctx, task)
			h.Process = func(context.Context, string) error { return nil }
			return h, err
		},
	})
	cfg.Addrs, cfg.Log, cfg.HandOverTimeout = j.Addrs, hclog.NewNullLogger(), time.Millisecond
	go func() { j.ended <- job.Run(ctx, cfg); close(j.ended) }()
	t.Cleanup(func() { cancel(); t.Log("the worker ended with:", <-j.ended) })
	return j
}

func (j idleJob) changeLeader() {
	j.t.Helper()
	if _, err := j.Client.Cluster().Transfer(j.ctx, &api.ClusterTransferRequest{}); err != nil {
		j.t.Fatal(err)
	}
}

func receiveFrom[T any](j idleJob, c <-chan T) (value T) {
	j.t.Helper()
	select {
	case value = <-c:
	case err := <-j.ended:
		j.t.Fatalf("the worker has ended: %v", err)
	}
	return value
}

// held is what an attempt has opened.
type held struct {
	values *worker.Map[string]
	timers *worker.Timers
}

func (h held) write(value string, at time.Time) error {
	return errors.Join(
		h.values.Put("key", value),
		h.values.Put(value, ""),
		h.timers.Set("key", at),
		h.timers.Set(value, at),
	)
}

func (h held) String() string {
	value, _, _ := h.values.Get("key")
	at, _, _ := h.timers.Get("key")
	return fmt.Sprintf("%s of %d, %d of %d", value, h.values.Len(), at.UTC().Year(), h.timers.Len())
}

func TestALeaderChangeRestoresTheCheckpointWhateverTheLastAttemptDoes(t *testing.T) {
	t.Parallel()
	for _, stuck := range []bool{false, true} {
		t.Run(fmt.Sprint("stuck=", stuck), func(t *testing.T) {
			t.Parallel()
			year := func(y int) time.Time { return time.Date(y, 6, 1, 0, 0, 0, 0, time.UTC) }
			changed, restored := make(chan struct{}), make(chan string, 10)
			reopened, strayed := make(chan struct{}), make(chan error, 1)
			j := startIdle(t, 3, worker.Config{}, func(ctx context.Context, task *worker.Task) (textHandler, error) {
				values, mapErr := worker.OpenMap(ctx, task, "values", texts)
				timers, err := worker.OpenTimers(
					ctx,
					task,
					"timers",
					func(context.Context, string, time.Time) error { return nil },
				)
				if err := errors.Join(mapErr, err); err != nil {
					return textHandler{}, err
				}
				h := held{values, timers}
				if task.Restored != 0 {
					select {
					case reopened <- struct{}{}:
						restored <- fmt.Sprintf("%v, refused: %v", h, <-strayed != nil)
						restored <- h.String()
					case <-ctx.Done():
					}
					return textHandler{}, nil
				}
				// The first attempt writes once more when the second has opened its state: from a callback that has
				// never returned, or from a goroutine that it left behind.
				stray := func() { <-reopened; strayed <- values.Put("key", "stray") }
				return textHandler{Completed: func(context.Context, uint64) error {
					err := h.write("lost", year(2200))
					close(changed)
					if stuck {
						stray()
					} else {
						go stray()
					}
					return err
				}}, h.write("saved", year(2100))
			})
			receiveFrom(j, changed)
			j.changeLeader()
			const saved = "saved of 2, 2100 of 2"
			// A map is taken over only from an attempt that has returned.
			expect(t, []string{receiveFrom(j, restored), receiveFrom(j, restored)},
				fmt.Sprintf("%s, refused: %v", saved, !stuck), saved)
		})
	}
}

func TestAnIdleMapLeavesTheCheckpoint(t *testing.T) {
	t.Parallel()
	filled := make(chan struct{})
	announce := sync.OnceFunc(func() { close(filled) })
	j := startIdle(t, 1, worker.Config{}, func(ctx context.Context, task *worker.Task) (textHandler, error) {
		m, err := worker.OpenExpiringMap(ctx, task, "m", texts, 300*time.Millisecond)
		for i := 0; err == nil && i < 20_000; i++ {
			err = m.Put(strconv.Itoa(i), "value")
		}
		return textHandler{Completed: func(context.Context, uint64) error { announce(); return nil }}, err
	})
	receiveFrom(j, filled)
	err := harness.Until(j.ctx, "the map is gone from the checkpoint", func() (bool, error) {
		c, err := j.Client.Jobs().TriggerCheckpoint(j.ctx, &api.TriggerCheckpointRequest{Job: "j"})
		return c.GetSizeBytes() < 1000, err
	})
	if err != nil {
		t.Fatal(err)
	}
}
