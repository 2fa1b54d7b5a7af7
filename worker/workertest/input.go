package workertest

import (
	"context"
	"strconv"
	"sync"

	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

// feed is an Input of any type.
type feed interface {
	// opening reports whether the source has yet to begin its reading, after a start or a restore.
	opening() bool
	// behind reports whether the job has yet to take some records.
	behind() bool
	end()
}

// Input is a source that emits what the test sends. It has one split, with the source's name, whose position is the
// number of records so far.
type Input[T any] struct {
	harness *Harness
	changed wait.Signal

	mu      sync.Mutex
	records []T
	ended   bool
	// reading is the context of the latest Read, which has emitted so many records.
	reading context.Context
	emitted int
}

// AddInput adds a source to the job, and returns it with its stream. Call it before [Harness.Start].
func AddInput[T any](h *Harness, job *worker.Job, name string) (*Input[T], worker.Stream[T]) {
	in := &Input[T]{harness: h}
	h.inputs = append(h.inputs, in)
	return in, worker.AddSource(job, name, worker.Source[T]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: name}}, nil },
		Open:     in.open,
	})
}

// Send has the source emit the records, one by one, and waits until the job is at rest. A restore may emit the same
// values again, so the job must not change them.
func (in *Input[T]) Send(records ...T) {
	in.harness.t.Helper()
	in.mu.Lock()
	in.records = append(in.records, records...)
	ended := in.ended
	in.mu.Unlock()
	if ended {
		in.harness.t.Fatal("workertest: Send was called after Finish")
	}
	in.changed.Fire()
	in.harness.settle()
}

// open holds the records back until the checkpoint that follows each restore is complete. Otherwise chance would decide
// which of them that checkpoint has.
func (in *Input[T]) open(context.Context, *worker.Task) (worker.SourceHandler[T], error) {
	checkpointed := make(chan struct{})
	release := sync.OnceFunc(func() { close(checkpointed) })
	return worker.SourceHandler[T]{
		Completed: func(context.Context, uint64, []worker.Position) error { release(); return nil },
		Read: func(ctx context.Context, r *worker.Reader[T]) error {
			select {
			case <-checkpointed:
				return in.read(ctx, r)
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	}, nil
}

func (in *Input[T]) read(ctx context.Context, r *worker.Reader[T]) error {
	next, _ := strconv.Atoi(string(r.Start)) // empty, so 0, at the beginning
	for {
		changed := in.changed.Next()
		in.mu.Lock()
		if ctx.Err() == nil {
			in.reading, in.emitted = ctx, next
		}
		fresh, ended := in.records[next:], in.ended
		in.mu.Unlock()
		for _, record := range fresh {
			next++
			if err := r.Emit(ctx, strconv.AppendInt(nil, int64(next), 10), record); err != nil {
				return err
			}
		}
		if ended {
			return nil
		}
		if len(fresh) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (in *Input[T]) opening() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return !in.ended && (in.reading == nil || in.reading.Err() != nil)
}

func (in *Input[T]) behind() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return !in.ended && in.emitted < len(in.records)
}

func (in *Input[T]) end() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ended = true
	in.changed.Fire()
}
