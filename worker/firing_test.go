package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

// fired is what a timer does. It may set timers again.
type fired func(ctx context.Context, timers *worker.Timers, key string, out *worker.Output[string]) error

// alarms takes records such as "a 5s", which set a key's timer. Its End emits "end".
func alarms(fire fired) worker.Operator[string, string] {
	open := func(ctx context.Context, t *worker.Task, out *worker.Output[string]) (worker.Handler[string], error) {
		var timers *worker.Timers
		timers, err := worker.OpenTimers(ctx, t, "alarms", func(ctx context.Context, key string, _ time.Time) error {
			return fire(ctx, timers, key, out)
		})
		return worker.Handler[string]{
			Process: func(ctx context.Context, record string) error {
				key, delay, isTimer := strings.Cut(record, " ")
				if !isTimer {
					return out.Emit(ctx, record)
				}
				d, err := time.ParseDuration(delay)
				return errors.Join(err, timers.After(key, d))
			},
			End: func(ctx context.Context) error { return out.Emit(ctx, "end") },
		}, err
	}
	return worker.Operator[string, string]{Open: open}
}

func emitKey(ctx context.Context, _ *worker.Timers, key string, out *worker.Output[string]) error {
	return out.Emit(ctx, key)
}

func byFirstWord(in worker.Stream[string]) worker.Stream[string] {
	return in.KeyBy(func(r string) string { return strings.Fields(r)[0] }, texts)
}

func startAlarms(t *testing.T, fire fired) *workertest.Operator[string, string] {
	return workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		return worker.Add(byFirstWord(in), "alarms", alarms(fire))
	})
}

func TestTimersFireInOrderAndOnce(t *testing.T) {
	t.Parallel()
	h := startAlarms(t, emitKey)
	h.Send("late 1h", "c 3s", "a 1s", "b 2s", "later 2h")
	h.Checkpoint()
	h.Advance(time.Second - 1)
	expect(t, h.Records())
	h.Advance(time.Minute)
	expect(t, h.Records(), "a", "b", "c")
	h.Crash() // all three are back, and overdue
	expect(t, h.Records(), "a", "b", "c")
	h.Rescale("alarms", 2)
	h.Rescale("alarms", 1)
	expect(t, h.Committed(), "a", "b", "c")
	h.Finish()
	expect(t, h.Committed(), "a", "b", "c", "late", "later", "end")
}

func TestATimerThatSetsItselfAgainLetsTheJobFinish(t *testing.T) {
	t.Parallel()
	h := startAlarms(t, func(ctx context.Context, timers *worker.Timers, key string, out *worker.Output[string]) error {
		return errors.Join(timers.After(key, time.Second), out.Emit(ctx, key))
	})
	h.Send("tick 1s")
	h.Advance(3 * time.Second)
	h.Finish()
	expect(t, h.Committed(), "tick", "tick", "tick", "tick", "end")
}

func TestTimersThatAreAlwaysDueStopNeitherRecordsNorCheckpoints(t *testing.T) {
	t.Parallel()
	for _, keyed := range []bool{false, true} {
		var fires atomic.Int64
		spin := alarms(func(_ context.Context, timers *worker.Timers, key string, _ *worker.Output[string]) error {
			fires.Add(1)
			return timers.After(key, 0)
		})
		h, job := workertest.New(t), worker.NewJob(worker.JobSpec{Name: "j"})
		in := worker.AddSource(job, "in", worker.Source[string]{
			Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "s"}}, nil },
			Read: func(ctx context.Context, r *worker.Reader[string]) (err error) {
				for err = r.Emit(ctx, nil, "spin 0s"); err == nil && fires.Load() == 0; {
					err = r.Emit(ctx, nil)
				}
				return errors.Join(err, r.Emit(ctx, nil, "record"))
			},
		})
		if keyed {
			in = byFirstWord(in)
		}
		out := workertest.AddOutput(worker.Add(in, "alarms", spin), "out")
		h.Start(job)
		h.Finish()
		expect(t, out.Committed(), "record", "end")
	}
}

func TestAFailedTimerNamesItsKey(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func() error{
		`timer "alarms": broken`: func() error { return errors.New("broken") },
		"panic: broken":          func() error { panic("broken") },
	} {
		h := startAlarms(
			t,
			func(context.Context, *worker.Timers, string, *worker.Output[string]) error { return fail() },
		)
		h.Send("k 1s")
		expectError(t, h.Failure(func() { h.Advance(time.Second) }), `operator "alarms": key "k": `+want)
	}
}

func TestTimersWaitForAFullOperatorBehindThem(t *testing.T) {
	t.Parallel()
	s := newService()
	var taken *workertest.Output[string]
	h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		keys := worker.Add(byFirstWord(in), "alarms", alarms(emitKey))
		taken = workertest.AddOutput(keys, "taken")
		return worker.AddCalls(
			keys,
			"call",
			worker.Calls[string, string]{Call: s.call, Codec: texts, Limit: 1, Ordered: true},
		)
	})
	for i := range 20 {
		h.Send(fmt.Sprintf("%d %ds", i, i+1))
	}
	h.Advance(time.Minute)
	expect(t, taken.Records(), counted(4)...)
	close(s.all)
	h.Await(func() bool { return len(h.Records()) == 20 })
	expect(t, h.Records(), counted(20)...)
}

// What would come after a stop's snapshot is in no checkpoint, so it must wait for the next attempt.
func TestNeitherATimerNorACallGoesOnAfterAStopsSnapshot(t *testing.T) {
	t.Parallel()
	for _, outcome := range []error{nil, errors.New("too late to matter")} {
		stopping, returned := make(chan struct{}), make(chan struct{})
		var calls atomic.Int64
		call := func(_ context.Context, record string) (string, error) {
			if calls.Add(1) > 1 {
				return record, nil
			}
			defer close(returned)
			<-stopping
			return record, outcome
		}
		open := func(ctx context.Context, t *worker.Task, out *worker.Output[string]) (worker.Handler[string], error) {
			timer, err := worker.OpenTimer(ctx, t, "t", func(ctx context.Context, _ time.Time) error {
				return out.Emit(ctx, "timer")
			})
			return worker.Handler[string]{
				Process: out.Emit,
				Snapshot: func(_ context.Context, s *worker.Snapshot) error {
					if !s.Last || calls.Load() > 1 {
						return nil
					}
					close(stopping)
					s.Prepare(func(context.Context) ([]byte, error) { <-returned; return nil, nil })
					return timer.After(0)
				},
			}, err
		}
		h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
			results := worker.AddCalls(in, "call", worker.Calls[string, string]{Call: call, Codec: texts, Limit: 1})
			return worker.Add(results, "timer", worker.Operator[string, string]{Open: open})
		})
		h.Send("result")
		h.Await(func() bool { return calls.Load() == 1 })
		h.StopAndResume()
		h.Finish()
		expect(t, sorted(h.Committed()), "result", "timer")
	}
}
