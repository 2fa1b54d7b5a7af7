package peers

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/transport"
)

// LinkPath is where a connection is upgraded, to carry Raft or pings, or to stay idle.
const LinkPath = "/" + apiconnect.MemberServiceName + "/Link"

// dial opens a connection to a member, and exchanges greetings on it.
func (n *Network) dial(ctx context.Context, identity string, forRaft bool) (*conn, error) {
	address := n.record.Address(identity)
	if address == "" {
		return nil, errNoAddress
	}
	// A short limit, and a new dial, find a healed network sooner than TCP's own retries.
	ctx, cancel := context.WithTimeout(ctx, max(4*n.cfg.Timeout, 2*time.Second))
	defer cancel()
	raw, _, err := n.cfg.Dialer.Upgrade(ctx, address, LinkPath, nil)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	greeting, reply := n.greeting(identity), new(api.MemberReply)
	greeting.Raft = forRaft
	if _, err = protodelim.MarshalTo(raw, greeting); err == nil {
		err = receive(raw, reply)
	}
	if err == nil {
		err = n.check(ctx, address, identity, reply)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return n.track(raw, reply.GetFrom(), false), nil
}

// ServeHTTP answers a request for LinkPath.
func (n *Network) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if n.ctx.Err() != nil {
		http.Error(w, "the node has stopped", http.StatusServiceUnavailable)
		return
	}
	raw, err := transport.Accept(w, r, nil)
	if err != nil {
		return
	}
	greeting := new(api.MemberGreeting)
	if !n.admit(raw, greeting) {
		_ = raw.Close()
		return
	}
	c := n.track(raw, greeting.GetFrom(), true)
	if !greeting.GetRaft() {
		c.answerPings()
		return
	}
	select {
	case n.accepted <- deadlineConn{c}:
	case <-n.ctx.Done():
	}
}

func (n *Network) admit(raw net.Conn, greeting *api.MemberGreeting) bool {
	_ = raw.SetDeadline(time.Now().Add(n.silenceTimeout()))
	if receive(raw, greeting) != nil || greeting.GetFrom() == nil {
		return false
	}
	reply := n.Answer(n.ctx, greeting)
	_, err := protodelim.MarshalTo(raw, reply)
	return err == nil && reply.GetRefusal() == "" && raw.SetDeadline(time.Time{}) == nil
}

func (n *Network) silenceTimeout() time.Duration { return max(10*n.cfg.Timeout, 5*time.Second) }

// receive reads one message, and not a byte more.
func receive(r io.Reader, m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: MaxMessageSize}.UnmarshalFrom(unbuffered{r}, m)
}

type unbuffered struct{ io.Reader }

func (u unbuffered) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(u.Reader, b[:])
	return b[0], err
}

// deadlineConn ends a connection that falls silent. Raft reads a snapshot on its main goroutine with no deadline.
// Without this, a leader that froze while sending one would keep this node from ever voting for another.
type deadlineConn struct{ *conn }

func (c deadlineConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.n.silenceTimeout()))
	n, err := c.conn.Read(p)
	if IsTimeout(err) {
		err = io.EOF
	}
	return n, err
}

// Dial implements raft.StreamLayer. To Raft, a member's address is its identity.
func (n *Network) Dial(identity raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	c, err := n.dial(n.ctx, string(identity), true)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Accept implements raft.StreamLayer.
func (n *Network) Accept() (net.Conn, error) {
	select {
	case c := <-n.accepted:
		return c, nil
	case <-n.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Addr implements raft.StreamLayer.
func (n *Network) Addr() net.Addr { return identityAddr(n.record.Self().GetIdentity()) }

type identityAddr string

func (identityAddr) Network() string  { return "coordd" }
func (a identityAddr) String() string { return string(a) }
