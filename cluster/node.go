package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sync/semaphore"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster/internal/peers"
	"github.com/coordd/coordd/cluster/internal/relay"
	"github.com/coordd/coordd/cluster/internal/store"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/wait"
)

var errClosed = errors.New("the node has shut down")

// Node is one node of a cluster, or one that waits to found or join a cluster.
type Node struct {
	cfg     Config
	self    string // the identity
	store   *store.Store
	record  *peers.Record
	network *peers.Network
	replica *replica

	ctx      context.Context
	stop     context.CancelCauseFunc
	tasks    sync.WaitGroup
	released chan struct{} // closed when all has ended and the directory is free
	closeErr error
	orderly  atomic.Bool // Close was given time to shut down in good order

	// changed fires when the leader, the term, the members, an address, a link or
	// the state of the disk may have changed.
	changed wait.Signal
	// bindLock is held while the node is tied to a cluster and Raft is started.
	bindLock sync.Mutex
	// changeLock allows one change of members or leader at a time.
	changeLock *semaphore.Weighted

	engine        atomic.Pointer[engine] // nil until the node has a cluster
	term          atomic.Pointer[Term]   // the latest, which may have ended
	serial        atomic.Uint64
	leaderChanges atomic.Uint64
	joinProblem   atomic.Pointer[string]
}

// engine is the running Raft.
type engine struct {
	raft  *raft.Raft
	relay *relay.Relay
}

// Open starts a node on its data directory. Serve its PeerHandler next.
func Open(cfg Config) (*Node, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, released: make(chan struct{}), changeLock: semaphore.NewWeighted(1)}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.replica = &replica{machine: cfg.Machine, applied: n.onApplied, changed: n.changed.Fire, fatal: n.stop}

	var stored *api.MemberRecord
	var err error
	n.store, stored, err = store.Open(store.Options{
		Dir:         cfg.Dir,
		Log:         n.raftLog(),
		StallAfter:  max(20*cfg.ElectionTimeout, 10*time.Second),
		Fatal:       n.stop,
		Changed:     n.changed.Fire,
		BeforeWrite: cfg.beforeWrite,
	})
	if err != nil {
		return nil, err
	}
	if err := n.resume(stored); err != nil {
		n.stop(err)
		_ = n.store.Close()
		return nil, err
	}
	if len(cfg.Join) > 0 {
		n.tasks.Go(n.useJoinAddresses)
	}
	go n.release()
	return n, nil
}

func (n *Node) resume(stored *api.MemberRecord) (err error) {
	n.record, err = peers.OpenRecord(stored, peers.Start{
		Name:      n.cfg.ID,
		Address:   n.cfg.Advertise,
		MovedFrom: n.cfg.MovedFrom,
		LastIndex: n.store.LastIndex(),
		LockID:    n.store.LockID(),
	}, n.store.SaveRecord)
	if err != nil {
		return fmt.Errorf("open data directory %s: %w", n.cfg.Dir, err)
	}
	n.self = n.record.Self().GetIdentity()
	n.network = peers.NewNetwork(peers.Config{
		Dialer:       n.cfg.dialer,
		Log:          n.cfg.Log,
		Timeout:      n.cfg.ElectionTimeout,
		PingInterval: n.cfg.pingInterval,
		Removed:      n.replica.removed,
		Describe:     n.describe,
		Retire:       n.retire,
		Changed:      n.changed.Fire,
	}, n.record)
	if n.record.Charter() == nil {
		return nil
	}
	if err := checkFormat(n.record.Charter().GetFormatVersion()); err != nil {
		return fmt.Errorf("open data directory %s: %w", n.cfg.Dir, err)
	}
	if err := n.store.Restore(n.replica.restore); err != nil {
		return err
	}
	return n.start()
}

