package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/setting"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// routedURL is never dialled: the router puts a node's address in its place.
	routedURL = "http://coordd.invalid"

	// clusterCallGrace is how long a call that changes the cluster may outlast a change of leader. It may
	// be the cause of the change, and about to say that it succeeded.
	clusterCallGrace = 2 * time.Second

	// initGrace is how long Init waits for a silent node, which may belong to a cluster already.
	initGrace = 2 * time.Second
)

// route is the node for one try of a call.
type route struct {
	addr   string
	gone   <-chan struct{} // abandons the try
	linger time.Duration
}

type routeKey struct{}

// route waits for a node that can take the procedure.
func (c *Client) route(ctx context.Context, procedure string, request any) (route, error) {
	var r route
	status, _ := request.(*api.ClusterStatusRequest)
	if status == nil && strings.HasPrefix(procedure, "/"+apiconnect.ClusterServiceName+"/") {
		r.linger = clusterCallGrace
	}
	began := time.Now()
	err := c.await(ctx, func() bool {
		var p *peer
		switch {
		case procedure == apiconnect.ClusterServiceInitProcedure:
			p = c.founder(time.Since(began) > initGrace)
		case status.GetOwnView():
			p = c.first(func(p *peer) bool { return p.given && p.view != nil })
		default:
			p = c.anyNode(time.Since(began) > directGrace)
		}
		if p != nil {
			r.addr, r.gone = p.addr, c.gone
		}
		return p != nil
	})
	return r, err
}

func (k *clusterView) first(match func(*peer) bool) *peer {
	if i := slices.IndexFunc(k.peers, match); i >= 0 {
		return k.peers[i]
	}
	return nil
}

// allAnswered reports whether every address has answered or failed.
func (k *clusterView) allAnswered() bool {
	return k.first(func(p *peer) bool { return p.view == nil && p.err == nil }) == nil
}

// founder picks the node to initialise: a member of a cluster if one answers, or else the first address. It never
// falls back to another address, since a repeated Init could then form a second cluster.
func (k *clusterView) founder(graceOver bool) *peer {
	if members := k.members(); len(members) > 0 {
		return members[0]
	}
	if k.cluster == "" && k.peers[0].view != nil && (graceOver || k.allAnswered()) {
		return k.peers[0]
	}
	return nil
}

// anyNode prefers the leader, then a member. If no cluster has been seen at all, a
// node without one is asked, to say so itself.
func (k *clusterView) anyNode(graceOver bool) *peer {
	if p := k.direct(); p != nil {
		return p
	}
	// The first node to answer may be one that cannot reach the leader to forward.
	leaderPending := func(p *peer) bool {
		return p.addr == k.leader.GetLeaderAddress() && p.view == nil && p.err == nil
	}
	if !graceOver && k.first(leaderPending) != nil {
		return nil
	}
	if members := k.currentMembers(); len(members) > 0 {
		return members[k.turn%len(members)]
	}
	if k.cluster != "" || !graceOver && !k.allAnswered() {
		return nil
	}
	return k.first(func(p *peer) bool { return p.given && p.view != nil })
}

// currentMembers returns the members that have reached the newest leader's term, or all if none has. A frozen leader
// still looks live, and a call to it would hang until its connection times out.
func (k *clusterView) currentMembers() []*peer {
	current := slices.DeleteFunc(k.members(), func(p *peer) bool { return p.view.GetTerm() < k.leader.GetTerm() })
	if len(current) == 0 {
		return k.members()
	}
	return current
}

// router sends each request along the route in its context, or finds one.
type router struct{ c *Client }

