// Package server runs a coordd node inside a Go program. It is what `coordd serve` runs, and the way to build a node
// with operator coordinators of your own.
//
// It only wires the parts together: the port, the Raft node, the state machine and the leader's service. It changes
// no global state, so a process may hold several. Start reading at Start; open has the wiring.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/node/dashboard"
	"github.com/coordd/coordd/internal/node/leader"
	"github.com/coordd/coordd/internal/node/metrics"
	"github.com/coordd/coordd/internal/node/rpc"
	"github.com/coordd/coordd/internal/setting"
	"github.com/coordd/coordd/internal/version"
	"github.com/coordd/coordd/transport"
)

// handOverTimeout is how long Close tries to find the next leader.
const handOverTimeout = 5 * time.Second

// Server is a running node.
type Server struct {
	addr    string
	port    *transport.Port
	node    *cluster.Node
	leaders *leaders
	scratch string // a data directory to remove

	stopping context.Context
	stop     context.CancelFunc
	serving  sync.WaitGroup
	done     chan struct{}
	err      error // set before done is closed
}

// Start opens the port and the data directory, and returns once the node answers.
// With cfg.Dev it also leads by then.
func Start(cfg Config) (*Server, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	s := &Server{done: make(chan struct{})}
	s.stopping, s.stop = context.WithCancel(context.Background())
	handler, err := s.open(&cfg)
	if err != nil {
		s.stop()
		return nil, errors.Join(err, s.release())
	}
	var serveErr error
	s.serving.Go(func() {
		serveErr = s.port.Serve(handler)
		s.stop()
	})
	go func() {
		defer close(s.done)
		select {
		case <-s.stopping.Done():
		case <-s.node.Done():
		}
		err := s.release()
		s.err = cmp.Or(s.node.Err(), serveErr, err)
	}()

	if cfg.Dev {
		if err := s.initDev(cfg.Data); err != nil {
			return nil, cmp.Or(s.Close(), err)
		}
	}
	s.logStart(cfg)
	return s, nil
}

func (s *Server) open(cfg *Config) (_ http.Handler, err error) {
	s.port, err = transport.Listen(
		transport.Config{Listen: cfg.Listen, TLSDir: cfg.TLSDir, Insecure: cfg.Insecure, Log: cfg.Log})
	if err != nil {
		return nil, err
	}
	if role := s.port.Role(); role != transport.RoleNode {
		return nil, fmt.Errorf("the certificate in %s has the role %s: make one with `coordd tls issue --role node`",
			cfg.TLSDir, role)
	}
	// A host name stays one: it is what the certificate says, and it may move.
	_, bound, _ := net.SplitHostPort(s.port.Addr())
	s.addr = cmp.Or(cfg.Advertise, net.JoinHostPort(hostOf(cfg.Listen), bound))
	if cfg.Data == "" {
		if s.scratch, err = os.MkdirTemp("", "coordd-dev-"); err != nil {
			return nil, setting.Errorf("make a data directory: %w; give %s", err, setting.Data)
		}
		cfg.Data = s.scratch
	}

	state, counts := fsm.New(), metrics.New()
	observer := leader.Observer{
		Completed: counts.Completed,
		Aborted:   counts.Aborted,
		Restored:  counts.Restored,
		Deleted:   counts.Deleted,
	}
	jobs := leader.New(leader.Config{State: state, Coordinators: cfg.Coordinators, Log: cfg.Log, Observer: observer})
	elections := leader.Elections{Service: jobs, Relayed: rpc.Forwarded}
	s.node, err = cluster.Open(cluster.Config{
		ID: cfg.ID, Dir: cfg.Data, Advertise: s.addr, Join: cfg.Join, MovedFrom: cfg.MovedFrom,
		Port: s.port, Machine: state, Log: cfg.Log, Version: version.String(), ElectionTimeout: cfg.ElectionTimeout,
		Lead: jobs.Lead, OnCommit: counts.Committed,
		BeforeInit: markNewStorage,
		BeforeUpgrade: func(ctx context.Context, _ uint32) error {
			// From format 2 on, nobody writes to a storage that lacks the cluster's mark.
			if before := s.node.Stats(); before.Format < format.V2 {
				return markUsedStorage(ctx, state, before.ClusterID, before.Storage)
			}
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	counts.ShowFlink(func() bool { return s.node.Stats().IsLeader }, elections.ListElections)
	s.leaders = &leaders{node: s.node, gone: map[string]chan struct{}{}}
	return rpc.New(rpc.Config{
		Cluster:   s.clusterService(),
		Peers:     s.node.PeerHandler(),
		Jobs:      jobs,
		Workers:   jobs,
		Elections: elections,
		Leader:    s.leaders.current,
		Ready:     s.node.Ready,
		Dialer:    s.port.Dialer(),
		Metrics: counts.Handler(
			metrics.Sources{Stats: s.node.Stats, Ready: s.node.Ready, Expiry: s.port.Expiry, Jobs: jobs.ListJobs}),
		Dashboard: dashboard.Handler(),
		Names:     []string{hostOf(s.addr), hostOf(cfg.Listen)},
		OnRefusal: func(reason rpc.Refusal) { counts.Refused(string(reason)) },
	}), nil
}

func (s *Server) logStart(cfg Config) {
	cfg.Log.Info("serving",
		"id", cfg.ID, "address", s.addr, "data", cfg.Data, "tls", cfg.TLSDir != "", "version", version.String())
	switch {
	case s.scratch != "":
		cfg.Log.Info("jobs and checkpoints are lost when this node stops; give it a data directory to keep them")
	case s.node.Stats().ClusterID == "" && len(cfg.Join) == 0:
		cfg.Log.Info(fmt.Sprintf("waiting for a cluster: run `coordd cluster init --addr %[1]s --storage URL`, "+
			"or `coordd cluster join %[1]s` on a member", s.addr))
	}
	if cfg.Insecure {
		cfg.Log.Warn("running in insecure mode: whoever can reach the port can do anything")
	}
}

// release undoes as much of open as was done. The port outlives the node, which
// hands over through it.
func (s *Server) release() error {
	var errs []error
	if s.node != nil {
		ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
		defer cancel()
		errs = append(errs, s.node.Close(ctx))
		s.leaders.close()
	}
	if s.port != nil {
		errs = append(errs, s.port.Close())
	}
	s.serving.Wait()
	if s.scratch != "" {
		errs = append(errs, os.RemoveAll(s.scratch))
	}
	return errors.Join(errs...)
}

// Addr returns the HOST:PORT that the node advertises.
func (s *Server) Addr() string { return s.addr }

// Done is closed when the node has stopped and has freed its port and its data
// directory: after Close, or because it cannot go on.
func (s *Server) Done() <-chan struct{} { return s.done }

// Wait blocks until Done is closed, and returns why the node could not go on, or nil.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}

// Close hands leadership over, stops the node, and returns what Wait does. It may
// be called again.
func (s *Server) Close() error {
	s.stop()
	return s.Wait()
}
