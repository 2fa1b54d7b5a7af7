package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// onlyPings leaves pings as the one way to find a leader silent.
func onlyPings(c *Config) { c.ElectionTimeout, c.pingInterval = time.Hour, 20*time.Millisecond }

// awaitPings waits until a count of each follower's pings has risen by more.
func (r *rig) awaitPings(leader *testNode, followers []*testNode, more int64, count func(*pingCount) int64) {
	r.Helper()
	goals := map[*pingCount]int64{}
	for _, n := range followers {
		pings := r.wire.pings(path{n.cfg.Advertise, leader.cfg.Advertise})
		goals[pings] = count(pings) + more
	}
	for pings, goal := range goals {
		r.until("the followers have pinged the leader", func() bool { return count(pings) >= goal })
	}
}

// watched waits until the leader has answered enough pings from each follower for its silence to count.
func (r *rig) watched(leader *testNode, followers ...*testNode) {
	r.Helper()
	r.awaitPings(leader, followers, 55, func(c *pingCount) int64 { return c.answered.Load() })
}

func TestASilentLeaderIsReplacedWithoutATimeout(t *testing.T) {
	for _, size := range []int{3, 5} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			r := newRig(t, onlyPings)
			nodes := r.form(size)
			for round := range 2 {
				old, term := r.leader(nodes...)
				rest := others(nodes, old)
				r.watched(old, rest...)
				line := fmt.Sprint("round-", round)
				r.commit(line, old)
				r.wire.sever(old, dropped, rest...)
				if _, next := r.leader(rest...); next.raftTerm != term.raftTerm+1 {
					t.Fatalf("term %d was followed by %d: the vote was split", term.raftTerm, next.raftTerm)
				}
				r.wire.sever(old, whole, rest...)
				if got := r.agree(nodes...); !slices.Contains(got, line) {
					t.Fatalf("the nodes hold %q", got)
				}
			}
		})
	}
}

func TestALeaderThatIsSilentToAMinorityIsNotDeposed(t *testing.T) {
	r := newRig(t, onlyPings, func(c *Config) { c.ElectionTimeout = 5 * time.Second })
	nodes := r.form(5)
	leader, term := r.leader(nodes...)
	v, cutOff := leader.view(), nodes[1:3]
	r.watched(leader, nodes[1:]...)
	r.wire.sever(leader, dropped, cutOff...)
	for _, n := range cutOff {
		r.until(n.cfg.ID+" finds the leader silent", func() bool { return n.network.Silent(v.leader) })
	}
	if first := cutOff[0]; first.shouldSucceed(first.engine.Load(), v) {
		t.Error("a follower would stand for election")
	}
	if !propose(r.ctx, term, "still leading") {
		t.Error("the term has ended")
	}
}

// Only the followers' own connections are cut, so Raft's own traffic still arrives.
func TestALeaderThatStillSendsIsNotSilent(t *testing.T) {
	r := newRig(t, onlyPings)
	nodes := r.form(3)
	leader, term := r.leader(nodes...)
	r.watched(leader, nodes[1:]...)
	r.wire.cut(nodes[1], leader, dropped)
	r.wire.cut(nodes[2], leader, dropped)
	r.awaitPings(leader, nodes[1:], 40, func(c *pingCount) int64 { return c.sent.Load() })
	if !propose(r.ctx, term, "still leading") {
		t.Error("the term has ended")
	}
}
