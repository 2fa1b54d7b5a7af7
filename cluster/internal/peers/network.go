package peers

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
)

// MaxMessageSize bounds every message between nodes but Raft's.
const MaxMessageSize = 1 << 20

// Dialer is the part of transport.Dialer that is used here.
type Dialer interface {
	Client() *http.Client
	URL(addr string) string
	Upgrade(ctx context.Context, addr, path string, header http.Header) (net.Conn, http.Header, error)
}

// Config describes a network. Its functions must be quick.
type Config struct {
	Dialer Dialer
	Log    hclog.Logger
	// Timeout is how long a live node may take to answer.
	Timeout time.Duration
	// PingInterval is the time between two pings to the leader.
	PingInterval time.Duration
	// Removed reports whether the log says that an identity was removed.
	Removed func(identity string) bool
	// Describe adds the node's state to a reply.
	Describe func(*api.MemberReply)
	// Retire is called when a member turns this node away for good.
	Retire func(reason string)
	// Changed is called when an address, or the answer of Gone or Silent, may have changed.
	Changed func()
}

// Network is a node's connections to the others.
type Network struct {
	cfg      Config
	record   *Record
	ctx      context.Context
	cancel   context.CancelFunc
	accepted chan net.Conn
	delays   delays // only Ping uses it

	mu          sync.Mutex
	conns       map[*conn]struct{}
	refusing    map[string]bool   // identities whose last dial failed other than by silence
	suspectedBy map[string]string // the members that take this node for a possible copy, with their reasons
	silent      string            // the leader, while it is
	claimedBy   string
	claimedAt   time.Time
}

// NewNetwork returns a network with no connections.
func NewNetwork(cfg Config, record *Record) *Network {
	n := &Network{
		cfg:         cfg,
		record:      record,
		accepted:    make(chan net.Conn),
		conns:       map[*conn]struct{}{},
		refusing:    map[string]bool{},
		suspectedBy: map[string]string{},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Close ends all connections and dials.
func (n *Network) Close() error {
	n.cancel()
	n.closeConns(func(*conn) bool { return true })
	return nil
}

// Gone reports whether a member's process seems to have ended: its address turns
// dials away, and it holds no connection to this node. A firewall that rejects
// only this node's dials leaves the second untrue, and a frozen or silently cut
// off member leaves both untrue: see Silent.
func (n *Network) Gone(identity string) bool {
	n.mu.Lock()
	refusing := n.refusing[identity]
	n.mu.Unlock()
	return refusing && !n.connectedFrom(identity)
}

// connectedFrom reports whether a member holds a connection to this node.
func (n *Network) connectedFrom(identity string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.inbound && c.identity == identity {
			return true
		}
	}
	return false
}

// Watch holds an idle connection to a member until ctx ends, so that the end of
// its process is noticed at once.
func (n *Network) Watch(ctx context.Context, identity string) {
	delays := &backoff.ExponentialBackOff{
		InitialInterval: 5 * time.Millisecond,
		Multiplier:      2,
		MaxInterval:     n.cfg.Timeout / 2,
	}
	for ctx.Err() == nil {
		c, err := n.dial(ctx, identity, false)
		n.setRefusing(identity, err != nil && !IsTimeout(err) && !errors.Is(err, errNoAddress))
		if err == nil {
			opened := time.Now()
			stop := context.AfterFunc(ctx, func() { _ = c.Close() })
			c.idle()
			stop()
			if delays.Reset(); time.Since(opened) > delays.InitialInterval {
				continue
			}
		}
		_ = wait.Sleep(ctx, delays.NextBackOff())
	}
	n.setRefusing(identity, false)
	if n.cfg.Removed(identity) {
		n.record.forget(identity)
	}
}

// IsTimeout reports whether err means silence, rather than a refusal.
func IsTimeout(err error) bool {
	var failure net.Error
	return errors.As(err, &failure) && failure.Timeout()
}

func (n *Network) setRefusing(identity string, refusing bool) {
	n.mu.Lock()
	changed := n.refusing[identity] != refusing
	if refusing {
		n.refusing[identity] = true
	} else {
		delete(n.refusing, identity)
	}
	n.mu.Unlock()
	if changed {
		n.cfg.Changed()
	}
}

// conn is a connection on which both ends have been admitted.
type conn struct {
	net.Conn
	n        *Network
	identity string
	run      uint64
	inbound  bool
	heard    atomic.Bool // see heardFrom
}

func (n *Network) track(raw net.Conn, other *api.MemberCard, inbound bool) *conn {
	c := &conn{Conn: raw, n: n, identity: other.GetIdentity(), run: other.GetRun(), inbound: inbound}
	n.mu.Lock()
	n.conns[c] = struct{}{}
	n.mu.Unlock()
	if known, _ := n.record.lookup(c.identity); n.ctx.Err() != nil || known.GetRun() != c.run {
		_ = c.Close()
	}
	return c
}

// idle returns when the connection ends.
func (c *conn) idle() {
	_, _ = io.Copy(io.Discard, c.Conn)
	_ = c.Close()
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(true)
	}
	return n, err
}

func (c *conn) Close() error {
	c.n.mu.Lock()
	delete(c.n.conns, c)
	c.n.mu.Unlock()
	if c.inbound {
		c.n.cfg.Changed()
	}
	return c.Conn.Close()
}

func (n *Network) closeConns(match func(*conn) bool) {
	var matched []*conn
	n.mu.Lock()
	for c := range n.conns {
		if match(c) {
			matched = append(matched, c)
		}
	}
	n.mu.Unlock()
	for _, c := range matched {
		_ = c.Close()
	}
}
