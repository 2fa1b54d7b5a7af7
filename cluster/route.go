package cluster

import (
	"context"
	"errors"
	"sync"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster/internal/peers"
	"github.com/coordd/coordd/internal/client"
)

// route has the leader answer a call, and repeats the call through a few changes of leader. Every call is safe to
// repeat.
func (n *Node) route(ctx context.Context, req *api.MemberLeadRequest) (resp *api.MemberLeadResponse, err error) {
	if join := req.GetJoin(); join != nil {
		if err := checkAddress(join.GetAddress()); err != nil {
			return nil, connect.NewError(connect.CodeInvalidArgument, err)
		}
	}
	const attempts = 10
	first := ""
	for range attempts {
		brief, cancel := context.WithTimeout(ctx, 3*n.answerTimeout())
		v, waitErr := n.awaitLeader(brief)
		cancel()
		if waitErr != nil {
			return nil, waitErr
		}
		if first == "" {
			first = v.leader
		}
		if transfer := req.GetTransfer(); transfer != nil && transfer.GetId() == "" && v.leader != first {
			return &api.MemberLeadResponse{Transfer: &api.ClusterTransferResponse{Leader: peers.Name(v.leader)}}, nil
		}
		if resp, err = n.callLeader(ctx, v, req); connect.CodeOf(err) != connect.CodeUnavailable || ctx.Err() != nil {
			break
		}
		n.awaitOtherView(ctx, v)
	}
	return resp, err
}

// awaitOtherView gives this node a moment to hear of an election, after the leader of v has failed a call.
func (n *Node) awaitOtherView(ctx context.Context, v view) {
	ctx, cancel := context.WithTimeout(ctx, n.cfg.ElectionTimeout/2)
	defer cancel()
	_ = n.changed.Await(ctx, func() bool { return n.view() != v })
}

// callLeader makes a call on the leader of v, and gives up if that is replaced.
func (n *Node) callLeader(ctx context.Context, v view, req *api.MemberLeadRequest) (*api.MemberLeadResponse, error) {
	if v.leader == n.self {
		return n.lead(ctx, req)
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() {
		_ = n.changed.Await(call, func() bool { return n.view() != v })
		cancel()
	})
	req = &api.MemberLeadRequest{ClusterId: n.record.Charter().GetClusterId(), Call: req.GetCall()}
	resp, err := n.network.Client(n.record.Address(v.leader)).Lead(call, req)
	switch {
	case err == nil:
		return resp, nil
	case connect.IsWireError(err) && call.Err() == nil:
		return nil, connect.NewError(connect.CodeOf(err), errors.New(client.Message(err)))
	default:
		return nil, rpcErrorf(connect.CodeUnavailable, "no answer from leader %s: %s", peers.Name(v.leader),
			client.Message(err))
	}
}

// lead answers a call as the leader.
func (n *Node) lead(ctx context.Context, req *api.MemberLeadRequest) (*api.MemberLeadResponse, error) {
	var t *Term
	_ = n.changed.Await(ctx, func() bool { t = n.leading(); return t != nil || n.view().leader != n.self })
	if t == nil {
		return nil, rpcErrorf(connect.CodeUnavailable, "node %s is not the leader", n.cfg.ID)
	}
	inTerm, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()

	resp := new(api.MemberLeadResponse)
	var err error
	switch call := req.GetCall().(type) {
	case *api.MemberLeadRequest_Join:
		resp.Join, err = t.join(inTerm, call.Join.GetAddress())
	case *api.MemberLeadRequest_Remove:
		resp.Remove, err = new(api.ClusterRemoveResponse), t.remove(inTerm, call.Remove.GetId())
	case *api.MemberLeadRequest_Transfer:
		// A transfer outlasts the term that it ends.
		resp.Transfer = new(api.ClusterTransferResponse)
		resp.Transfer.Leader, err = t.transfer(ctx, call.Transfer.GetId())
		if connect.CodeOf(err) == connect.CodeAborted {
			return nil, err
		}
	case *api.MemberLeadRequest_Upgrade:
		resp.Upgrade, err = t.upgrade(inTerm)
	case *api.MemberLeadRequest_Status:
		if err = t.Linearize(inTerm); err == nil {
			resp.Status = n.status(ctx)
			resp.Status.OwnView = false
		}
	default:
		return nil, rpcErrorf(connect.CodeUnimplemented, "leader %s does not know this call: upgrade it", n.cfg.ID)
	}
	switch {
	case err == nil:
		return resp, nil
	case t.ctx.Err() != nil:
		return nil, rpcErrorf(connect.CodeUnavailable, "node %s is no longer the leader", n.cfg.ID)
	}
	return nil, err
}
