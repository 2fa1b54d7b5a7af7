package rpc

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/client"
)

// forwardedHeader marks a call that has made its one hop. It grants nothing, so it
// does not matter who sets it.
const forwardedHeader = "Coordd-Forwarded"

// leaderWaitTimeout is how long a call waits for a leader, so that a caller that does
// not retry still gets past an ordinary election.
const leaderWaitTimeout = 2 * time.Second

// noLeaderError is Config.Leader's error.
type noLeaderError struct{ error }

func (e noLeaderError) Unwrap() error { return e.error }

// Leader is a node's present idea of who leads.
type Leader struct {
	// Self is true if the node does.
	Self    bool
	Address string
	// Gone is closed when the node at Address no longer leads.
	Gone <-chan struct{}
}

// call is what the forwarder needs of the HTTP request behind a context.
type call struct {
	forwarded bool
	body      io.Closer
}

type callKey struct{}

func withCall(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callKey{}, call{r.Header.Get(forwardedHeader) != "", r.Body}))
}

func callOf(ctx context.Context) call {
	c, _ := ctx.Value(callKey{}).(call)
	return c
}

// forwarder is the job and worker services of any node. It forwards messages, not
// bytes, so that a forward that is cut off ends in a proper Unavailable in the
// caller's own protocol, and none of the caller's headers travels under the node's
// certificate.
type forwarder struct {
	cfg    Config
	http   markingClient
	latest atomic.Pointer[upstream]
}

// upstream is the services of the node at address.
type upstream struct {
	address   string
	jobs      apiconnect.JobServiceClient
	workers   apiconnect.WorkerServiceClient
	elections apiconnect.ElectionServiceClient
}

type markingClient struct{ *http.Client }

func (c markingClient) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set(forwardedHeader, "1")
	return c.Client.Do(req)
}

func newForwarder(cfg Config) *forwarder {
	return &forwarder{cfg: cfg, http: markingClient{client.HTTP(cfg.Dialer)}}
}

// dispatch runs local on the leader, and on a follower remote, until the leader changes.
func (f *forwarder) dispatch(
	ctx context.Context,
	local func() error,
	remote func(context.Context, *upstream) error,
) error {
	brief, cancel := context.WithTimeout(ctx, leaderWaitTimeout)
	leader, err := f.cfg.Leader(brief)
	cancel()
	switch {
	case err != nil:
		return noLeaderError{err}
	case leader.Self:
		return local()
	case callOf(ctx).forwarded:
		return connect.NewError(connect.CodeUnavailable, client.ErrLeaderChanged)
	}
	ctx, release := client.UntilGone(ctx, leader.Gone, 0)
	defer release()
	err = remote(ctx, f.upstream(leader.Address))
	switch {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), client.ErrLeaderChanged) && !connect.IsWireError(err):
		return connect.NewError(connect.CodeUnavailable, client.ErrLeaderChanged)
	case connect.CodeOf(err) == connect.CodeUnavailable && !connect.IsWireError(err):
		return connect.NewError(connect.CodeUnavailable,
			errors.New("forward to the leader at "+leader.Address+": "+client.Message(err)))
	default:
		return relayed(err)
	}
}

// relayed keeps the code, text and details of the leader's error, and drops its headers.
func relayed(err error) error {
	out := connect.NewError(connect.CodeOf(err), errors.New(client.Message(err)))
	var in *connect.Error
	if errors.As(err, &in) {
		for _, detail := range in.Details() {
			out.AddDetail(detail)
		}
	}
	return out
}

func (f *forwarder) upstream(address string) *upstream {
	if u := f.latest.Load(); u != nil && u.address == address {
		return u
	}
	url := f.cfg.Dialer.URL(address)
	u := &upstream{
		address:   address,
		jobs:      apiconnect.NewJobServiceClient(f.http, url, client.Options()),
		elections: apiconnect.NewElectionServiceClient(f.http, url, client.Options()),
		workers:   apiconnect.NewWorkerServiceClient(f.http, url, client.Options()),
	}
	f.latest.Store(u)
	return u
}

func unary[Req, Resp any](ctx context.Context, f *forwarder, req *Req,
	local func(context.Context, *Req) (*Resp, error),
	remote func(apiconnect.JobServiceClient, context.Context, *Req) (*Resp, error),
) (resp *Resp, err error) {
	err = f.dispatch(ctx,
		func() error { resp, err = local(ctx, req); return err },
		func(ctx context.Context, u *upstream) error { resp, err = remote(u.jobs, ctx, req); return err })
	return resp, err
}

// relayStream passes the leader's responses to send, until either side ends the stream.
func relayStream[Req, Resp any](ctx context.Context, req *Req,
	open func(context.Context, *Req) (*connect.ServerStreamForClient[Resp], error),
	send func(*Resp) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := open(ctx, req)
	if err != nil {
		return err
	}
	defer func() { cancel(); _ = out.Close() }()
	for out.Receive() {
		if err := send(out.Msg()); err != nil {
			return err
		}
	}
	return out.Err()
}

// splice copies messages both ways until the leader ends the stream or the caller
// breaks it. cancel ends out.
func splice[Req, Resp any](
	in *connect.BidiStream[Req, Resp],
	inBody io.Closer,
	out *connect.BidiStreamForClientSimple[Req, Resp],
	cancel context.CancelCauseFunc,
) error {
	var sender sync.WaitGroup
	sender.Go(func() {
		for {
			req, err := in.Receive()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					cancel(callerError{err})
				}
				_ = out.CloseRequest()
				return
			}
			if out.Send(req) != nil {
				return // Receive tells why
			}
		}
	})
	defer func() {
		cancel(nil)
		_ = inBody.Close()
		sender.Wait()
		_ = out.CloseRequest()
		_ = out.CloseResponse()
	}()
	for {
		resp, err := out.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = in.Send(resp)
		}
		if err != nil {
			return err
		}
	}
}

// callerError is what was wrong with the caller's side of a stream.
type callerError struct{ error }
