package python

import (
	"context"
	"sync/atomic"

	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

// hold lets the sources pass on only as many records as the test helper allows, which at first is none. So the helper
// can crash a job in the middle of its input, however short that is. A nil hold never stops them.
type hold struct {
	// holding tells the helper that the records which it last allowed have passed.
	holding func()
	left    atomic.Int64
	told    atomic.Bool
	allowed wait.Signal
}

// allow is called only while the sources are held.
func (h *hold) allow(records int64) {
	h.left.Store(records)
	h.told.Store(false)
	h.allowed.Fire()
}

func (h *hold) passed(records int) {
	if h != nil {
		h.left.Add(-int64(records))
	}
}

func (h *hold) wait(ctx context.Context) error {
	if h == nil {
		return nil
	}
	return h.allowed.Await(ctx, func() bool {
		// told is read first, since allow clears it last.
		told, open := h.told.Load(), h.left.Load() > 0
		if !open && !told && h.told.CompareAndSwap(false, true) {
			h.holding()
		}
		return open
	})
}

// beforeFinish also holds a connector at the end of a split, since a small file is a single batch.
func (h *hold) beforeFinish(source worker.Source[record]) worker.Source[record] {
	if h == nil {
		return source
	}
	open := source.Open
	source.Open = func(ctx context.Context, t *worker.Task) (worker.SourceHandler[record], error) {
		handler, err := open(ctx, t)
		if read := handler.Read; read != nil {
			handler.Read = func(ctx context.Context, r *worker.Reader[record]) error {
				if err := read(ctx, r); err != nil {
					return err
				}
				return h.wait(ctx)
			}
		}
		return handler, err
	}
	return source
}
