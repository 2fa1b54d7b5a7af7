package cluster

import (
	"context"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
)

func TestADeadLeaderIsReplacedWithoutATimeout(t *testing.T) {
	for _, size := range []int{3, 5} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			r := newRig(t, noTimeouts)
			nodes := r.form(size)
			check := r.load(100)
			for range 4 {
				old, term := r.leader(nodes...)
				r.kill(old)
				nodes = others(nodes, old)
				if _, next := r.leader(nodes...); next.raftTerm != term.raftTerm+1 {
					t.Fatalf("term %d was followed by %d: the vote was split", term.raftTerm, next.raftTerm)
				}
				nodes = append(nodes, r.start(old.cfg))
				r.ready(nodes...)
			}
			check(nodes...)
		})
	}
}

func TestTheSurvivorWithTheLongerLogSucceeds(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	r.agree(nodes...)
	r.wire.cut(nodes[0], nodes[1], rejected)
	r.commit("only on n3", nodes[0])
	r.kill(nodes[0])
	if next, _ := r.leader(nodes[1:]...); next != nodes[2] {
		t.Errorf("%s leads", next.cfg.ID)
	}
	if got := r.agree(nodes[1:]...); !slices.Contains(got, "only on n3") {
		t.Errorf("the survivors hold %q", got)
	}
}

func TestANodeThatMissedJoinsVotesForTheNewMembers(t *testing.T) {
	r := newRig(t)
	nodes := r.form(3)
	r.kill(nodes[2])
	n4, n5 := r.add("n4"), r.add("n5")
	r.must(r.join(nodes[0], n4))
	r.must(r.join(nodes[0], n5))
	r.agree(nodes[0], nodes[1], n4, n5)
	r.kill(nodes[:2]...)
	r.agree(r.start(nodes[2].cfg), n4, n5)
}

func TestAHealthyLeaderIsNotDeposed(t *testing.T) {
	for name, c := range map[string]struct {
		size int
		cut  func(r *rig, leader *testNode, followers []*testNode) (suspicious []*testNode)
	}{
		"one of two followers rejected": {3, func(r *rig, leader *testNode, followers []*testNode) []*testNode {
			r.wire.sever(leader, rejected, followers[0])
			return followers[:1]
		}},
		"two of four followers rejected": {5, func(r *rig, leader *testNode, followers []*testNode) []*testNode {
			r.wire.sever(leader, rejected, followers[:2]...)
			return followers[:2]
		}},
		"all dials to the leader are rejected": {3, func(r *rig, leader *testNode, followers []*testNode) []*testNode {
			for _, follower := range followers {
				r.wire.cut(follower, leader, rejected)
			}
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(c *Config) { c.ElectionTimeout = 3 * time.Second })
			nodes := r.form(c.size)
			leader, term := r.leader(nodes...)
			v, followers := leader.view(), others(nodes, leader)
			suspicious := c.cut(r, leader, followers)
			for _, n := range suspicious {
				r.until("the follower finds the leader gone", func() bool { return n.network.Gone(v.leader) })
			}
			r.agree(others(nodes, suspicious...)...)
			if first := followers[0]; first.shouldSucceed(first.engine.Load(), v) {
				t.Error("a follower would stand for election")
			}
			if !propose(r.ctx, term, "still leading") {
				t.Error("the term has ended")
			}
		})
	}
}

func TestCloseHandsLeadershipOver(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	replaced := make(chan error, 1)
	go func() { replaced <- nodes[1].AwaitNewLeader(r.ctx, nodes[0].cfg.Advertise) }()
	r.agree(nodes...)
	if len(replaced) > 0 {
		t.Fatal("a follower reports a new leader too soon")
	}
	check := r.load(100)
	r.must(nodes[0].Close(r.ctx))
	r.must(<-replaced)
	if err := nodes[0].Err(); err != nil {
		t.Errorf("a closed node reports %v", err)
	}
	if !nodes[1].Stats().IsLeader && !nodes[2].Stats().IsLeader {
		t.Error("Close returned before another node led")
	}
	check(nodes[1:]...)
}

func TestTransferThroughAnyNode(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	check := r.load(100)
	for _, name := range []string{"n2", "n2", "n3", "n1"} {
		r.must(r.transfer(nodes[2], name))
		if got := r.status(nodes[2]).GetLeader(); got != name {
			t.Fatalf("after a transfer to %s, %q leads", name, got)
		}
	}
	before := nodes[0].Stats().Term
	r.must(r.transfer(nodes[1], ""))
	if n, term := r.leader(nodes...); n == nodes[0] || term.raftTerm != before+1 {
		t.Errorf("%s leads in term %d, after n1 in term %d", n.cfg.ID, term.raftTerm, before)
	}
	r.refused(r.transfer(nodes[0], "n9"), "not_found", "n1, n2, n3")
	check(nodes...)
}

