package chaos

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/coordd/coordd/internal/wait"
)

// network is TCP proxies in front of the addresses that processes advertise. Each process dials from
// an IP address of its own, so a proxy knows both ends of a connection.
type network struct {
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	cuts    []*cut
	links   map[*link]struct{}
}

// link is a connection that the process at from opened to the one at to.
type link struct {
	from, to string
	end      context.CancelFunc
}

// cut stops the links that it matches: in silence, as if packets were dropped, or else with a reset. One with a delay
// only holds each read of theirs back for so long.
type cut struct {
	matches func(from, to string) bool
	silent  bool
	delay   time.Duration
	struck  bool
}

func newNetwork() *network {
	n := &network{links: map[*link]struct{}{}}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.changed = sync.NewCond(&n.mu)
	return n
}

func (n *network) close() {
	n.stop()
	n.tasks.Wait()
}

// front returns a new address that leads to target, where the process with the IP address listens.
func (n *network) front(ip, target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(n.ctx, func() { _ = listener.Close() })
	n.tasks.Go(func() {
		for n.ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				n.tasks.Go(func() { n.relay(conn.(*net.TCPConn), ip, target) })
			}
		}
	})
	return listener.Addr().String(), nil
}

func (n *network) relay(in *net.TCPConn, ip, target string) {
	ctx, end := context.WithCancel(n.ctx)
	defer end()
	l := &link{from: in.RemoteAddr().(*net.TCPAddr).IP.String(), to: ip, end: end}
	n.mu.Lock()
	n.links[l] = struct{}{}
	n.mu.Unlock()
	context.AfterFunc(ctx, func() {
		reset(in)
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.links, l)
		n.changed.Broadcast()
	})
	if !n.pass(ctx, l) {
		return
	}
	conn, err := (&net.Dialer{Timeout: time.Minute}).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	out := conn.(*net.TCPConn)
	context.AfterFunc(ctx, func() { reset(out) })
	var pumps sync.WaitGroup
	pumps.Go(func() { n.pump(ctx, l, in, out) })
	n.pump(ctx, l, out, in)
	pumps.Wait()
}

// pump holds back the end of a connection as it does bytes: nothing crosses a silent cut.
func (n *network) pump(ctx context.Context, l *link, from, to *net.TCPConn) {
	// A plain close delivers what has been written, and ends the other pump.
	defer to.Close()
	buf := make([]byte, 32<<10)
	for {
		size, err := from.Read(buf)
		if !n.pass(ctx, l) || err != nil {
			return
		}
		if _, err := to.Write(buf[:size]); err != nil {
			return
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// pass waits while the link is silently cut or delayed, and reports whether it may go on.
func (n *network) pass(ctx context.Context, l *link) bool {
	n.mu.Lock()
	blocked, delay := n.apply(l)
	for ; blocked && ctx.Err() == nil; blocked, delay = n.apply(l) {
		n.changed.Wait()
	}
	n.mu.Unlock()
	return wait.Sleep(ctx, delay) == nil
}

// apply applies the cuts to a link.
func (n *network) apply(l *link) (blocked bool, delay time.Duration) {
	for _, c := range n.cuts {
		if !c.matches(l.from, l.to) {
			continue
		}
		if c.struck, delay = true, delay+c.delay; c.delay == 0 {
			if blocked = true; !c.silent {
				l.end()
			}
		}
	}
	return blocked, delay
}

// sever puts a cut in place. heal lifts it, and reports whether it met any connection.
func (n *network) sever(c *cut) (heal func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts = append(n.cuts, c)
	for l := range n.links {
		n.apply(l)
	}
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.cuts = slices.DeleteFunc(n.cuts, func(other *cut) bool { return other == c })
		n.changed.Broadcast()
		return c.struck
	}
}
