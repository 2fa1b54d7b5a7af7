// Package client reaches a cluster through any of its nodes.
//
// It keeps a WatchLeader stream to every node that it was given or has learnt of. Calls go only to nodes that have
// answered on theirs, so a dead or frozen node costs no time, and a takeover is known as soon as any node knows of
// it. Whatever goes wrong with a connection is reported as connect.CodeUnavailable.
//
// Start reading at watch.go, which keeps the view of the cluster. call.go routes and repeats calls by that view, and
// leader.go gives workers a way to the leader.
package client

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/transport"
)

// DefaultAddr is where a node listens, and a client looks, unless told otherwise.
const DefaultAddr = "127.0.0.1:7400"

// Config says where the cluster is.
type Config struct {
	// Addrs are any nodes, each entry HOST:PORT[,...]. None means DefaultAddr.
	Addrs []string
	// TLSDir is empty for plaintext.
	TLSDir string
	// Log is told why Leader is waiting, when that takes long. It may be nil.
	Log hclog.Logger
}

// Client is safe for concurrent use.
type Client struct {
	given  []string
	log    hclog.Logger
	dialer *transport.Dialer
	http   *http.Client

	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	watchers sync.WaitGroup

	mu sync.Mutex
	clusterView

	// Guarded by shared.
	key   string
	users int
}

// New connects to nothing until the client is used.
func New(cfg Config) (*Client, error) {
	given, err := ParseAddrs(cfg.Addrs...)
	if err != nil {
		return nil, err
	}
	if len(given) == 0 {
		given = []string{DefaultAddr}
	}
	dialer, err := transport.NewDialer(cfg.TLSDir)
	if err != nil {
		return nil, err
	}
	if cfg.Log == nil {
		cfg.Log = hclog.NewNullLogger()
	}
	c := &Client{given: given, log: cfg.Log, dialer: dialer, http: HTTP(dialer), users: 1}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.gone = make(chan struct{})
	return c, nil
}

var shared = struct {
	sync.Mutex
	clients map[string]*Client
}{clients: map[string]*Client{}}

// Shared is New, except that callers with the same Addrs and TLSDir get the same
// client, and so the same connections. Each of them calls Close once.
func Shared(cfg Config) (*Client, error) {
	shared.Lock()
	defer shared.Unlock()
	key := fmt.Sprintf("%q %q", cfg.Addrs, cfg.TLSDir)
	if c := shared.clients[key]; c != nil {
		c.users++
		return c, nil
	}
	c, err := New(cfg)
	if err != nil {
		return nil, err
	}
	c.key, shared.clients[key] = key, c
	return c, nil
}

// Close ends the client's calls and connections.
func (c *Client) Close() {
	shared.Lock()
	c.users--
	last := c.users == 0
	if last {
		delete(shared.clients, c.key)
	}
	shared.Unlock()
	if !last {
		return
	}
	c.mu.Lock() // so that no watcher starts after the wait below
	c.cancel()
	c.mu.Unlock()
	c.dialer.Close()
	c.watchers.Wait()
}

// Cluster returns a client whose unary calls are repeated while they are
// Unavailable, until their context ends. Init goes to the first given address,
// unless another belongs to a cluster already: it never makes two clusters.
func (c *Client) Cluster() apiconnect.ClusterServiceClient {
	return apiconnect.NewClusterServiceClient(router{c}, routedURL, Options(), connect.WithInterceptors(c.retries()))
}

// Jobs returns a client whose unary calls are repeated while they are
// Unavailable, until their context ends. A stream is not: it ends as Unavailable
// when the leader changes. Client.WatchCheckpoints carries on from there.
func (c *Client) Jobs() apiconnect.JobServiceClient {
	return apiconnect.NewJobServiceClient(router{c}, routedURL, Options(), connect.WithInterceptors(c.retries()))
}

// Elections returns a client whose unary calls are repeated as those of Jobs are.
func (c *Client) Elections() apiconnect.ElectionServiceClient {
	return apiconnect.NewElectionServiceClient(router{c}, routedURL, Options(), connect.WithInterceptors(c.retries()))
}

// Options are those that every Connect client of a node needs.
func Options() connect.ClientOption {
	return connect.WithClientOptions(connect.WithReadMaxBytes(api.MaxMessageSize),
		connect.WithSendMaxBytes(api.MaxMessageSize))
}

// ParseAddrs returns the distinct HOST:PORT in lists, each of which is separated
// by commas. An address may start with http:// or https://, which decides nothing.
func ParseAddrs(lists ...string) ([]string, error) {
	var addrs []string
	for entry := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		addr := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(entry, "http://"), "https://"), "/")
		host, port, err := net.SplitHostPort(addr)
		number, _ := strconv.ParseUint(port, 10, 32)
		if err == nil {
			_, err = url.Parse("http://" + addr)
		}
		if err != nil || number == 0 || number > 65535 || host == "" || strings.ContainsAny(host, "/@?#% \t") {
			return nil, fmt.Errorf("invalid address %q: give HOST:PORT, such as %s", entry, DefaultAddr)
		}
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}
