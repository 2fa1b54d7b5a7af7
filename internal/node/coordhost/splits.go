package coordhost

import (
	"context"
	"errors"

	"github.com/coordd/coordd/coordinator"
)

// ErrNoSplits says that the coordinator does not run, or does not show its splits.
var ErrNoSplits = errors.New("its enumerator does not run, or does not show its splits")

// Splits runs the coordinator's callback of that name, behind the calls that are queued. After an error, visit may
// still be running.
func (h *Host) Splits(ctx context.Context, visit func(string, coordinator.SplitState)) (discovered bool, err error) {
	h.mu.Lock()
	r := h.latest
	h.mu.Unlock()
	if r == nil {
		return false, ErrNoSplits
	}
	type answer struct{ shown, discovered bool }
	answered := make(chan answer, 1)
	r.mu.Lock()
	if r.ctx.Err() == nil && len(r.queue) < maxQueuedCalls/2 {
		r.push(func() {
			var a answer
			if splits := r.instance.callbacks.Splits; splits != nil && ctx.Err() == nil {
				r.instance.Run(func() error { a = answer{true, splits(visit)}; return nil })
			}
			answered <- a
		})
	}
	r.mu.Unlock()
	select {
	case a := <-answered:
		if a.shown {
			return a.discovered, nil
		}
	case <-r.ctx.Done():
	case <-ctx.Done():
		return false, errors.New("its enumerator did not answer in time")
	}
	return false, ErrNoSplits
}
