package cluster

import (
	"context"
	"fmt"
	"math"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/cluster/internal/peers"
)

// PeerHandler serves the other nodes: Raft, and MemberService. It trusts its
// callers fully, so let only the node role reach it.
func (n *Node) PeerHandler() http.Handler {
	mux := http.NewServeMux()
	// Replies are small, and each compressor would hold most of a megabyte.
	mux.Handle(apiconnect.NewMemberServiceHandler(memberService{n},
		connect.WithReadMaxBytes(peers.MaxMessageSize), connect.WithCompressMinBytes(math.MaxInt)))
	mux.Handle(peers.LinkPath, n.network)
	return mux
}

// Service implements ClusterService. It passes calls on to the leader by itself,
// as a node, so check the caller's role before it. It does not check that a
// storage URL works.
func (n *Node) Service() apiconnect.ClusterServiceHandler { return service{n} }

type service struct{ n *Node }

func (s service) Init(ctx context.Context, req *api.ClusterInitRequest) (*api.ClusterInitResponse, error) {
	return s.n.found(ctx, req.GetStorage())
}

func (s service) Join(ctx context.Context, req *api.ClusterJoinRequest) (*api.ClusterJoinResponse, error) {
	resp, err := s.n.route(ctx, &api.MemberLeadRequest{Call: &api.MemberLeadRequest_Join{Join: req}})
	return resp.GetJoin(), err
}

func (s service) Remove(ctx context.Context, req *api.ClusterRemoveRequest) (*api.ClusterRemoveResponse, error) {
	resp, err := s.n.route(ctx, &api.MemberLeadRequest{Call: &api.MemberLeadRequest_Remove{Remove: req}})
	return resp.GetRemove(), err
}

func (s service) Transfer(ctx context.Context, req *api.ClusterTransferRequest) (*api.ClusterTransferResponse, error) {
	resp, err := s.n.route(ctx, &api.MemberLeadRequest{Call: &api.MemberLeadRequest_Transfer{Transfer: req}})
	return resp.GetTransfer(), err
}

func (s service) Upgrade(ctx context.Context, req *api.ClusterUpgradeRequest) (*api.ClusterUpgradeResponse, error) {
	resp, err := s.n.route(ctx, &api.MemberLeadRequest{Call: &api.MemberLeadRequest_Upgrade{Upgrade: req}})
	if connect.CodeOf(err) == connect.CodeUnimplemented {
		// A leader of the first release lacks the call, so this node names the members that hold the raise back.
		if _, refusal := s.n.nextFormat(ctx); refusal != nil {
			return nil, refusal
		}
	}
	return resp.GetUpgrade(), err
}

func (s service) Status(ctx context.Context, req *api.ClusterStatusRequest) (*api.ClusterStatusResponse, error) {
	n := s.n
	if !req.GetOwnView() {
		if status := n.leaderStatus(ctx); status != nil {
			return status, nil
		}
	}
	return n.status(ctx), nil
}

func (s service) WatchLeader(
	ctx context.Context,
	_ *api.WatchLeaderRequest,
	stream *connect.ServerStream[api.WatchLeaderResponse],
) error {
	var last *api.WatchLeaderResponse
	for {
		next := s.n.changed.Next()
		if news := s.n.leaderView(); !proto.Equal(news, last) {
			if err := stream.Send(news); err != nil {
				return err
			}
			last = news
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		case <-s.n.ctx.Done():
			return connect.NewError(connect.CodeUnavailable, context.Cause(s.n.ctx))
		}
	}
}

type memberService struct{ n *Node }

func (s memberService) Greet(ctx context.Context, req *api.MemberGreeting) (*api.MemberReply, error) {
	if s.n.ctx.Err() != nil {
		return nil, connect.NewError(connect.CodeUnavailable, context.Cause(s.n.ctx))
	}
	return s.n.network.Answer(ctx, req), nil
}

func (s memberService) Enrol(_ context.Context, req *api.MemberEnrolRequest) (*api.MemberEnrolResponse, error) {
	return &api.MemberEnrolResponse{}, s.n.enrol(req)
}

func (s memberService) Suspect(ctx context.Context, req *api.MemberSuspectRequest) (*api.MemberSuspectResponse, error) {
	return s.n.suspect(ctx, req), nil
}

func (s memberService) Lead(ctx context.Context, req *api.MemberLeadRequest) (*api.MemberLeadResponse, error) {
	switch {
	case req.GetClusterId() == "" && req.GetJoin() != nil:
		return s.n.route(ctx, req)
	case req.GetClusterId() != s.n.record.Charter().GetClusterId():
		return nil, rpcErrorf(connect.CodeUnavailable, "the node at %s is not of cluster %s", s.n.cfg.Advertise,
			req.GetClusterId())
	}
	return s.n.lead(ctx, req)
}

func rpcErrorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}
