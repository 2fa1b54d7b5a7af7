package task

import (
	"context"

	"github.com/coordd/coordd/internal/runtime/clock"
)

// Rig is how package workertest takes hold of a worker. A real worker has none. A worker in a rig
// hands no work over when its context ends.
type Rig struct {
	Clock clock.Clock
	// Started is told of each attempt, with the head of its chain.
	Started func(head string, index int, a *Attempt)
	// Failed is told why an attempt has failed, unless that only follows from another's end.
	Failed func(error)
}

type rigKey struct{}

// WithRig returns a context with which a worker runs in the rig.
func WithRig(ctx context.Context, rig *Rig) context.Context {
	return context.WithValue(ctx, rigKey{}, rig)
}

// RigOf returns the rig that WithRig gave the context, or nil.
func RigOf(ctx context.Context) *Rig {
	rig, _ := ctx.Value(rigKey{}).(*Rig)
	return rig
}

// Full reports whether an operator holds the chain's input back.
func (a *Attempt) Full() bool { return a.life.ctx.Err() == nil && a.chain.gate.full.Load() != nil }

// Settled reports whether the attempt runs, has fired its due timers and has handled all the input that it admits. If
// so, what it emitted is on its way. It waits for a callback that is running.
func (a *Attempt) Settled(ctx context.Context) bool {
	answer := make(chan bool, 1)
	a.post(0, func() error {
		settled := a.checkpoints.tookLast() ||
			!a.chain.timers.due && !a.chain.timers.anyDue() && (a.edges.inbox == nil || a.edges.inbox.Drained())
		for _, w := range a.edges.writers {
			w.Flush()
		}
		answer <- settled
		return nil
	})
	select {
	case settled := <-answer:
		return settled
	case <-a.life.ctx.Done():
	case <-ctx.Done():
	}
	return false
}
