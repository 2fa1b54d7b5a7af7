package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/hashicorp/raft"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster/internal/peers"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/wait"
)

const maxMembers = 15

func errOtherCluster(address, cluster string) error {
	return rpcErrorf(
		connect.CodeFailedPrecondition,
		"the node at %s belongs to another cluster, %s: "+
			"to move it here, stop it, empty its data directory, start it and join it again",
		address,
		cluster,
	)
}

func errNoMember(name string, members membership) error {
	var names []string
	for _, identity := range members.all() {
		names = append(names, peers.Name(identity))
	}
	return rpcErrorf(connect.CodeNotFound, "no member is named %q: the members are %s", name, strings.Join(names, ", "))
}

// exclusively runs do while no other change of members or leader is under way.
func (t *Term) exclusively(ctx context.Context, do func() error) error {
	if err := t.n.changeLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.n.changeLock.Release(1)
	if t.ctx.Err() != nil {
		return errTermEnded
	}
	return do()
}

// awaitMembers waits until the committed membership is as wanted. It watches the state machine and not Raft's future,
// which can hang after a shutdown.
func (t *Term) awaitMembers(ctx context.Context, wanted func(membership) bool) error {
	return t.n.changed.Await(ctx, func() bool {
		state := t.n.replica.state.Load()
		return wanted(membership{state.GetVoters(), state.GetNonvoters()})
	})
}

// join adds the node at address without a vote, and waits until it has earned one.
func (t *Term) join(ctx context.Context, address string) (*api.ClusterJoinResponse, error) {
	joiner, err := t.askJoiner(ctx, address)
	if err != nil {
		return nil, err
	}
	info := joiner.GetFrom()
	identity := info.GetIdentity()
	if err := t.exclusively(ctx, func() error { return t.admit(ctx, joiner) }); err != nil {
		return nil, err
	}
	err = t.awaitMembers(ctx, func(r membership) bool { return r.votes(identity) || !r.has(identity) })
	if err != nil {
		return nil, err
	}
	if t.n.replica.removed(identity) {
		return nil, rpcErrorf(connect.CodeAborted, "%s", peers.RemovedReason(peers.Name(identity)))
	}
	// The node votes now. Wait briefly until it knows so itself, or a status right after the join would show it as
	// unhealthy.
	brief, cancel := context.WithTimeout(ctx, t.n.answerTimeout())
	defer cancel()
	for brief.Err() == nil && !t.n.statusOf(brief, identity).GetHealthy() {
		_ = wait.Sleep(brief, statusPollInterval)
	}
	return &api.ClusterJoinResponse{Id: peers.Name(identity), Address: info.GetAddress()}, nil
}

// askJoiner asks who is at address, allowing for a node that is just starting.
func (t *Term) askJoiner(ctx context.Context, address string) (*api.MemberReply, error) {
	limit := 2 * t.n.answerTimeout()
	if deadline, ok := ctx.Deadline(); ok {
		// Leave time for the reason to reach the caller.
		limit = min(limit, time.Until(deadline)/2)
	}
	brief, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	joiner, err := t.n.network.Ask(brief, address)
	first := err
	for err != nil && wait.Sleep(brief, 20*time.Millisecond) == nil {
		joiner, err = t.n.network.Ask(brief, address)
	}
	if err != nil {
		return nil, rpcErrorf(connect.CodeFailedPrecondition, "%w: start the node with `coordd serve`, then join it",
			first)
	}
	if info := joiner.GetFrom(); info.GetAddress() != address {
		again, _ := t.n.network.Ask(brief, info.GetAddress())
		if again.GetFrom().GetRun() != info.GetRun() {
			return nil, rpcErrorf(
				connect.CodeFailedPrecondition,
				"the node at %s advertises %s, where the leader does not find it: correct the address that it advertises",
				address,
				info.GetAddress(),
			)
		}
	}
	return joiner, nil
}

