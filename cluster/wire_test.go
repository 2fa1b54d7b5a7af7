package cluster

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/transport"
)

// wire carries the nodes' connections over loopback, and can cut them. Nodes
// advertise host names that only the wire resolves, so a dead node's port, which
// another program may have taken since, is never dialled.
type wire struct {
	mu    sync.Mutex
	ports map[string]string // by advertised address
	cuts  map[path]cut
	conns map[path][]net.Conn

	pinged sync.Map // a *pingCount for each path
	hold   atomic.Pointer[hold]
}

// path is the connections that one address dials to another.
type path struct{ from, to string }

type cut int

const (
	whole cut = iota
	dropped
	rejected
	// raftDropped loses what Raft sends, and lets the requests of Relay.Confirm through.
	raftDropped
)

func (w *wire) plug(address, port string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ports[address] = port
}

func (w *wire) cut(from, to *testNode, how cut) {
	p := path{from.cfg.Advertise, to.cfg.Advertise}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cuts[p] = how
	if how == whole || how == rejected {
		for _, c := range w.conns[p] {
			_ = c.Close()
		}
		delete(w.conns, p)
	}
}

// sever cuts a node off from the others, in both directions.
func (w *wire) sever(n *testNode, how cut, others ...*testNode) {
	for _, other := range others {
		w.cut(n, other, how)
		w.cut(other, n, how)
	}
}

func (w *wire) state(p path) (cut, string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cuts[p], w.ports[p.to]
}

func (w *wire) resolve(ctx context.Context, p path) (string, error) {
	how, port := w.state(p)
	for ; how == dropped; how, port = w.state(p) {
		if wait.Sleep(ctx, 10*time.Millisecond) != nil {
			return "", ctx.Err()
		}
	}
	if how == rejected || port == "" {
		return "", syscall.ECONNREFUSED
	}
	return port, nil
}

// wireEnd is one node's dialer.
type wireEnd struct {
	wire *wire
	from string
	real *transport.Dialer
}

func (e wireEnd) URL(addr string) string { return e.real.URL(addr) }
func (e wireEnd) Client() *http.Client   { return &http.Client{Transport: e} }

func (e wireEnd) RoundTrip(req *http.Request) (*http.Response, error) {
	port, err := e.wire.resolve(req.Context(), path{e.from, req.URL.Host})
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.URL.Host, req.Host = port, port
	return e.real.Client().Transport.RoundTrip(req)
}

func (e wireEnd) Upgrade(ctx context.Context, addr, route string, header http.Header) (net.Conn, http.Header, error) {
	p := path{e.from, addr}
	port, err := e.wire.resolve(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	conn, header, err := e.real.Upgrade(ctx, port, route, header)
	if err != nil {
		return nil, nil, err
	}
	e.wire.mu.Lock()
	defer e.wire.mu.Unlock()
	if e.wire.cuts[p] == rejected {
		_ = conn.Close()
	}
	e.wire.conns[p] = append(e.wire.conns[p], conn)
	return &lossy{Conn: conn, wire: e.wire, path: p}, header, nil
}

type lossy struct {
	net.Conn
	wire *wire
	path path

	// What the last write was decides what a read brings.
	pinging bool
	hold    *hold
}

func (c *lossy) Write(p []byte) (int, error) {
	if c.pinging = len(p) == 1 && p[0] == 0; c.pinging {
		c.wire.pings(c.path).sent.Add(1)
	}
	if h := c.wire.hold.Load(); h != nil && h.path == c.path && bytes.Contains(p, noLeaderField) {
		c.hold = h
	}
	if how, _ := c.wire.state(c.path); how == dropped ||
		how == raftDropped && bytes.Contains(p, leaderField) && !bytes.Contains(p, noLeaderField) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *lossy) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.pinging {
		c.wire.pings(c.path).answered.Add(int64(n))
	}
	if h := c.hold; h != nil {
		h.catch()
		<-h.released
	}
	return n, err
}

// An append names its leader in a field that Raft fills in, and Relay.Confirm leaves empty. These are in msgpack.
var leaderField, noLeaderField = []byte("Leader"), []byte("Leader\xc0")

// hold keeps answers on the wire.
type hold struct {
	path     path
	catch    func()
	released <-chan struct{}
}

// holdConfirmation delays a follower's answers to Relay.Confirm. caught is closed once the follower has sent one.
func (w *wire) holdConfirmation(leader, follower *testNode) (caught <-chan struct{}, release func()) {
	arrived, catch := context.WithCancel(context.Background())
	released, release := context.WithCancel(context.Background())
	w.hold.Store(&hold{path{leader.cfg.Advertise, follower.cfg.Advertise}, catch, released.Done()})
	return arrived.Done(), release
}

type pingCount struct{ sent, answered atomic.Int64 }

func (w *wire) pings(p path) *pingCount {
	count, _ := w.pinged.LoadOrStore(p, new(pingCount))
	return count.(*pingCount)
}

// connected reports whether one node has ever opened a link to another.
func (w *wire) connected(from, to *testNode) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.conns[path{from.cfg.Advertise, to.cfg.Advertise}]) > 0
}
