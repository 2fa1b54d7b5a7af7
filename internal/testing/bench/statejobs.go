package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/coordd/coordd/worker"
)

const (
	// stateParallelism is that of the operator that holds the state.
	stateParallelism = 4
	// entrySize is the bytes of a key and its value, in the job with a large map.
	entrySize = 100
	// changedLine is what a subtask logs when it has changed a hundredth of its state.
	changedLine = "changed a hundredth"

	dedupLifetime = 3 * time.Second
	dedupTick     = 10 * time.Millisecond
)

// stateJob is a job whose cost is its state.
type stateJob struct {
	// kind is map, timers or dedup.
	kind string
	// keys is how many it holds.
	keys int
}

func (j stateJob) args() []string {
	return []string{"state-worker", "-kind=" + j.kind, fmt.Sprint("-keys=", j.keys)}
}

func runStateWorker(ctx context.Context, args []string) error {
	var j stateJob
	flags := flag.NewFlagSet("state-worker", flag.ExitOnError)
	flags.StringVar(&j.kind, "kind", "", "")
	flags.IntVar(&j.keys, "keys", 0, "")
	_ = flags.Parse(args) // It exits on an error.

	// Without records, a job takes a checkpoint only after a restore or on request.
	interval, read := time.Hour, shape{}.read
	sink := worker.Sink[int64]{Parallelism: stateParallelism, Open: j.openMap}
	switch j.kind {
	case "timers":
		sink.Open = j.openTimers
	case "dedup":
		interval, read, sink.Open = 250*time.Millisecond, j.readNewKeys, openDedup
	}
	job := worker.NewJob(worker.JobSpec{Name: "job-0", Interval: interval})
	numbers := worker.AddSource(
		job,
		"source",
		worker.Source[int64]{Discover: shape{parallelism: 1}.discover, Read: read},
	)
	worker.Add(numbers.KeyBy(stateKey, worker.Int64Codec()), "state", sink)
	return job.Run(ctx, worker.Config{})
}

// stateKey has ten digits.
func stateKey(n int64) string { return strconv.FormatInt(1e9+n, 10) }

// eachOwn calls do for the subtask's keys among so many, which pick chooses.
func eachOwn(t *worker.Task, count int, pick func(i int) int, do func(key string) error) error {
	groups := t.KeyGroups()
	for i := range count {
		key := stateKey(int64(pick(i)))
		if group := t.KeyGroup(key); group >= groups.Start && group < groups.End {
			if err := do(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// fillThenChange writes every key with version 0 unless the state was restored. After each checkpoint,
// its handler writes a random hundredth of them with that checkpoint's id.
func (j stateJob) fillThenChange(
	t *worker.Task,
	write func(key string, version uint64) error,
) (worker.Handler[int64], error) {
	handler := worker.Handler[int64]{
		Process: func(context.Context, int64) error { return nil },
		Completed: func(_ context.Context, id uint64) error {
			defer t.Log.Info(changedLine)
			return eachOwn(t, j.keys/100, func(int) int { return rand.IntN(j.keys) },
				func(key string) error { return write(key, id) })
		},
	}
	if t.Restored != 0 {
		return handler, nil
	}
	return handler, eachOwn(t, j.keys, func(i int) int { return i }, func(key string) error { return write(key, 0) })
}

func (j stateJob) openMap(
	ctx context.Context,
	t *worker.Task,
	_ *worker.Output[struct{}],
) (worker.Handler[int64], error) {
	m, err := worker.OpenMap(ctx, t, "entries", worker.BytesCodec())
	if err != nil {
		return worker.Handler[int64]{}, err
	}
	value := make([]byte, entrySize-len(stateKey(0)))
	return j.fillThenChange(t, func(key string, version uint64) error {
		binary.BigEndian.PutUint64(value, version)
		return m.Put(key, value)
	})
}

func (j stateJob) openTimers(
	ctx context.Context,
	t *worker.Task,
	_ *worker.Output[struct{}],
) (worker.Handler[int64], error) {
	timers, err := worker.OpenTimers(ctx, t, "timers", func(context.Context, string, time.Time) error { return nil })
	if err != nil {
		return worker.Handler[int64]{}, err
	}
	return j.fillThenChange(
		t,
		func(key string, _ uint64) error { return timers.After(key, time.Hour+rand.N(time.Hour)) },
	)
}

// readNewKeys emits the job's number of keys in each lifetime, all of them new.
func (j stateJob) readNewKeys(ctx context.Context, r *worker.Reader[int64]) error {
	var n int64
	for ticks := time.Tick(dedupTick); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks:
		}
		for range max(1, j.keys/int(dedupLifetime/dedupTick)) {
			n++
			if err := r.Emit(ctx, strconv.AppendInt(nil, n, 10), n); err != nil {
				return err
			}
		}
	}
}

func openDedup(ctx context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[int64], error) {
	seen, err := worker.OpenExpiringMap(ctx, t, "seen", worker.StringCodec(), dedupLifetime)
	return worker.Handler[int64]{Process: func(_ context.Context, n int64) error {
		key := stateKey(n)
		if _, repeat, err := seen.Get(key); repeat || err != nil {
			return err
		}
		return seen.Put(key, "")
	}}, err
}