func (rt router) Do(req *http.Request) (*http.Response, error) {
	r, ok := req.Context().Value(routeKey{}).(route)
	if !ok {
		var err error
		if r, err = rt.c.route(req.Context(), req.URL.Path, nil); err != nil {
			return nil, err
		}
	}
	target, err := url.Parse(rt.c.dialer.URL(r.addr) + req.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	ctx, release := UntilGone(req.Context(), r.gone, r.linger)
	req = req.WithContext(ctx)
	req.URL, req.Host = target, target.Host
	resp, err := rt.c.http.Do(req)
	if err != nil {
		release()
		return nil, err
	}
	resp.Body = releasingBody{resp.Body, release}
	return resp, nil
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// UntilGone returns a context that ends with ErrLeaderChanged, linger after gone
// is closed. The caller must call release.
func UntilGone(
	parent context.Context,
	gone <-chan struct{},
	linger time.Duration,
) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(parent)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-gone:
		case <-ctx.Done():
			return
		}
		if wait.Sleep(ctx, linger) == nil {
			cancel(ErrLeaderChanged)
		}
	}()
	return ctx, func() { cancel(nil); <-done }
}

func (c *Client) retries() connect.UnaryInterceptorFunc {
	return func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, req connect.AnyRequest) (resp connect.AnyResponse, err error) {
			err = c.retry(ctx, req.Spec().Procedure, req.Any(), func(ctx context.Context) (bool, error) {
				resp, err = next(ctx, req)
				return false, err
			})
			return resp, err
		}
	}
}

// retry calls try while it is Unavailable. A try that made progress before it
// failed starts the back-off anew.
func (c *Client) retry(
	ctx context.Context,
	procedure string,
	request any,
	try func(context.Context) (progress bool, err error),
) error {
	delays := newBackOff(250 * time.Millisecond)
	var refusal error
	for {
		r, err := c.route(ctx, procedure, request)
		if err != nil {
			return err
		}
		progress, err := try(context.WithValue(ctx, routeKey{}, r))
		if progress {
			delays.Reset()
			refusal = nil
		}
		switch code := connect.CodeOf(err); {
		case code == connect.CodeUnavailable:
			refusal = err
		case code == connect.CodeDeadlineExceeded && refusal != nil && expiring(ctx):
			// The deadline cut the last try short; the one before it says why.
			<-ctx.Done()
		default:
			return err
		}
		c.mu.Lock()
		c.turn++
		c.mu.Unlock()
		select {
		case <-time.After(delays.NextBackOff()):
		case <-r.gone:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return gaveUp(ctx, c.explain(r.addr, refusal))
		}
	}
}

// expiring reports whether ctx is at its deadline, or nearly. A node gets the deadline in whole milliseconds, so it
// may see it pass first.
func expiring(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < recheckInterval
}

func (c *Client) explain(addr string, refusal error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.direct() == nil && c.indirect() == nil {
		return c.problem()
	}
	return setting.Errorf("gave up on %s: %s; see `coordd cluster status`, or try a longer %s",
		addr, Message(refusal), setting.Timeout)
}

// WatchCheckpoints calls each with every response, through leader changes, and
// returns nil after the one that says that the job is at rest. An error from each
// ends it.
func (c *Client) WatchCheckpoints(
	ctx context.Context,
	req *api.WatchCheckpointsRequest,
	each func(*api.WatchCheckpointsResponse) error,
) error {
	req = proto.CloneOf(req)
	jobs := c.Jobs()
	var stopped error
	err := c.retry(
		ctx,
		apiconnect.JobServiceWatchCheckpointsProcedure,
		req,
		func(ctx context.Context) (progress bool, err error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stream, err := jobs.WatchCheckpoints(ctx, req)
			if err != nil {
				return false, err
			}
			defer func() { cancel(); _ = stream.Close() }()
			for stream.Receive() {
				resp := stream.Msg()
				req.JobId, req.Cursor, progress = resp.GetJobId(), resp.GetCursor(), true
				if stopped = each(resp); stopped != nil || resp.GetAtRest() {
					return true, nil
				}
			}
			if err = stream.Err(); err == nil {
				err = connect.NewError(connect.CodeUnavailable, errors.New("the node ended the watch"))
			}
			return progress, err
		},
	)
	if stopped != nil {
		return stopped
	}
	return err
}
