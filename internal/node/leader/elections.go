package leader

import (
	"cmp"
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/election"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/contest"
)

// repeatEventEvery lets a client tell a quiet stream from a frozen node.
const repeatEventEvery = 500 * time.Millisecond

// Elections implements the election service.
type Elections struct {
	Service *Service
	// Relayed reports whether a call came through a follower.
	Relayed func(context.Context) bool
}

// Campaign keeps a contender in its election, and tells it its token.
func (e Elections) Campaign(
	ctx context.Context,
	req *api.CampaignRequest,
	stream *connect.ServerStream[api.CampaignEvent],
) error {
	_, err := serveElection(ctx, e.Service, func(ctx context.Context, t *term) (_ *struct{}, err error) {
		var contender *contest.Contender
		t.contest.update(func(c *contest.Contest) { contender, err = c.Attach(req.Election, req.Contender) })
		if err != nil {
			return nil, err
		}
		defer t.contest.update(func(*contest.Contest) { contender.Detach(!e.Relayed(ctx)) })
		err = follow(ctx, t, stream.Send, func() (event *api.CampaignEvent, err error) {
			t.contest.use(func(*contest.Contest) { err = contender.Err })
			event = &api.CampaignEvent{}
			if grant := t.State.Elections().Grant(req.Election); grant.Holder.GetId() == contender.Id {
				event.Token = grant.Token
			}
			return event, err
		})
		if errors.Is(err, contest.ErrResigned) {
			return nil, nil
		}
		return nil, err
	})
	return err
}

// WatchAddresses sends what an election's holder has published.
func (e Elections) WatchAddresses(
	ctx context.Context,
	req *api.WatchAddressesRequest,
	stream *connect.ServerStream[api.WatchAddressesEvent],
) error {
	_, err := serveElection(ctx, e.Service, func(ctx context.Context, t *term) (*struct{}, error) {
		return nil, follow(ctx, t, stream.Send, func() (*api.WatchAddressesEvent, error) {
			return &api.WatchAddressesEvent{Addresses: t.State.Elections().Grant(req.Election).Addresses}, nil
		})
	})
	return err
}

