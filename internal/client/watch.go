package client

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v5"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/setting"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/transport"
)

var errNeedsTLS = setting.Errorf("it speaks only TLS; give %s", setting.TLSDir)

// clusterView is what the watchers have found out.
type clusterView struct {
	peers   []*peer     // the given addresses in order, then the members learned
	changed wait.Signal // fires at every change

	cluster   string
	leader    *api.WatchLeaderResponse // the newest view that named a leader
	announced time.Time                // when that arrived
	gone      chan struct{}            // closed and replaced with leader

	turn       int       // moves calls on to another node after a failure
	lastWarned time.Time // one warning speaks for all who wait
}

// peer is one address. Its node is live while view is set.
type peer struct {
	addr  string
	given bool
	wake  wait.Wakeup
	stop  context.CancelFunc

	view      *api.WatchLeaderResponse
	err       error
	failed    time.Time
	endStream context.CancelFunc // ends the present stream, but not the watching
}

func newBackOff(limit time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     5 * time.Millisecond,
		Multiplier:          2,
		RandomizationFactor: 0.3,
		MaxInterval:         limit,
	}
}

// addPeer starts watching addr, if nobody does. c.mu is held.
func (c *Client) addPeer(addr string, given bool) {
	if c.ctx.Err() != nil || slices.ContainsFunc(c.peers, func(p *peer) bool { return p.addr == addr }) {
		return
	}
	ctx, stop := context.WithCancel(c.ctx)
	p := &peer{addr: addr, given: given, wake: wait.NewWakeup(), stop: stop}
	c.peers = append(c.peers, p)
	c.watchers.Go(func() { c.watch(ctx, p) })
}

func (c *Client) watch(ctx context.Context, p *peer) {
	service := apiconnect.NewClusterServiceClient(c.http, c.dialer.URL(p.addr), Options())
	delays := newBackOff(250 * time.Millisecond)
	for {
		answered := false
		try, endStream := context.WithCancel(ctx)
		c.mu.Lock()
		p.endStream = endStream
		c.mu.Unlock()
		stream, err := service.WatchLeader(try, &api.WatchLeaderRequest{})
		if err == nil {
			for stream.Receive() {
				answered = true
				c.record(p, stream.Msg(), nil)
			}
			if err = stream.Err(); err == nil {
				err = errors.New("the node is stopping")
			}
			_ = stream.Close()
		}
		endStream()
		if answered {
			delays.Reset()
		} else if c.speaksOnlyTLS(ctx, p.addr, err) {
			err = errNeedsTLS
		}
		if ctx.Err() != nil {
			return
		}
		c.record(p, nil, err)
		select {
		case <-time.After(delays.NextBackOff()):
		case <-p.wake:
		case <-ctx.Done():
			return
		}
	}
}

// markSilent takes a node for dead until it answers a new stream.
func (c *Client) markSilent(p *peer) {
	c.record(p, nil, errors.New("it fell silent"))
	c.mu.Lock()
	defer c.mu.Unlock()
	p.endStream()
}

// speaksOnlyTLS asks in HTTP/1.1, to which a TLS port says what is wrong. On
// plaintext HTTP/2 it just hangs up.
func (c *Client) speaksOnlyTLS(ctx context.Context, addr string, cause error) bool {
	var op *net.OpError
	if strings.HasPrefix(c.dialer.URL(addr), "https:") || errors.As(cause, &op) && op.Op == "dial" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, _, err := c.dialer.Upgrade(ctx, addr, "/livez", nil)
	if err == nil {
		_ = conn.Close()
	}
	var refused *transport.RefusedError
	return errors.As(err, &refused) && refused.Status == http.StatusBadRequest &&
		strings.Contains(refused.Body, "HTTPS")
}

// misconfigured reports whether err will last until a setting or a certificate changes.
func misconfigured(err error) bool {
	code := connect.CodeOf(err)
	return errors.Is(err, transport.ErrUntrusted) || errors.Is(err, errNeedsTLS) ||
		code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied
}

// record takes in a node's view, or why there is none.
func (c *Client) record(p *peer, view *api.WatchLeaderResponse, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.view, p.err = view, err; err != nil {
		p.failed = time.Now()
	}
	c.chooseCluster()
	members := c.members()
	for _, member := range members {
		if v := member.view; v.GetLeaderId() != "" && (c.leader == nil || v.GetTerm() > c.leader.GetTerm()) {
			c.announce(v)
		}
	}
	if slices.Contains(members, p) {
		c.learn(view)
	}
	c.changed.Fire()
}

// chooseCluster stays with a cluster while any of its nodes answers. Otherwise it takes the cluster at a given
// address, which then tells a worker that its job is gone. A learned address may have passed to another cluster, so
// it decides nothing.
func (c *Client) chooseCluster() {
	if len(c.members()) > 0 {
		return
	}
	for _, p := range c.peers {
		if id := p.view.GetClusterId(); p.given && id != "" {
			c.cluster = id
			if c.leader != nil {
				c.announce(nil)
			}
			return
		}
	}
}

// members returns the live nodes of the chosen cluster.
func (k *clusterView) members() []*peer {
	var members []*peer
	for _, p := range k.peers {
		if k.cluster != "" && p.view.GetClusterId() == k.cluster {
			members = append(members, p)
		}
	}
	return members
}

func (k *clusterView) announce(leader *api.WatchLeaderResponse) {
	k.leader, k.announced = leader, time.Now()
	close(k.gone)
	k.gone = make(chan struct{})
	for _, p := range k.peers {
		if p.view == nil {
			p.wake.Notify()
		}
	}
}

// learn watches the members that view lists. Only the leader's list is sure to be
// current, so only it drops any.
func (c *Client) learn(view *api.WatchLeaderResponse) {
	if view.GetNodeId() == view.GetLeaderId() && view.GetTerm() == c.leader.GetTerm() {
		c.peers = slices.DeleteFunc(c.peers, func(p *peer) bool {
			drop := !p.given && p.view != view && !slices.Contains(view.GetAddresses(), p.addr)
			if drop {
				p.stop()
			}
			return drop
		})
	}
	for _, addr := range view.GetAddresses() {
		c.addPeer(addr, false)
	}
}
