package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// refusesReads fails if a read is answered. A sound leader holds it for ever, so the wait can only hide a fault.
func (r *rig) refusesReads(term *Term) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
	defer cancel()
	if err := term.Linearize(ctx); !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errTermEnded) {
		r.Errorf("a deposed leader answered a read with %v", err)
	}
}

// depose has the first of the nodes win an election that the old leader does not hear of, and commit a command.
func (r *rig) depose(old *Term, nodes ...*testNode) {
	r.Helper()
	nodes[0].engine.Load().relay.Campaign(old.raftTerm)
	r.commit("after the election", nodes...)
}

func TestReadsWriteNothing(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			r := newRig(t, noTimeouts)
			nodes := r.form(size)
			r.agree(nodes...)
			_, term := r.leader(nodes...)
			var writes atomic.Int32
			count := func() { writes.Add(1) }
			for _, n := range nodes {
				n.onWrite.Store(&count)
			}
			var readers sync.WaitGroup
			for range 8 {
				readers.Go(func() {
					for range 20 {
						if err := term.Linearize(r.ctx); err != nil {
							t.Error(err)
						}
					}
				})
			}
			readers.Wait()
			if r.status(nodes[size-1]).GetOwnView() || writes.Load() > 0 {
				t.Errorf("the reads took %d writes, or no leader confirmed the status", writes.Load())
			}
			if r.commit("a write", nodes...); writes.Load() == 0 {
				t.Error("the test counts no writes")
			}
		})
	}
}

func TestReadsGoOnBesideASilentFollower(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	leader, term := r.leader(nodes...)
	r.wire.sever(nodes[1], dropped, leader)
	for range 3 {
		r.must(term.Linearize(r.ctx))
	}
}

func TestAReadWaitsForEarlierProposals(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	leader, term := r.leader(nodes...)
	for i := range 20 {
		line := fmt.Sprint("line-", i)
		term.Propose([]byte(line), nil)
		r.must(term.Linearize(r.ctx))
		if !slices.Contains(leader.machine.read(), line) {
			t.Fatalf("the read missed %s", line)
		}
	}
}

// The old leader still has a follower, and earlier answers from all the others.
func TestADeposedLeaderAnswersNoRead(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(5)
	r.agree(nodes...)
	_, term := r.leader(nodes...)
	r.must(term.Linearize(r.ctx))
	r.wire.sever(nodes[0], dropped, nodes[2:]...)
	r.wire.sever(nodes[1], dropped, nodes[2:]...)
	r.depose(term, nodes[2:]...)
	r.refusesReads(term)
}

// The follower answers, and the old leader's Raft has not yet heard of the later term from it.
func TestAFollowerInALaterTermConfirmsNoRead(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	r.agree(nodes...)
	leader, term := r.leader(nodes...)
	r.wire.sever(leader, dropped, nodes[2])
	r.wire.cut(nodes[1], leader, dropped)
	r.wire.cut(leader, nodes[1], raftDropped)
	r.depose(term, nodes[1:]...)
	r.refusesReads(term)
}

func TestAnAnswerFromBeforeAReadConfirmsNothing(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	r.agree(nodes...)
	_, term := r.leader(nodes...)
	r.wire.sever(nodes[0], dropped, nodes[2])
	r.must(term.Linearize(r.ctx))

	// n2 confirms the term for a first read, and that answer stays on the wire until n2 has elected another leader.
	caught, release := r.wire.holdConfirmation(nodes[0], nodes[1])
	defer release()
	first := make(chan error, 1)
	go func() { first <- term.Linearize(r.ctx) }()
	<-caught
	r.wire.cut(nodes[1], nodes[0], dropped)
	r.wire.cut(nodes[0], nodes[1], dropped)
	r.depose(term, nodes[1:]...)

	defer time.AfterFunc(50*time.Millisecond, release).Stop()
	r.refusesReads(term)
}
