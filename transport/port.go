// Package transport is the one port of a node or a worker: listening, dialling, mutual TLS with roles, and raw
// streams as HTTP upgrades.
//
// A port speaks HTTP/1.1 and HTTP/2, with or without TLS. A stream that nobody reads never blocks another on the same
// connection, and a peer that vanishes is noticed within seconds. Certificates are read again for each new
// connection.
//
// Start reading at Listen, and then at Dialer.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/inprocess"
	"github.com/coordd/coordd/internal/setting"
)

// Config describes a port.
type Config struct {
	// Listen is HOST:PORT. Port 0 picks a free one.
	Listen string
	// TLSDir holds ca.crt, tls.crt and tls.key. Without it the port is plaintext.
	TLSDir string
	// Insecure allows plaintext on an address other than loopback.
	Insecure bool
	// Worker marks the port of a worker, whose peers need no node certificate even
	// if it holds one itself.
	Worker bool
	// Log may be nil.
	Log hclog.Logger
}

// Port is a bound address. It answers once Serve is called.
type Port struct {
	listener net.Listener
	server   *http.Server
	dialer   *Dialer
	certs    *certStore // nil in plaintext
	upgraded connSet    // net/http forgets a connection once it is hijacked
	cancel   context.CancelFunc
}

// Listen binds the port. It refuses plaintext beyond loopback unless
// cfg.Insecure is set.
func Listen(cfg Config) (*Port, error) {
	if cfg.Log == nil {
		cfg.Log = hclog.NewNullLogger()
	}
	if cfg.TLSDir != "" && cfg.Insecure {
		return nil, setting.Errorf("%s and %s exclude each other: drop one", setting.TLSDir, setting.Insecure)
	}
	certs, err := openCertStore(cfg.TLSDir, cfg.Log)
	if err != nil {
		return nil, err
	}
	listener, err := bind(cfg)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	p := &Port{listener: listener, certs: certs, cancel: cancel}
	p.dialer = newDialer(certs, p.Role() == RoleNode && !cfg.Worker)
	p.server = &http.Server{
		Protocols:         new(http.Protocols),
		HTTP2:             http2Config(),
		ReadHeaderTimeout: handshakeTimeout,
		IdleTimeout:       2 * idleTimeout, // the dialling side closes first, so no request is lost
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          log.New(serverLog{cfg.Log}, "", 0),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, arrivalKey{}, arrival{p, conn})
		},
	}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetHTTP2(certs != nil)
	p.server.Protocols.SetUnencryptedHTTP2(certs == nil)
	if certs != nil {
		p.listener = tls.NewListener(listener,
			&tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: certs.serverConfig})
	} else {
		p.listener = bufferingListener{listener}
	}
	return p, nil
}

// bind resolves the address once, so that the one it checks is the one it binds.
func bind(cfg Config) (net.Listener, error) {
	if cfg.Listen == "" {
		return nil, setting.Errorf("no address to listen on: give %s HOST:PORT", setting.Listen)
	}
	if inprocess.Is(cfg.Listen) {
		return inprocess.Listen(), nil
	}
	addr, err := net.ResolveTCPAddr("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w; give HOST:PORT", cfg.Listen, err)
	}
	if cfg.TLSDir == "" && !cfg.Insecure && !addr.IP.IsLoopback() {
		return nil, setting.Errorf("listen on %s: other machines could connect, and there is no TLS; "+
			"give %s (see `coordd tls --help`), or %s on a network that you trust",
			cfg.Listen, setting.TLSDir, setting.Insecure)
	}
	listener, err := net.ListenTCP("tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; stop the program that holds the port, or choose another", err)
	}
	if err != nil {
		return nil, err
	}
	return listener, nil
}

// Addr returns the bound HOST:PORT.
func (p *Port) Addr() string { return p.listener.Addr().String() }

// Role returns the role in the port's own certificate. In plaintext it is RoleNode.
func (p *Port) Role() Role {
	if p.certs == nil {
		return RoleNode
	}
	return p.certs.current().role
}

// Expiry returns when the port's certificate, or an authority above it, expires.
// In plaintext it is the zero time.
func (p *Port) Expiry() time.Time {
	if p.certs == nil {
		return time.Time{}
	}
	return p.certs.current().expiry
}

// Dialer returns the dialer for the port's peers, which is closed with the port.
// The peers of a node must hold a node certificate. Those of a worker may hold
// any role.
func (p *Port) Dialer() *Dialer { return p.dialer }

// Serve answers requests with h. It blocks until the port is closed, and then
// returns nil. Call it once.
func (p *Port) Serve(h http.Handler) error {
	p.server.Handler = h
	if err := p.server.Serve(p.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve on %s: %w", p.Addr(), err)
	}
	return nil
}

// Close frees the address, cancels running requests and closes every connection,
// accepted, upgraded or dialled. It may be called again.
func (p *Port) Close() error {
	err := p.server.Close()
	_ = p.listener.Close() // for a port that never served
	p.cancel()
	p.upgraded.close()
	p.dialer.Close()
	return err
}

// arrival says where a request came in.
type arrival struct {
	port *Port
	conn net.Conn
}

type arrivalKey struct{}

// serverLog keeps net/http's complaints about clients, such as a TCP probe that
// hangs up in the handshake, out of a healthy node's log.
type serverLog struct{ log hclog.Logger }

func (l serverLog) Write(b []byte) (int, error) {
	line := strings.TrimSpace(string(b))
	if strings.Contains(line, "panic serving") || strings.HasPrefix(line, "http: Accept error") {
		l.log.Error("http server", "error", line)
	} else {
		l.log.Debug("http server", "error", line)
	}
	return len(b), nil
}
