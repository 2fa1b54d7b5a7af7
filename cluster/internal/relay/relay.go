// Package relay is Raft's transport, and corrects hashicorp/raft from outside. It keeps heartbeats off Raft's
// unsynchronised path, replaces the long replication back-off, and lets a follower's log continue from a snapshot. It
// also records how far each node has come.
//
// docs/raft.md lists each correction. inbound.go has those of a follower, and outbound.go those of a leader.
// confirm.go lets a leader find out that it still leads, and lease.go keeps it from stepping down too soon.
package relay

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/coordd/coordd/internal/wait"
)

const (
	// poolSize keeps a connection each for appends, heartbeats and Confirm.
	poolSize = 3
	// snapshotBytesPerTimeout scales the time that a snapshot may take to send.
	snapshotBytesPerTimeout = 4 << 20
)

// Config describes a relay.
type Config struct {
	Stream raft.StreamLayer
	Log    hclog.Logger
	// ElectionTimeout scales every wait.
	ElectionTimeout time.Duration
	// Fault says why the node must stay silent, or returns nil.
	Fault func() error
	// SnapshotIndex returns the index of the snapshot on disk.
	SnapshotIndex func() uint64
	// Applied returns the index that the state machine has reached.
	Applied func() uint64
}

// Relay implements raft.Transport and raft.WithPreVote.
type Relay struct {
	*raft.NetworkTransport

	// Progress fires whenever a follower answers an append.
	Progress wait.Signal

	cfg        Config
	ctx        context.Context
	raft       *raft.Raft
	attached   chan struct{}
	consumer   chan raft.RPC
	heartbeats chan raft.RPC
	campaigns  chan uint64

	confirmations confirmations
	lease         lease

	mu           sync.Mutex
	followers    map[raft.ServerID]follower
	catchUp      catchUp
	leaderCommit uint64
}

// New returns a relay that works until ctx ends. It holds all traffic until Run.
func New(ctx context.Context, cfg Config) *Relay {
	r := &Relay{
		cfg:        cfg,
		ctx:        ctx,
		attached:   make(chan struct{}),
		consumer:   make(chan raft.RPC),
		heartbeats: make(chan raft.RPC, 1),
		campaigns:  make(chan uint64, 1),
		followers:  map[raft.ServerID]follower{},

		confirmations: confirmations{witnesses: map[raft.ServerID]*witness{}},
		lease:         lease{timeout: cfg.ElectionTimeout, contacts: map[raft.ServerID]*contact{}},
	}
	r.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:  cfg.Stream,
		Logger:  cfg.Log,
		MaxPool: poolSize,
		// No pipeline: one append carries all that is waiting, and each passes through AppendEntries.
		MaxRPCsInFlight:         1,
		Timeout:                 max(10*cfg.ElectionTimeout, 5*time.Second),
		MsgpackUseNewTimeFormat: true,
	})
	r.TimeoutScale = snapshotBytesPerTimeout
	return r
}

// Run passes requests to node until the relay's context ends.
func (r *Relay) Run(node *raft.Raft) {
	r.raft = node
	close(r.attached)
	r.NetworkTransport.SetHeartbeatHandler(r.heartbeat)
	for {
		select {
		case rpc := <-r.NetworkTransport.Consumer():
			r.receive(rpc)
		case rpc := <-r.heartbeats:
			r.deliver(rpc)
		case term := <-r.campaigns:
			if node.CurrentTerm() == term && node.State() == raft.Follower {
				r.deliver(unanswered(&raft.TimeoutNowRequest{RPCHeader: r.header()}))
			}
		case <-r.ctx.Done():
			return
		}
	}
}

// Campaign makes this node stand for election at once, if it is still a follower
// in term. It skips the pre-vote, so it would depose a healthy leader.
func (r *Relay) Campaign(term uint64) {
	select {
	case r.campaigns <- term:
	default:
	}
}

// HandOver tells a follower to stand for election at once.
func (r *Relay) HandOver(to raft.ServerID) error {
	return r.send(func() error {
		return r.TimeoutNow(to, raft.ServerAddress(to), &raft.TimeoutNowRequest{RPCHeader: r.header()},
			new(raft.TimeoutNowResponse))
	})
}

func (r *Relay) header() raft.RPCHeader {
	self := []byte(r.LocalAddr())
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: self, Addr: self}
}

func unanswered(command any) raft.RPC {
	return raft.RPC{Command: command, RespChan: make(chan raft.RPCResponse, 1)}
}
