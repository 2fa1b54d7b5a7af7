package rpc

import (
	"context"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
)

type electionClient = apiconnect.ElectionServiceClient

// Forwarded reports whether a follower has passed the call on.
func Forwarded(ctx context.Context) bool { return callOf(ctx).forwarded }

// electionForwarder is the election service of any node.
type electionForwarder struct{ *forwarder }

func electionCall[Req, Resp any](ctx context.Context, f electionForwarder, req *Req,
	local func(context.Context, *Req) (*Resp, error),
	remote func(electionClient, context.Context, *Req) (*Resp, error),
) (resp *Resp, err error) {
	err = f.dispatch(ctx,
		func() error { resp, err = local(ctx, req); return err },
		func(ctx context.Context, u *upstream) error { resp, err = remote(u.elections, ctx, req); return err })
	return resp, err
}

func (f electionForwarder) Campaign(
	ctx context.Context,
	req *api.CampaignRequest,
	in *connect.ServerStream[api.CampaignEvent],
) error {
	local := func() error { return f.cfg.Elections.Campaign(ctx, req, in) }
	return f.dispatch(ctx, local, func(ctx context.Context, u *upstream) error {
		return relayStream(ctx, req, u.elections.Campaign, func(event *api.CampaignEvent) error {
			event.LeaderAddress = u.address
			return in.Send(event)
		})
	})
}

func (f electionForwarder) WatchAddresses(
	ctx context.Context,
	req *api.WatchAddressesRequest,
	in *connect.ServerStream[api.WatchAddressesEvent],
) error {
	local := func() error { return f.cfg.Elections.WatchAddresses(ctx, req, in) }
	return f.dispatch(ctx, local, func(ctx context.Context, u *upstream) error {
		return relayStream(ctx, req, u.elections.WatchAddresses, func(event *api.WatchAddressesEvent) error {
			event.LeaderAddress = u.address
			return in.Send(event)
		})
	})
}

func (f electionForwarder) Renew(ctx context.Context, req *api.RenewRequest) (*api.RenewResponse, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.Renew, electionClient.Renew)
}

func (f electionForwarder) Resign(ctx context.Context, req *api.ResignRequest) (*api.ResignResponse, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.Resign, electionClient.Resign)
}

func (f electionForwarder) Write(ctx context.Context, req *api.ElectionWrite) (*api.ElectionOutcome, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.Write, electionClient.Write)
}

func (f electionForwarder) Read(ctx context.Context, req *api.ReadRecordsRequest) (*api.ReadRecordsResponse, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.Read, electionClient.Read)
}

func (f electionForwarder) ListElections(
	ctx context.Context,
	req *api.ListElectionsRequest,
) (*api.ListElectionsResponse, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.ListElections, electionClient.ListElections)
}

func (f electionForwarder) GetElection(ctx context.Context, req *api.GetElectionRequest) (*api.ElectionStatus, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.GetElection, electionClient.GetElection)
}

func (f electionForwarder) DeleteElection(
	ctx context.Context,
	req *api.DeleteElectionRequest,
) (*api.DeleteElectionResponse, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.DeleteElection, electionClient.DeleteElection)
}

func (f electionForwarder) RestoreElection(
	ctx context.Context,
	req *api.ElectionBackup,
) (*api.RestoreElectionResponse, error) {
	return electionCall(ctx, f, req, f.cfg.Elections.RestoreElection, electionClient.RestoreElection)
}
