package python

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/coordd/coordd/worker"
)

// hold stops the sources once they have passed on some records, so that the test helper can crash a job in the middle
// of its input, however short that is. A nil hold never stops them.
type hold struct {
	left    atomic.Int64
	holding func()
}

func newHold(records int64, holding func()) *hold {
	if records <= 0 {
		return nil
	}
	h := &hold{holding: sync.OnceFunc(holding)}
	h.left.Store(records)
	return h
}

func (h *hold) passed(records int) {
	if h != nil {
		h.left.Add(-int64(records))
	}
}

// wait returns at once, or else when ctx ends.
func (h *hold) wait(ctx context.Context) error {
	if h == nil || h.left.Load() > 0 {
		return nil
	}
	h.holding()
	<-ctx.Done()
	return ctx.Err()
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
