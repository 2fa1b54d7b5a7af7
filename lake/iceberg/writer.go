package iceberg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/worker"
)

const (
	heldState = "iceberg-held"
	// maxPieces bounds the files that one subtask adds to a checkpoint.
	maxPieces = 256
)

// writer is one attempt of a subtask.
type writer struct {
	checker
	task *worker.Task
	held held
	// pieces are the state files that hold the first so many of its chunks.
	pieces []worker.File
	saved  int
	// batches wait for the next snapshot.
	batches []batch
	// order is for the next batch, and window is the commit interval in which the last snapshot was taken.
	order  uint64
	window time.Time
}

func (s *sink) open(
	ctx context.Context,
	task *worker.Task,
	_ *worker.Output[struct{}],
) (worker.Handler[connector.Record], error) {
	w := &writer{checker: checker{sink: s}, task: task, window: time.Now().Truncate(s.interval)}
	return worker.Handler[connector.Record]{
		Process:  func(ctx context.Context, r connector.Record) error { return s.explain(w.process(ctx, r)) },
		Snapshot: func(ctx context.Context, snap *worker.Snapshot) error { return s.explain(w.snapshot(ctx, snap)) },
		CleanUp:  func(ctx context.Context, l *worker.Leftovers) error { return s.explain(w.cleanUp(ctx, l)) },
	}, s.explain(w.restore(ctx))
}

// restore writes the restored entries as batches of order 0. After a rescale, another subtask may get newer records
// with the same keys, and the commit must apply those later.
func (w *writer) restore(ctx context.Context) error {
	if err := w.begin(ctx); err != nil {
		return err
	}
	files, err := w.task.Files(heldState)
	if err != nil {
		return err
	}
	for _, f := range files {
		r, err := f.Open(ctx)
		if err != nil {
			return err
		}
		piece, err := io.ReadAll(r)
		if err := errors.Join(err, r.Close()); err != nil {
			return err
		}
		if err := w.held.add(piece); err != nil {
			return worker.Fatal(err)
		}
		if err := w.flushIfFull(ctx); err != nil {
			return err
		}
	}
	err = w.flush(ctx)
	w.order = 1
	return err
}

func (w *writer) process(ctx context.Context, r connector.Record) error {
	entries, err := w.entriesOf(ctx, r)
	if err == nil {
		err = w.held.add(entries)
	}
	if err != nil {
		return err
	}
	return w.flushIfFull(ctx)
}

func (w *writer) flushIfFull(ctx context.Context) error {
	if w.held.size < w.bufferSize {
		return nil
	}
	return w.flush(ctx)
}

// flush writes what is held as a batch.
func (w *writer) flush(ctx context.Context) error {
	if w.held.size == 0 {
		return nil
	}
	t, err := w.loadPatiently(ctx)
	if err != nil {
		return err
	}
	w.use(t)
	b := newBatch(t, fmt.Sprintf("%d_%s", w.task.Index, w.task.AttemptID))
	b.Order, b.Changes = w.order, w.held.changes
	if err := b.write(ctx, t, w.held.seal()); err != nil {
		return err
	}
	w.batches, w.held, w.pieces, w.saved = append(w.batches, b), held{}, nil, 0
	return nil
}

// snapshot hands the batches to the commit, and keeps what is held in the checkpoint. Intervals begin at the same
// times of the clock in all subtasks, so that their batches meet in one commit.
func (w *writer) snapshot(ctx context.Context, s *worker.Snapshot) error {
	window := time.Now().Truncate(w.interval)
	// A commit that comes anyway takes all, or it would show an older table than it could.
	if s.Last || w.interval == 0 || !window.Equal(w.window) || len(w.batches) > 0 {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	w.window, w.order = window, s.ID+1
	if batches := w.batches; len(batches) > 0 {
		s.Prepare(func(context.Context) ([]byte, error) { return json.Marshal(batches) })
		w.batches = nil
	}
	if all := w.held.seal(); len(all) > w.saved {
		if len(w.pieces) == maxPieces {
			w.pieces, w.saved = nil, 0
		}
		piece := all[w.saved:]
		w.saved, w.pieces = len(all), append(w.pieces, worker.File{
			ID:    fmt.Sprintf("%s_%d", w.task.AttemptID, s.ID),
			Write: func(_ context.Context, dst io.Writer) error { return piece.writeTo(dst) },
		})
	}
	for _, piece := range w.pieces {
		if err := s.AddFile(heldState, piece); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) cleanUp(ctx context.Context, l *worker.Leftovers) error {
	t, err := w.load(ctx)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	return removeDeadBatches(ctx, t, l.Dead)
}
