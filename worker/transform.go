package worker

import (
	"context"
	"errors"

	"github.com/coordd/coordd/internal/runtime/task"
)

// Transformer holds the callbacks of a [Transform] for one attempt of a subtask.
type Transformer[I, O any] struct {
	// Apply turns the records of one Emit into those to pass on. It is not called for an Emit without
	// records. Calls for different splits may run at the same time. After a failure it sees records
	// again, as Read does. An error fails the attempt, unless it is [Passing]. It is required.
	Apply func(context.Context, *Batch[I]) ([]O, error)
	// Close runs last, as [SourceHandler.Close] does.
	Close func(context.Context) error
}

// Batch is the records of one Emit. It is valid until Apply returns.
type Batch[T any] struct {
	// Split and Position are those of [Reader.Emit]. They are zero for the records of a [Group].
	Split    Split
	Position []byte
	Records  []T

	counts task.PendingCounts
}

// Count adds n to a counter together with the batch's output.
func (b *Batch[T]) Count(c *Counter, n uint64) { b.counts.Add(c.value, n) }

// Transform returns a source that reads what s does, and passes each Emit's records through a
// function. Open starts an attempt of a subtask.
//
// Use it for slow work. A checkpoint waits for a record that is in an operator's Process. Apply
// runs on the reading goroutine before the position moves, so checkpoints pass it by.
func Transform[I, O any](s Source[I], open func(context.Context, *Task) (Transformer[I, O], error)) Source[O] {
	transformed := Source[O]{
		Parallelism: s.Parallelism, KeyGroups: s.KeyGroups,
		Discover: s.Discover, Every: s.Every, Forget: s.Forget, Enumerator: s.Enumerator, CheckSeek: s.CheckSeek,
	}
	if (s.Read == nil) == (s.Open == nil) || open == nil {
		return transformed // AddSource reports the mistake
	}
	transformed.Open = func(ctx context.Context, t *Task) (SourceHandler[O], error) {
		inner, err := s.handler(ctx, t)
		if err != nil {
			return SourceHandler[O]{}, err
		}
		// From here on, inner is closed even if open fails.
		t.subtask.OnClose(inner.Close)
		transformer, err := open(ctx, t)
		if err != nil {
			return SourceHandler[O]{}, err
		}
		t.subtask.OnClose(transformer.Close)
		if transformer.Apply == nil {
			return SourceHandler[O]{}, Fatal(errors.New("its transformer has no Apply function"))
		}
		return transformer.wrap(inner), nil
	}
	return transformed
}

func (t Transformer[I, O]) wrap(inner SourceHandler[I]) SourceHandler[O] {
	outer := SourceHandler[O]{Completed: inner.Completed}
	if inner.Read != nil {
		outer.Read = func(ctx context.Context, out *Reader[O]) error {
			in := &Reader[I]{Split: out.Split, Start: out.Start, Task: out.Task, reading: out.reading}
			in.transform = func(ctx context.Context, position []byte, records []I) error {
				batch := &Batch[I]{Split: out.Split, Position: position, Records: records}
				output, err := t.apply(ctx, &out.reading.Emitter, batch)
				if err != nil {
					return err
				}
				return out.Emit(ctx, position, output...)
			}
			return inner.Read(ctx, in)
		}
	}
	if inner.ReadTogether != nil {
		outer.ReadTogether = func(ctx context.Context, out *Group[O]) error {
			in := &Group[I]{Task: out.Task, group: out.group}
			in.transform = func(ctx context.Context, positions []Position, records []I) error {
				output, err := t.apply(ctx, &out.group.Emitter, &Batch[I]{Records: records})
				if err != nil {
					return err
				}
				return out.Emit(ctx, positions, output...)
			}
			return inner.ReadTogether(ctx, in)
		}
	}
	return outer
}

// apply ends the reader itself, because a reader that dropped the error would move its position past the batch.
func (t Transformer[I, O]) apply(ctx context.Context, e *task.Emitter, batch *Batch[I]) ([]O, error) {
	if err := ctx.Err(); err != nil || len(batch.Records) == 0 {
		return nil, err
	}
	output, err := t.Apply(ctx, batch)
	if err != nil {
		return nil, e.FailBatch(err, batch.Split.ID, batch.Position, len(batch.Records))
	}
	e.CountAll(batch.counts)
	return output, nil
}