// admit makes a node a member, unless it is one.
func (t *Term) admit(ctx context.Context, joiner *api.MemberReply) error {
	n, members := t.n, t.n.membership()
	identity, address := joiner.GetFrom().GetIdentity(), joiner.GetFrom().GetAddress()
	name := peers.Name(identity)
	switch namesake := members.named(name); {
	case joiner.GetFrom().GetRun() == n.record.Self().GetRun():
		return nil
	case joiner.GetClusterId() != "" && joiner.GetClusterId() != t.ClusterID():
		return errOtherCluster(address, joiner.GetClusterId())
	case highestFormat(joiner.GetStatus()) < t.Format():
		return rpcErrorf(connect.CodeFailedPrecondition,
			"node %s at %s reads only up to format %d, and the cluster writes format %d: restart it on a newer coordd",
			name, address, highestFormat(joiner.GetStatus()), t.Format())
	case namesake != "" && namesake != identity:
		if n.statusOf(ctx, namesake).GetReachable() {
			return rpcErrorf(connect.CodeAlreadyExists, "member %s is running at %s: give the node at %s another id",
				name, n.record.Address(namesake), address)
		}
		return connect.NewError(connect.CodeFailedPrecondition, peers.WipedError(name, address))
	case namesake == "" && len(members.all()) >= maxMembers:
		return rpcErrorf(connect.CodeResourceExhausted,
			"the cluster has %d members, which is the limit: remove one first", maxMembers)
	}

	brief, cancel := context.WithTimeout(ctx, 5*n.answerTimeout())
	defer cancel()
	if joiner.GetClusterId() == "" {
		req := &api.MemberEnrolRequest{
			Charter: n.replica.charter(),
			To:      identity,
			Known:   append(n.record.Known(), n.record.Self()),
		}
		if _, err := n.network.Client(address).Enrol(brief, req); err != nil {
			return rpcErrorf(connect.CodeFailedPrecondition, "enrol the node at %s: %s", address, client.Message(err))
		}
	}
	if _, err := n.network.GreetAt(brief, address, identity); err != nil {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	if !members.has(identity) {
		t.engine.raft.AddNonvoter(raft.ServerID(identity), raft.ServerAddress(identity), 0, 0)
	}
	return t.awaitMembers(t.ctx, func(r membership) bool { return r.has(identity) })
}

// promoteJoiners gives a vote to each member that lacks one, once it keeps up.
// It does not depend on whoever asked for the join, or on the leader who took the call.
func (t *Term) promoteJoiners() {
	n := t.n
	for n.changed.Await(t.ctx, func() bool { return len(n.membership().nonvoters) > 0 }) == nil && t.ctx.Err() == nil {
		progress := t.engine.relay.Progress.Next()
		for _, identity := range n.membership().nonvoters {
			if _, caughtUp := t.engine.relay.Follower(raft.ServerID(identity), t.raftTerm); caughtUp {
				_ = t.exclusively(t.ctx, func() error { return t.promote(identity) })
			}
		}
		select {
		case <-progress:
		case <-time.After(n.cfg.ElectionTimeout):
		case <-t.ctx.Done():
		}
	}
}

// promote gives a reachable non-voter its vote. That cannot lose the quorum: it adds one live voter, and at most one
// to the votes needed.
func (t *Term) promote(identity string) error {
	if !slices.Contains(t.n.membership().nonvoters, identity) || !t.n.statusOf(t.ctx, identity).GetReachable() {
		return nil
	}
	t.engine.raft.AddVoter(raft.ServerID(identity), raft.ServerAddress(identity), 0, 0)
	if err := t.awaitMembers(t.ctx, func(r membership) bool { return r.votes(identity) }); err != nil {
		return err
	}
	t.n.cfg.Log.Info("a member has joined", "member", peers.Name(identity), "address", t.n.record.Address(identity))
	// A follower learns of a commit with the next entry. Send one now, so that the new voter is ready at once.
	return t.commitBarrier(t.ctx)
}

// remove takes a member out. A leader hands over first, and its successor does it.
func (t *Term) remove(ctx context.Context, name string) error {
	n := t.n
	return t.exclusively(ctx, func() error {
		members := n.membership()
		identity := members.named(name)
		if identity == "" {
			if findName(n.replica.state.Load().GetRemoved(), name) != "" {
				return nil
			}
			return errNoMember(name, members)
		}
		if members.votes(identity) {
			if err := t.checkQuorum(ctx, name, without(members.voters, identity)); err != nil {
				return err
			}
		}
		if identity == n.self {
			if _, err := t.handOver(ctx, ""); err != nil {
				return err
			}
			return errTermEnded
		}
		t.engine.raft.RemoveServer(raft.ServerID(identity), 0, 0)
		if err := t.awaitMembers(t.ctx, func(r membership) bool { return !r.has(identity) }); err != nil {
			return err
		}
		n.cfg.Log.Info("removed a member", "member", name)
		return nil
	})
}

// checkQuorum refuses a removal unless a majority of the voters that stay are healthy. Otherwise the cluster could
// commit nothing afterwards, not even a repair. Right after an election, voters are given a moment to find the new
// leader.
func (t *Term) checkQuorum(ctx context.Context, name string, staying []string) error {
	if len(staying) == 0 {
		return rpcErrorf(connect.CodeFailedPrecondition, "%s is the only voter: join another node before you remove it",
			name)
	}
	for deadline := time.Now().Add(t.n.cfg.ElectionTimeout); ; {
		var down []string
		for _, member := range t.n.survey(ctx, staying) {
			if !member.GetHealthy() {
				down = append(down, member.GetId())
			}
		}
		up := len(staying) - len(down)
		if up >= quorum(len(staying)) {
			return nil
		}
		if time.Now().After(deadline) || wait.Sleep(ctx, t.n.cfg.ElectionTimeout/10) != nil {
			return rpcErrorf(
				connect.CodeFailedPrecondition,
				"removing %s would lose the quorum: %d of the %d voters left would be healthy, and %d are needed; "+
					"first bring back or remove %s",
				name,
				up,
				len(staying),
				quorum(len(staying)),
				strings.Join(down, ", "),
			)
		}
	}
}