func TestStatusWaitsForNewsWhenItsLeaderHasBeenReplaced(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	r.wire.cut(nodes[1], nodes[2], rejected)
	r.must(r.transfer(nodes[0], "n2"))
	answer := make(chan string, 1)
	go func() {
		status, _ := nodes[2].Service().Status(r.ctx, &api.ClusterStatusRequest{})
		answer <- status.GetLeader()
	}()
	for range 20 {
		r.commit("n3 still takes n1 for the leader", nodes[1])
	}
	r.wire.cut(nodes[1], nodes[2], whole)
	if leader := <-answer; leader != "n2" {
		t.Errorf("n3 says that %q leads", leader)
	}
}

func TestALeaderDeposedInATransferCanLeadAgain(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	_, term := r.leader(nodes...)
	r.wire.cut(nodes[0], nodes[1], dropped)
	r.commit("n2 lacks this", nodes[0])

	ctx, cancel := context.WithCancel(r.ctx)
	stuck := make(chan error)
	go func() { _, err := term.transfer(ctx, "n2"); stuck <- err }()
	r.until("the transfer is under way", func() bool { term.mu.Lock(); defer term.mu.Unlock(); return term.held })
	r.agreeOnLog(nodes[0], nodes[2])
	nodes[2].engine.Load().relay.Campaign(term.raftTerm)
	r.leader(nodes[2])
	cancel()
	r.refused(<-stuck, "n2 did not take over")

	r.wire.cut(nodes[0], nodes[1], whole)
	r.must(r.transfer(nodes[2], "n1"))
	r.commit("n1 leads again", nodes[0])
}

func TestATransferToADeadNodeIsRefusedAndTheTermGoesOn(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(3)
	_, term := r.leader(nodes...)
	r.kill(nodes[1])
	r.until("the leader notices", func() bool { return nodes[0].network.Gone(nodes[1].self) })
	r.refused(r.transfer(nodes[2], "n2"), "n2 is down")
	if !propose(r.ctx, term, "still leading") {
		t.Error("the term has ended")
	}
}

func TestWatchLeaderReportsEveryChange(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(2)
	watched := r.add("n3")
	_, handler := apiconnect.NewClusterServiceHandler(watched.Service())
	server := httptest.NewServer(handler)
	defer server.Close()
	stream, err := apiconnect.NewClusterServiceClient(server.Client(),
		server.URL).WatchLeader(r.ctx, &api.WatchLeaderRequest{})
	r.must(err)
	defer stream.Close()
	next := func(wanted func(*api.WatchLeaderResponse) bool) *api.WatchLeaderResponse {
		t.Helper()
		for stream.Receive() {
			if wanted(stream.Msg()) {
				return stream.Msg()
			}
		}
		t.Fatal(stream.Err())
		return nil
	}

	news := next(func(*api.WatchLeaderResponse) bool { return true })
	if news.GetNodeId() != "n3" || news.GetClusterId() != "" {
		t.Errorf("a waiting node says %v", news)
	}
	r.must(r.join(nodes[0], watched))
	first := next(
		func(m *api.WatchLeaderResponse) bool { return m.GetLeaderId() == "n1" && len(m.GetAddresses()) == 3 })
	r.kill(nodes[0])
	second := next(func(m *api.WatchLeaderResponse) bool { return m.GetLeaderId() != "" && m.GetLeaderId() != "n1" })
	if second.GetTerm() <= first.GetTerm() ||
		!strings.HasPrefix(second.GetLeaderAddress(), second.GetLeaderId()+".test:") {
		t.Errorf("%v was followed by %v", first, second)
	}
}

// BenchmarkFailover times the loss of a leader up to the next commit.
func BenchmarkFailover(b *testing.B) {
	for _, size := range []int{3, 5} {
		for _, how := range []string{"killed", "closed", "silent"} {
			b.Run(fmt.Sprintf("nodes=%d/%s", size, how), func(b *testing.B) {
				r := newRig(b)
				nodes := r.form(size)
				var took []time.Duration
				for b.Loop() {
					r.agree(nodes...)
					r.ready(nodes...)
					old, _ := r.leader(nodes...)
					nodes = others(nodes, old)
					began := time.Now()
					switch how {
					case "killed":
						r.unplug(old)
					case "closed":
						r.must(old.Close(r.ctx))
					case "silent":
						r.wire.sever(old, dropped, nodes...)
					}
					r.commit("next", nodes...)
					took = append(took, time.Since(began))
					r.kill(old)
					r.wire.sever(old, whole, nodes...)
					nodes = append(nodes, r.start(old.cfg))
				}
				slices.Sort(took)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
				b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms")
			})
		}
	}
}
