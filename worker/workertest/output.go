package workertest

import (
	"context"
	"strconv"
	"sync"

	"github.com/coordd/coordd/worker"
)

// Output is a sink that keeps its records for the test. Like a real sink, it forgets what a crash undoes. Its methods
// are safe on any goroutine.
type Output[T any] struct {
	mu      sync.Mutex
	records []outputRecord[T]
	// parts has an entry for each stretch of a subtask's records between two snapshots. Its index is the committable.
	parts []outputPart
}

type outputRecord[T any] struct {
	value T
	part  int
}

type outputPart struct {
	attempt   context.Context
	committed bool
}

// AddOutput adds a sink to the stream.
func AddOutput[T any](in worker.Stream[T], name string) *Output[T] {
	o := &Output[T]{}
	worker.Add(in, name, worker.Sink[T]{Open: o.open, Commit: o.commit})
	return o
}

// Records returns what has arrived and has not been undone, in order of arrival.
func (o *Output[T]) Records() []T {
	return o.those(func(p outputPart) bool { return p.committed || p.attempt.Err() == nil })
}

// Committed returns the records that completed checkpoints have published, in order of arrival.
func (o *Output[T]) Committed() []T { return o.those(func(p outputPart) bool { return p.committed }) }

func (o *Output[T]) those(keep func(outputPart) bool) (values []T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.records {
		if keep(o.parts[r.part]) {
			values = append(values, r.value)
		}
	}
	return values
}

func (o *Output[T]) open(
	attempt context.Context,
	_ *worker.Task,
	_ *worker.Output[struct{}],
) (worker.Handler[T], error) {
	const none = -1
	part := none
	return worker.Handler[T]{
		Process: func(_ context.Context, value T) error {
			o.mu.Lock()
			defer o.mu.Unlock()
			if part == none {
				part, o.parts = len(o.parts), append(o.parts, outputPart{attempt: attempt})
			}
			o.records = append(o.records, outputRecord[T]{value, part})
			return nil
		},
		Snapshot: func(_ context.Context, s *worker.Snapshot) error {
			if part != none {
				committable := []byte(strconv.Itoa(part))
				s.Prepare(func(context.Context) ([]byte, error) { return committable, nil })
				part = none
			}
			return nil
		},
	}, nil
}

func (o *Output[T]) commit(_ context.Context, c *worker.Commit) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, item := range c.Items {
		part, err := strconv.Atoi(string(item))
		if err != nil {
			return worker.Fatal(err)
		}
		o.parts[part].committed = true
	}
	return nil
}