// follow sends the present event at once, whenever it changes, and again after each quiet spell.
func follow[M proto.Message](ctx context.Context, t *term, send func(M) error, present func() (M, error)) error {
	repeat := time.Tick(repeatEventEvery)
	var sent M
	for due := true; ; {
		changed := t.contest.changed.Next()
		event, err := present()
		if err == nil && (due || !proto.Equal(event, sent)) {
			sent, err = event, send(event)
		}
		if err != nil {
			return err
		}
		select {
		case <-changed:
			due = false
		case <-repeat:
			due = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Renew notes that a contender is alive. It needs no barrier: a deposed leader's note harms nobody.
func (e Elections) Renew(ctx context.Context, req *api.RenewRequest) (*api.RenewResponse, error) {
	t := e.Service.awaitTerm(ctx)
	if t == nil {
		return nil, coded(errNotLeading)
	}
	attached := false
	t.contest.use(func(c *contest.Contest) { attached = c.Renew(req.Election, req.Contender) })
	if !attached {
		return nil, coded(refusal.New(refusal.NotFound, "the contender has no stream to this leader; campaign again"))
	}
	return &api.RenewResponse{}, nil
}

// Resign returns once the contender no longer holds the election.
func (e Elections) Resign(ctx context.Context, req *api.ResignRequest) (*api.ResignResponse, error) {
	return serveElection(ctx, e.Service, func(ctx context.Context, t *term) (*api.ResignResponse, error) {
		if err := election.CheckName("the contender's id", req.Contender); err != nil {
			return nil, err
		}
		t.contest.update(func(c *contest.Contest) { c.Resign(req.Election, req.Contender) })
		return &api.ResignResponse{}, t.contest.changed.Await(ctx, func() bool {
			return t.State.Elections().Grant(req.Election).Holder.GetId() != req.Contender
		})
	})
}

// Write passes a holder's write through the log. That is its barrier too, so it costs one commit.
func (e Elections) Write(ctx context.Context, req *api.ElectionWrite) (*api.ElectionOutcome, error) {
	if excess, err := election.CheckWrite(req); err != nil {
		return nil, coded(err)
	} else if excess != "" {
		return election.OverLimit(excess), nil
	}
	t := e.Service.awaitTerm(ctx)
	if t == nil {
		return nil, coded(errNotLeading)
	}
	if err := checkElectionFormat(t); err != nil {
		return nil, coded(err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.ctx, func() { cancel(errNotLeading) })()
	outcome, err := t.contest.apply(ctx, &api.ElectionCommand{Change: &api.ElectionCommand_Write{Write: req}})
	return outcome, coded(err)
}

// Read returns records with their values.
func (e Elections) Read(ctx context.Context, req *api.ReadRecordsRequest) (*api.ReadRecordsResponse, error) {
	return serveElection(ctx, e.Service, func(_ context.Context, t *term) (*api.ReadRecordsResponse, error) {
		return &api.ReadRecordsResponse{Records: t.State.Elections().Records(req.Election, req.Prefix)}, nil
	})
}

// ListElections returns every election in one line. A cluster of format 1 has none.
func (e Elections) ListElections(ctx context.Context, _ *api.ListElectionsRequest) (*api.ListElectionsResponse, error) {
	return serve(ctx, e.Service, func(_ context.Context, t *term) (*api.ListElectionsResponse, error) {
		response := &api.ListElectionsResponse{}
		for _, name := range t.State.Elections().Names() {
			if status := t.electionStatus(name, false); status != nil {
				response.Elections = append(response.Elections, status)
			}
		}
		return response, nil
	})
}

// GetElection returns an election in full.
func (e Elections) GetElection(ctx context.Context, req *api.GetElectionRequest) (*api.ElectionStatus, error) {
	return serve(ctx, e.Service, func(_ context.Context, t *term) (*api.ElectionStatus, error) {
		if status := t.electionStatus(req.Election, true); status != nil {
			return status, nil
		}
		return nil, election.NotFound(req.Election)
	})
}

// DeleteElection removes an election that nobody holds or contends for.
func (e Elections) DeleteElection(
	ctx context.Context,
	req *api.DeleteElectionRequest,
) (*api.DeleteElectionResponse, error) {
	return serveElection(ctx, e.Service, func(ctx context.Context, t *term) (*api.DeleteElectionResponse, error) {
		if err := election.CheckName("the request's id", req.RequestId); err != nil {
			return nil, err
		}
		// The log refuses while there is a holder. Only this leader knows of a standby that is paused.
		standbys := t.electionStatus(req.Election, false).GetStandbys()
		if len(standbys) > 0 && !t.State.Elections().Answered(req.RequestId) {
			return nil, election.InUse(req.Election, standbys[0].Name)
		}
		_, err := t.contest.apply(ctx, &api.ElectionCommand{Change: &api.ElectionCommand_Delete{Delete: req}})
		return &api.DeleteElectionResponse{}, err
	})
}

// RestoreElection creates an election from a backup.
func (e Elections) RestoreElection(ctx context.Context, req *api.ElectionBackup) (*api.RestoreElectionResponse, error) {
	return serveElection(ctx, e.Service, func(ctx context.Context, t *term) (*api.RestoreElectionResponse, error) {
		if err := cmp.Or(election.CheckName("the request's id", req.RequestId), election.CheckBackup(req)); err != nil {
			return nil, err
		}
		_, err := t.contest.apply(ctx, &api.ElectionCommand{Change: &api.ElectionCommand_Restore{Restore: req}})
		return &api.RestoreElectionResponse{}, err
	})
}

func (t *term) electionStatus(name string, withRecords bool) (status *api.ElectionStatus) {
	t.contest.use(func(c *contest.Contest) { status = c.Status(name, withRecords) })
	return status
}

// serveElection is serve for a call that needs the format which has elections.
func serveElection[T any](ctx context.Context, s *Service, call func(context.Context, *term) (*T, error)) (*T, error) {
	return serve(ctx, s, func(ctx context.Context, t *term) (*T, error) {
		if err := checkElectionFormat(t); err != nil {
			return nil, err
		}
		return call(ctx, t)
	})
}

func checkElectionFormat(t *term) error {
	if written := t.raft.Format(); written < format.V2 {
		return format.TooOld(written, format.V2, "Flink keeps its leader and its checkpoints in an election")
	}
	return nil
}
