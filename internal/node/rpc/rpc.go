// Package rpc is the front of a node: which paths exist, who may call each, how much and how often, and the way from
// a follower to the leader.
//
// A path that is not in the route table is refused. The caller's role is checked on the node that it called, before
// anything is read or forwarded.
//
// Start reading at the table in routes.go. forward.go has the way to the leader.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/transport"
)

const (
	// DefaultRate is how many requests a second a node takes from each role.
	// Messages on an open stream do not count.
	DefaultRate = 20_000

	// bodyTimeout is how long a client may take to send a request that is not a stream.
	bodyTimeout = 30 * time.Second
)

// Config is what a node serves.
type Config struct {
	// Cluster passes its calls on to the leader by itself.
	Cluster apiconnect.ClusterServiceHandler
	// Peers serves other nodes, under the path of the member service.
	Peers http.Handler
	// Jobs, Workers and Elections are called only while Leader names this node.
	Jobs      apiconnect.JobServiceHandler
	Workers   apiconnect.WorkerServiceHandler
	Elections apiconnect.ElectionServiceHandler

	// Leader waits until one is known. Its errors are Connect errors.
	Leader func(context.Context) (Leader, error)
	// Ready returns why the node should get no traffic, or nil.
	Ready  func() error
	Dialer *transport.Dialer

	Metrics   http.Handler
	Dashboard http.Handler // may be nil

	// Names are the node's own host names, which a browser may use for it.
	Names []string
	// Rate is DefaultRate if zero.
	Rate int
	// OnRefusal is told of each request that is turned away. It may be nil.
	OnRefusal func(Refusal)
}

// Refusal is why a request was turned away.
type Refusal string

// The reasons for a refusal.
const (
	RefusedRole    Refusal = "role"
	RefusedBrowser Refusal = "browser"
	RefusedRate    Refusal = "rate"
)

type handler struct {
	cfg      Config
	routes   routes
	guard    *guard
	limiters map[transport.Role]*rate.Limiter // one each, so that workers cannot lock out an admin
	errors   *connect.ErrorWriter
}

// New returns the handler for a node's port.
func New(cfg Config) http.Handler {
	if cfg.Rate == 0 {
		cfg.Rate = DefaultRate
	}
	if cfg.OnRefusal == nil {
		cfg.OnRefusal = func(Refusal) {}
	}
	h := &handler{
		cfg: cfg, routes: newRoutes(cfg), guard: newGuard(cfg.Names),
		limiters: map[transport.Role]*rate.Limiter{}, errors: connect.NewErrorWriter(),
	}
	for role := range rank {
		h.limiters[role] = rate.NewLimiter(rate.Limit(cfg.Rate), cfg.Rate)
	}
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	route := h.routes.find(r)
	if r.ContentLength != 0 && (!route.duplex || r.ProtoMajor == 1) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	if reason, err := h.admit(r, route); err != nil {
		h.cfg.OnRefusal(reason)
		_ = h.errors.Write(w, r, err)
		return
	}
	route.handler.ServeHTTP(w, withCall(r))
}

func (h *handler) admit(r *http.Request, route route) (Refusal, error) {
	if route.least == transport.RoleNone {
		return "", nil
	}
	if err := h.guard.check(r); err != nil {
		return RefusedBrowser, connect.NewError(connect.CodePermissionDenied, err)
	}
	switch role := transport.RoleOf(r); {
	case role == transport.RoleNone:
		return RefusedRole, connect.NewError(
			connect.CodeUnauthenticated,
			errors.New("this needs a client certificate with a role: make one with `coordd tls issue`, "+
				"and give its directory as the TLS directory"),
		)
	case rank[role] < rank[route.least]:
		return RefusedRole, connect.NewError(
			connect.CodePermissionDenied,
			fmt.Errorf("%q needs a certificate with the role %s, and this one has %s: give another TLS directory",
				r.URL.Path, route.least, role),
		)
	case route.least != transport.RoleNode && !h.limiters[role].Allow(): // Raft is never held back
		return RefusedRate, connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("this node takes %d requests a second from the role %s: slow down", h.cfg.Rate, role))
	}
	return "", nil
}
