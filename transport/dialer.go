package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/crashpoint"
	"github.com/coordd/coordd/internal/inprocess"
	"github.com/coordd/coordd/internal/setting"
)

// ErrUntrusted is wrapped by the error of a dial whose other end could not prove
// who it is. Trying again will not help until a certificate or a setting changes.
var ErrUntrusted = errors.New("the other end is not trusted")

// Dialer opens connections to ports. It is safe for concurrent use.
type Dialer struct {
	certs    *certStore // nil in plaintext
	wantNode bool
	client   *http.Client
	conns    connSet
	closed   context.Context
	cancel   context.CancelFunc
}

// NewDialer returns a dialer for nodes: with TLS, it talks only to the holder of
// a node certificate. An empty tlsDir means plaintext. To reach a worker, use
// Port.Dialer.
func NewDialer(tlsDir string) (*Dialer, error) {
	certs, err := openCertStore(tlsDir, hclog.NewNullLogger())
	if err != nil {
		return nil, err
	}
	return newDialer(certs, true), nil
}

func newDialer(certs *certStore, wantNode bool) *Dialer {
	d := &Dialer{certs: certs, wantNode: wantNode}
	d.closed, d.cancel = context.WithCancel(context.Background())
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return d.dial(ctx, addr, "h2") }
	t := &http.Transport{
		Protocols:          new(http.Protocols),
		HTTP2:              http2Config(),
		DialContext:        dial,
		DialTLSContext:     dial,
		IdleConnTimeout:    idleTimeout,
		DisableCompression: true,
	}
	t.Protocols.SetHTTP2(certs != nil)
	t.Protocols.SetUnencryptedHTTP2(certs == nil)
	d.client = &http.Client{
		Transport:     duplexTransport{t},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return d
}

// Client returns an HTTP/2 client whose requests are full duplex. It follows no
// redirect and uses no proxy. Build its URLs with URL.
func (d *Dialer) Client() *http.Client { return d.client }

// URL returns the base URL of the port at addr, with no trailing slash.
func (d *Dialer) URL(addr string) string {
	if d.certs == nil {
		return "http://" + addr
	}
	return "https://" + addr
}

// Close ends every dial and connection of the dialer, in use or not.
func (d *Dialer) Close() {
	d.cancel()
	d.conns.close()
	d.client.CloseIdleConnections()
}

func (d *Dialer) dial(ctx context.Context, addr, protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(d.closed, cancel)()

	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	conn, err := dialPlain(ctx, addr)
	if err != nil {
		return nil, err
	}
	if conn, err = d.conns.add(conn); err != nil {
		return nil, err
	}
	if protocol == "h2" {
		conn = &batchingConn{Conn: conn}
	}
	if d.certs == nil {
		return conn, nil
	}
	secure := tls.Client(conn, d.certs.clientConfig(host, protocol, d.wantNode))
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		if errors.As(err, new(tls.RecordHeaderError)) {
			err = setting.Errorf("%w: it does not speak TLS; give %s to both ends or to neither",
				ErrUntrusted, setting.TLSDir)
		}
		return nil, fmt.Errorf("connect to %s: %w", addr, err)
	}
	return secure, nil
}

// dialPlain opens the connection that TLS, if any, then runs on.
func dialPlain(ctx context.Context, addr string) (net.Conn, error) {
	if inprocess.Is(addr) {
		return inprocess.Dial(ctx, addr)
	}
	return (&net.Dialer{Timeout: dialTimeout, LocalAddr: crashpoint.Source()}).DialContext(ctx, "tcp", addr)
}
