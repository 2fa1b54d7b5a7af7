package task

import (
	"context"
	"sync/atomic"

	"github.com/coordd/coordd/internal/runtime/edge"
	"github.com/coordd/coordd/internal/wait"
)

// gate holds a chain's input back while an operator has no room for more records. If the operator waited in its
// Process instead, it would hold the chain's lock, and no checkpoint could be taken.
type gate struct {
	// narrowest is the least that any operator admits, as an edge.Admission.
	narrowest atomic.Int32
	opened    wait.Signal
	inbox     *edge.Inbox // nil in a source's chain
	// full is the last operator of the chain that has no room, or nil.
	full atomic.Pointer[Subtask]
}

// Admit says which further records the operator wants. It must still take any that come: the rest of an Emit or of an
// edge's batch, and what is emitted at the end of the input.
func (s *Subtask) Admit(admission edge.Admission) {
	if admission == s.admission {
		return
	}
	s.admission = admission
	g := &s.chain.gate
	narrowest, place := edge.AdmitAll, 0
	var full *Subtask
	for i, s := range s.chain.subtasks {
		if s.admission != edge.AdmitAll {
			narrowest, place, full = max(narrowest, s.admission), i, s
		}
	}
	g.full.Store(full)
	s.chain.timers.holdBack(place)
	if g.inbox != nil {
		g.inbox.Admit(narrowest)
	}
	if g.narrowest.Store(int32(narrowest)); narrowest == edge.AdmitAll {
		g.opened.Fire()
	}
}

func (g *gate) admission() edge.Admission { return edge.Admission(g.narrowest.Load()) }

// await waits until the chain has room. The caller does not hold the chain's lock.
func (g *gate) await(ctx, source context.Context) error {
	if g.admission() == edge.AdmitAll {
		return nil
	}
	for {
		opened := g.opened.Next()
		if g.admission() == edge.AdmitAll {
			return nil
		}
		select {
		case <-opened:
		case <-ctx.Done():
			return ctx.Err()
		case <-source.Done():
			return source.Err()
		}
	}
}