// start runs Raft and the loops around it.
func (n *Node) start() error {
	e := &engine{relay: relay.New(n.ctx, relay.Config{
		Stream:          n.network,
		Log:             n.raftLog(),
		ElectionTimeout: n.cfg.ElectionTimeout,
		Fault:           n.store.Fault,
		SnapshotIndex:   func() uint64 { index, _ := n.store.Snapshot(); return index },
		Applied:         n.replica.index.Load,
	})}
	var err error
	e.raft, err = raft.NewRaft(n.raftConfig(), n.replica, n.store.Logs, n.store.Votes, n.store.Snapshots, e.relay)
	if err != nil {
		_ = e.relay.Close()
		return fmt.Errorf("start Raft on data directory %s: %w", n.cfg.Dir, err)
	}
	// The observer has no channel, which could drop a change or block Raft. Its filter does the work, on Raft's own
	// goroutine.
	e.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.RaftState, raft.LeaderObservation, raft.PeerObservation:
			n.changed.Fire()
		}
		return false
	}))
	n.engine.Store(e)
	if members := n.membership(); len(members.voters) == 1 && members.votes(n.self) {
		e.relay.Campaign(e.raft.CurrentTerm())
	}
	n.tasks.Go(func() { e.relay.Run(e.raft) })
	loops := []func(*engine){
		n.leadTerms,
		n.pingLeaders,
		n.replaceDeadLeaders,
		n.watchMembers,
		n.boundLog,
		n.recordFormat,
		n.logChanges,
	}
	for _, loop := range loops {
		n.tasks.Go(func() { loop(e) })
	}
	n.changed.Fire()
	return nil
}

func (n *Node) raftConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = raft.ServerID(n.self), n.raftLog()
	timeout := n.cfg.ElectionTimeout
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = timeout, timeout, timeout
	c.CommitTimeout = min(n.cfg.ElectionTimeout/10, 50*time.Millisecond)
	c.ShutdownOnRemove, c.NoLegacyTelemetry = false, true
	// The node restores, takes snapshots and compacts by itself.
	c.NoSnapshotRestoreOnStart = true
	c.SnapshotThreshold, c.TrailingLogs = math.MaxUint64, math.MaxUint64
	return c
}

// retire stops the node, and keeps it from starting on this data directory again.
func (n *Node) retire(reason string) {
	if err := n.record.Retire(reason); err != nil && n.ctx.Err() == nil {
		n.cfg.Log.Warn("cannot mark the data directory as retired", "error", err)
	}
	n.stop(errors.New(reason))
}

// release takes the node apart once it has stopped, for whatever reason.
func (n *Node) release() {
	defer close(n.released)
	<-n.ctx.Done()
	n.bindLock.Lock()
	defer n.bindLock.Unlock()
	n.store.Interrupt()
	_ = n.network.Close()
	if e := n.engine.Load(); e != nil {
		_ = e.raft.Shutdown().Error()
	}
	n.changed.Fire()
	n.tasks.Wait()
	if n.orderly.Load() && n.Err() == nil {
		// Only now is it true that this run will neither vote nor write again.
		if err := n.record.MarkStopped(); err != nil {
			n.cfg.Log.Warn("cannot note the shutdown in the data directory", "error", err)
		}
	}
	n.closeErr = n.store.Close()
}

// lingerAfterHandOver is how long a leader that shuts down stays on as a follower. Its successor's first commits
// restore every job, and they are quicker while either of two followers can confirm them.
const lingerAfterHandOver = 100 * time.Millisecond

// Close hands leadership over, for as long as ctx allows, and stops the node. It
// returns when Lead has returned and the data directory is free.
func (n *Node) Close(ctx context.Context) error {
	if ctx.Err() == nil {
		n.orderly.Store(true)
	}
	if t := n.leading(); t != nil && ctx.Err() == nil && len(n.membership().voters) > 1 {
		if _, err := t.transfer(ctx, ""); err != nil {
			n.cfg.Log.Warn("stopping without handing leadership over", "error", client.Message(err))
		} else {
			_ = wait.Sleep(ctx, lingerAfterHandOver)
		}
	}
	n.stop(errClosed)
	<-n.released
	return n.closeErr
}

// Done is closed when the node stops, by Close or because it cannot go on.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Err says why the node could not go on. It is nil while it runs, and if Close stopped it.
func (n *Node) Err() error {
	if err := context.Cause(n.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

func (n *Node) raftLog() hclog.Logger { return debugLogger{n.cfg.Log.Named("raft")} }

// debugLogger logs everything at debug level. Raft reports each failed heartbeat as
// an error; the node itself says once what an operator needs to know.
type debugLogger struct{ hclog.Logger }

func (d debugLogger) Info(msg string, args ...any)  { d.Debug(msg, args...) }
func (d debugLogger) Warn(msg string, args ...any)  { d.Debug(msg, args...) }
func (d debugLogger) Error(msg string, args ...any) { d.Debug(msg, args...) }
func (d debugLogger) With(args ...any) hclog.Logger { return debugLogger{d.Logger.With(args...)} }
