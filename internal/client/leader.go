package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/internal/setting"
)

const (
	// directGrace is how long the leader's own address may stay silent before
	// another node is asked to forward.
	directGrace = 250 * time.Millisecond

	// recheckInterval paces the choices that depend on time having passed.
	recheckInterval = 50 * time.Millisecond

	warnAfter, warnEvery = 3 * time.Second, 30 * time.Second
)

// Leader is a way to the leader of one term.
type Leader struct {
	// HTTP and URL are for a Connect client, along with Options. The URL is the
	// leader's, or that of a node that forwards if the leader is out of reach.
	HTTP *http.Client
	URL  string

	ID        string
	ClusterID string
	Term      uint64

	// Gone is closed as soon as any node announces a newer leader. A caller whose
	// call failed should back off only until then.
	Gone <-chan struct{}

	// Doubt tells the client that a stream on this way has fallen silent. A connection that was cut looks open for
	// much longer, and the client would offer it again until then.
	Doubt func()
}

// Leader waits until there is a leader, also through an outage of every node and
// for a cluster that is not initialised yet. It fails when ctx ends, with
// Unavailable, and when the TLS settings have never fitted any given node, with
// Unauthenticated.
func (c *Client) Leader(ctx context.Context) (*Leader, error) {
	var leader *Leader
	began := time.Now()
	err := c.await(ctx, func() bool {
		p := c.direct()
		if p == nil {
			p = c.indirect()
		}
		if p == nil {
			if time.Since(began) > warnAfter && time.Since(c.lastWarned) > warnEvery {
				c.lastWarned = time.Now()
				c.log.Warn("waiting for the cluster", "problem", c.problem().Error())
			}
			return false
		}
		leader = &Leader{
			HTTP: c.http, URL: c.dialer.URL(p.addr),
			ID: c.leader.GetLeaderId(), ClusterID: c.cluster, Term: c.leader.GetTerm(), Gone: c.gone,
			Doubt: func() { c.markSilent(p) },
		}
		return true
	})
	return leader, err
}

// direct returns the leader itself, if it is live and has not stepped down.
func (k *clusterView) direct() *peer {
	for _, p := range k.members() {
		if v := p.view; k.leader != nil && v.GetNodeId() == k.leader.GetLeaderId() &&
			(v.GetTerm() < k.leader.GetTerm() || v.GetLeaderId() == v.GetNodeId()) {
			return p
		}
	}
	return nil
}

// indirect returns a node that follows the leader, once the leader's own address
// has had its chance.
func (k *clusterView) indirect() *peer {
	tried := slices.ContainsFunc(k.peers, func(p *peer) bool {
		return p.addr == k.leader.GetLeaderAddress() && p.failed.After(k.announced)
	})
	if k.leader == nil || !tried && time.Since(k.announced) < directGrace {
		return nil
	}
	for _, p := range k.members() {
		if p.view.GetTerm() == k.leader.GetTerm() && p.view.GetLeaderId() == k.leader.GetLeaderId() {
			return p
		}
	}
	return nil
}

// await calls found, with c.mu held, until it returns true.
func (c *Client) await(ctx context.Context, found func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers == nil {
		for _, addr := range c.given {
			c.addPeer(addr, true)
		}
	}
	for {
		switch {
		case c.ctx.Err() != nil:
			return connect.NewError(connect.CodeCanceled, errors.New("the client is closed"))
		case found():
			return nil
		case c.cluster == "" && !slices.ContainsFunc(c.peers, func(p *peer) bool { return !misconfigured(p.err) }):
			return connect.NewError(connect.CodeUnauthenticated, fmt.Errorf("cannot connect to %w", c.failures()))
		case ctx.Err() != nil:
			return gaveUp(ctx, c.problem())
		}
		changed := c.changed.Next()
		c.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(recheckInterval):
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
}

// problem says why there is no leader to talk to, and what to do.
func (k *clusterView) problem() error {
	const advice = "a majority of its nodes must be running: see `coordd cluster status`"
	members, down := k.members(), k.failures()
	waiting := k.first(func(p *peer) bool { return p.view != nil && p.view.GetClusterId() == "" })
	switch {
	case len(members) > 0 && down == nil:
		return fmt.Errorf("the cluster at %s has no leader; %s", members[0].addr, advice)
	case len(members) > 0:
		return fmt.Errorf("the cluster at %s has no leader, and there is no answer from %w; %s",
			members[0].addr, down, advice)
	case waiting != nil && k.cluster == "":
		return fmt.Errorf("the node at %s belongs to no cluster yet; "+
			"run `coordd cluster init --storage URL`, or join it to one", waiting.addr)
	case down == nil:
		down = errors.New("any address")
	}
	return setting.Errorf("cannot reach coordd at %w; check that `coordd serve` runs there, or set %s or COORDD_ADDR",
		down, setting.Addrs)
}

// failures lists the addresses that are not live, each with the cause. It is nil if there are none.
func (k *clusterView) failures() (list error) {
	for _, p := range k.peers {
		if p.view != nil {
			continue
		}
		if failure := p.failure(); list == nil {
			list = failure
		} else {
			list = fmt.Errorf("%w, %w", list, failure)
		}
	}
	return list
}

// failure is the address and, in brackets, why it is not live.
func (p *peer) failure() error {
	if p.err == nil {
		return fmt.Errorf("%s (no answer)", p.addr)
	}
	text := strings.TrimPrefix(Message(p.err), "connect to "+p.addr+": ")
	if op, ok := errors.AsType[*net.OpError](p.err); ok {
		text = strings.TrimPrefix(op.Err.Error(), "connect: ")
	}
	return &describedError{fmt.Sprintf("%s (%s)", p.addr, text), []error{Cause(p.err)}}
}

// gaveUp is the error of a call that was still Unavailable when ctx ended.
func gaveUp(ctx context.Context, problem error) error {
	return connect.NewError(connect.CodeUnavailable, &describedError{problem.Error(), []error{ctx.Err(), problem}})
}

// describedError has a text of its own, and wraps its causes.
type describedError struct {
	text   string
	causes []error
}

func (e *describedError) Error() string   { return e.text }
func (e *describedError) Unwrap() []error { return e.causes }
