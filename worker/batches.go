package worker

import (
	"context"
	"time"

	"github.com/coordd/coordd/internal/runtime/task"
)

// AddBatch adds an operator that gathers each subtask's records, and emits them when there are size of
// them, or when the first has waited for wait. With a wait of zero, only the size counts. The end of
// the input emits the rest.
//
// A checkpoint does not cut a batch short. It stores the waiting records with the codec.
func AddBatch[T any](in Stream[T], name string, size int, wait time.Duration, codec Codec[T]) Stream[[]T] {
	if size < 1 || wait < 0 || codec.Append == nil || codec.Decode == nil {
		in.jobOf(
			"AddBatch",
		).mistake(
			name,
			"a batch needs a size of at least 1, a wait that is not negative, and a codec",
		)
	}
	open := func(ctx context.Context, t *Task, out *Output[[]T]) (Handler[T], error) {
		b := &batcher[T]{size: size, wait: wait, codec: codec, subtask: t.subtask, out: out}
		return Handler[T]{Process: b.process, Snapshot: b.snapshot, End: b.end}, b.open(ctx, t)
	}
	return Add(in, name, Operator[T, []T]{Open: open})
}

// batcher is one attempt of an [AddBatch]. It is its own timer queue, whose one timer follows from
// the records that wait.
type batcher[T any] struct {
	size    int
	wait    time.Duration
	codec   Codec[T]
	subtask *task.Subtask
	out     *Output[[]T]
	store   *heldStore

	// held[i] describes records[i]. There may be more than size after a rescale.
	records []T
	held    []heldRecord
}

func (b *batcher[T]) open(ctx context.Context, t *Task) (err error) {
	if b.store, b.held, err = openHeld(ctx, t); err != nil {
		return err
	}
	for _, r := range b.held {
		record, err := decodeHeld(b.codec, r)
		if err != nil {
			return err
		}
		b.records = append(b.records, record)
	}
	return b.subtask.AddTimers(b)
}

func (b *batcher[T]) process(ctx context.Context, record T) error {
	r := heldRecord{Arrived: b.subtask.Now().UnixNano()}
	r.key, r.keyed = b.subtask.Key()
	b.records, b.held = append(b.records, record), append(b.held, r)
	if len(b.records) >= b.size {
		if err := b.Fire(ctx); err != nil {
			return err
		}
	}
	if at, ok := b.Next(); ok {
		b.subtask.TimerSet(at)
	}
	return nil
}

// Next returns when the next batch is due.
func (b *batcher[T]) Next() (time.Time, bool) {
	switch {
	case len(b.held) >= b.size:
		return time.Time{}, true // overdue
	case len(b.held) > 0 && b.wait > 0:
		return time.Unix(0, b.held[0].Arrived).Add(b.wait), true
	}
	return time.Time{}, false
}

// Fire emits the next batch. It has no one origin, so an error must not name that of its last record.
func (b *batcher[T]) Fire(ctx context.Context) error {
	n := min(len(b.records), b.size)
	batch := b.records[:n:n]
	b.records, b.held = b.records[n:], b.held[n:]
	return b.subtask.WithOrigin(task.Origin{}, func() error { return b.out.Emit(ctx, batch) })
}

// end emits the rest. Full batches, and any with a wait, have left with the pending timers.
func (b *batcher[T]) end(ctx context.Context) error {
	if len(b.records) == 0 {
		return nil
	}
	return b.Fire(ctx)
}

func (b *batcher[T]) snapshot(context.Context, *Snapshot) (err error) {
	for i, record := range b.records {
		if b.held[i].Record != nil {
			continue
		}
		if b.held[i].Record, err = encodeHeld(b.codec, record); err != nil {
			return err
		}
	}
	return b.store.save(b.held)
}
