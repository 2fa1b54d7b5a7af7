package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster/internal/peers"
)

// suspectInterval is how often the others are asked again while the leader seems gone.
const suspectInterval = 100 * time.Millisecond

// pingLeaders pings whichever other node leads.
func (n *Node) pingLeaders(*engine) {
	for {
		var v view
		if n.changed.Await(n.ctx, func() bool { v = n.view(); return v.leader != "" && v.leader != n.self }) != nil {
			return
		}
		ctx, cancel := context.WithCancel(n.ctx)
		var pinger sync.WaitGroup
		pinger.Go(func() { n.network.Ping(ctx, v.leader) })
		err := n.changed.Await(ctx, func() bool { return n.view() != v })
		cancel()
		pinger.Wait()
		if err != nil {
			return
		}
	}
}

// lost reports whether, as far as this node can tell, the leader's process has ended or the leader has fallen silent.
func (n *Node) lost(leader string) bool { return n.network.Gone(leader) || n.network.Silent(leader) }

// replaceDeadLeaders starts an election as soon as the leader is lost, without waiting for the timeout.
//
// Such an election skips the pre-vote, so one node with a bad link could depose a healthy leader. It therefore takes
// a majority of the voters, each of which has lost the leader by its own evidence. A leader that has lost a majority
// can commit nothing, so it is no use to keep it.
func (n *Node) replaceDeadLeaders(e *engine) {
	for {
		var v view
		if n.changed.Await(n.ctx, func() bool { v = n.view(); return n.lost(v.leader) }) != nil {
			return
		}
		// A silent leader may have spoken again while the others were asked.
		if n.membership().votes(n.self) && n.shouldSucceed(e, v) && n.lost(v.leader) {
			n.cfg.Log.Info("the leader is gone; standing for election", "leader", peers.Name(v.leader),
				"silent", n.network.Silent(v.leader))
			e.relay.Campaign(v.term)
		}
		ctx, cancel := context.WithTimeout(n.ctx, suspectInterval)
		_ = n.changed.Await(ctx, func() bool { return n.view() != v })
		cancel()
		if n.ctx.Err() != nil {
			return
		}
	}
}

// shouldSucceed reports whether a majority finds the leader gone, and this node
// is the one among them to stand. Every survivor ranks the same logs, which no
// longer grow, so one stands and the vote does not split.
func (n *Node) shouldSucceed(e *engine, v view) bool {
	type answer struct {
		from string
		*api.MemberSuspectResponse
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithTimeout(n.ctx, n.cfg.ElectionTimeout)
	defer cancel()

	voters := n.membership().voters
	others := without(without(voters, n.self), v.leader)
	answers := make(chan answer, len(others))
	req := &api.MemberSuspectRequest{ClusterId: n.record.Charter().GetClusterId(), Leader: v.leader, Term: v.term}
	for _, other := range others {
		calls.Go(func() {
			resp, _ := n.network.Client(n.record.Address(other)).Suspect(ctx, req)
			answers <- answer{other, resp}
		})
	}

	own, agreed := e.raft.LastIndex(), 1
	var stragglers <-chan time.Time
	for range others {
		select {
		case a := <-answers:
			ahead := a.GetLastIndex() > own || (a.GetLastIndex() == own && a.from < n.self)
			if a.GetTerm() > v.term || (a.GetGone() && ahead) {
				return false
			}
			if a.GetGone() {
				agreed++
			}
			if agreed >= quorum(len(voters)) && stragglers == nil {
				stragglers = time.After(n.cfg.ElectionTimeout / 5)
			}
		case <-stragglers:
			return true
		}
	}
	return agreed >= quorum(len(voters))
}

// suspect tells another survivor whether this node too finds the leader gone. It waits briefly, since the caller may
// have noticed a moment sooner.
func (n *Node) suspect(ctx context.Context, req *api.MemberSuspectRequest) *api.MemberSuspectResponse {
	e := n.engine.Load()
	if n.outage() != nil || e == nil || req.GetClusterId() != n.record.Charter().GetClusterId() {
		return &api.MemberSuspectResponse{}
	}
	ctx, cancel := context.WithTimeout(ctx, n.cfg.ElectionTimeout/5)
	defer cancel()
	_ = n.changed.Await(ctx,
		func() bool { return n.lost(req.GetLeader()) || e.raft.CurrentTerm() > req.GetTerm() })
	gone := n.lost(req.GetLeader())
	return &api.MemberSuspectResponse{Gone: gone, Term: e.raft.CurrentTerm(), LastIndex: e.raft.LastIndex()}
}
