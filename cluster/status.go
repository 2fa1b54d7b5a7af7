package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster/internal/peers"
	"github.com/coordd/coordd/internal/model/format"
)

// answerTimeout is how long a node may take to answer before it counts as down.
func (n *Node) answerTimeout() time.Duration { return max(2*n.cfg.ElectionTimeout, time.Second) }

func (n *Node) greet(ctx context.Context, identity string) (*api.MemberReply, error) {
	ctx, cancel := context.WithTimeout(ctx, n.answerTimeout())
	defer cancel()
	return n.network.Greet(ctx, identity)
}

// describe adds this node's state to its reply to a greeting.
func (n *Node) describe(reply *api.MemberReply) {
	reply.Status = n.ownStatus()
	if e := n.engine.Load(); e != nil {
		reply.HeldIndex = min(e.raft.CommitIndex(), n.store.LastIndex())
	}
}

func (n *Node) ownStatus() *api.MemberStatus {
	v := n.view()
	status := &api.MemberStatus{
		Id: n.cfg.ID, Address: n.cfg.Advertise, Version: n.cfg.Version, Reachable: true, Healthy: true,
		Leader: peers.Name(v.leader), Term: v.term, AppliedIndex: n.replica.index.Load(),
		HighestFormat: n.cfg.highestFormat, FormatVersion: n.record.Charter().GetFormatVersion(),
	}
	if err := n.Ready(); err != nil {
		status.Healthy, status.Problem = false, problemText(err)
	}
	return status
}

// statusOf asks a member how it is.
func (n *Node) statusOf(ctx context.Context, identity string) *api.MemberStatus {
	if identity == n.self {
		return n.ownStatus()
	}
	reply, err := n.greet(ctx, identity)
	if err != nil || reply.GetStatus() == nil {
		return &api.MemberStatus{
			Id:      peers.Name(identity),
			Address: n.record.Address(identity),
			Problem: problemText(err),
		}
	}
	status := reply.GetStatus()
	status.HighestFormat, status.FormatVersion = highestFormat(status), max(status.GetFormatVersion(), format.V1)
	return status
}

// highestFormat returns the highest format that a member reads. The first release reports none.
func highestFormat(status *api.MemberStatus) uint32 { return max(status.GetHighestFormat(), format.V1) }

// problemText is an error as a protobuf string, which must be UTF-8 although a path need not be.
func problemText(err error) string { return strings.ToValidUTF8(fmt.Sprint(err), "?") }

// survey asks the members at once, and returns their answers in the same order.
func (n *Node) survey(ctx context.Context, identities []string) []*api.MemberStatus {
	statuses := make([]*api.MemberStatus, len(identities))
	var calls sync.WaitGroup
	for i, identity := range identities {
		calls.Go(func() { statuses[i] = n.statusOf(ctx, identity) })
	}
	calls.Wait()
	return statuses
}

// leaderStatus asks the leader for the status, and tries again if one quick election comes between. It returns nil if
// no leader answers.
func (n *Node) leaderStatus(ctx context.Context) *api.ClusterStatusResponse {
	ctx, cancel := context.WithTimeout(ctx, 2*n.answerTimeout())
	defer cancel()
	req := &api.MemberLeadRequest{Call: &api.MemberLeadRequest_Status{Status: new(api.ClusterStatusRequest)}}
	for try := range 2 {
		brief, cancel := context.WithTimeout(ctx, n.cfg.ElectionTimeout)
		v, err := n.awaitLeader(brief)
		cancel()
		if err != nil {
			break
		}
		if resp, err := n.callLeader(ctx, v, req); err == nil {
			return resp.GetStatus()
		}
		if try == 0 {
			n.awaitOtherView(ctx, v)
		}
	}
	return nil
}

// status is this node's view of the cluster, with each member's view of itself.
func (n *Node) status(ctx context.Context) *api.ClusterStatusResponse {
	v, members, charter, own := n.view(), n.membership(), n.record.Charter(), n.ownStatus()
	resp := &api.ClusterStatusResponse{
		ClusterId: charter.GetClusterId(), Storage: charter.GetStorage(),
		FormatVersion: max(charter.GetFormatVersion(), n.replica.charter().GetFormatVersion()),
		NodeId:        n.cfg.ID, OwnView: true, Leader: peers.Name(v.leader), Term: v.term,
		Members: n.survey(ctx, members.all()), Problem: own.GetProblem(),
	}
	healthy, reachable := 0, 0
	for i, member := range resp.GetMembers() {
		member.Voter = i < len(members.voters)
		if !member.GetReachable() {
			continue
		}
		member.Lag = own.GetAppliedIndex() - min(own.GetAppliedIndex(), member.GetAppliedIndex())
		if member.GetVoter() {
			reachable++
			if member.GetHealthy() {
				healthy++
			}
		}
	}
	needed := quorum(len(members.voters))
	resp.FailuresTolerated = uint32(max(0, healthy-needed))
	if v.leader == "" && len(members.voters) > 0 && reachable < needed && n.network.PossibleCopy() == nil {
		resp.Problem = fmt.Sprintf(
			"no quorum: %d of %d voters answer, and %d are needed; start the others on their data directories, or %s",
			reachable, len(members.voters), needed, lostQuorumAdvice)
	}
	slices.SortFunc(resp.Members, func(a, b *api.MemberStatus) int { return strings.Compare(a.GetId(), b.GetId()) })
	return resp
}

// leaderView is what WatchLeader sends.
func (n *Node) leaderView() *api.WatchLeaderResponse {
	v := n.view()
	news := &api.WatchLeaderResponse{NodeId: n.cfg.ID, ClusterId: n.record.Charter().GetClusterId(), Term: v.term}
	if address := n.record.Address(v.leader); address != "" {
		news.LeaderId, news.LeaderAddress = peers.Name(v.leader), address
	}
	for _, identity := range n.membership().all() {
		if address := n.record.Address(identity); address != "" {
			news.Addresses = append(news.Addresses, address)
		}
	}
	slices.Sort(news.Addresses)
	return news
}
