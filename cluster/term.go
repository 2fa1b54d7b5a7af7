package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// maxEntryBytes bounds an entry of more than one command.
	maxEntryBytes = 1 << 20
	// maxInFlight lets the leader write one entry while its followers write the one before.
	maxInFlight = 2
	// maxBacklogBytes bounds the commands whose done has not run. Past it, the term ends.
	maxBacklogBytes = 512 << 20
	commandOverhead = 64
)

var errTermEnded = errors.New("the term of leadership has ended")

// Term is one unbroken period in which this node leads. Its methods are safe for
// concurrent use, also after it has ended.
type Term struct {
	n        *Node
	engine   *engine
	raftTerm uint64
	ctx      context.Context
	end      context.CancelCauseFunc
	begun    atomic.Bool // its first barrier has been applied

	sendable, finished wait.Signal

	mu       sync.Mutex
	queued   []*batch // only the last takes more commands
	inFlight []*batch
	applied  []*batch
	backlog  int
	held     bool // leadership is being handed over, so nothing is sent
}

// batch is the proposals that share one log entry.
type batch struct {
	commands [][]byte
	dones    []func(any)
	bytes    int
	barrier  chan struct{} // closed on apply, if anyone waits for that
	serial   uint64
	sent     time.Time
	results  []any
}

// ClusterID returns the id that the cluster was given when it was formed.
func (t *Term) ClusterID() string { return t.n.record.Charter().GetClusterId() }

// Storage returns the cluster's storage URL.
func (t *Term) Storage() string { return t.n.record.Charter().GetStorage() }

// Format returns the cluster's format version, as this node has applied it. Commands must not need a higher one.
// It may rise during the term, and never falls.
func (t *Term) Format() uint32 { return formatOf(t.n.replica.charter()) }

// Propose appends a command to the log, and never blocks. cmd must not be changed
// afterwards. Commands are applied in the order proposed, with none left out
// before one that is applied.
//
// done, which may be nil, gets the result once the command is applied on this
// node. All of a term's done functions run in order on one goroutine, and may call
// the Term's methods. If a proposal fails or its outcome is unknown, done is never
// called and the term ends. The next term's state machine shows what became of it.
func (t *Term) Propose(cmd []byte, done func(result any)) {
	if len(cmd) > MaxCommandSize {
		t.abandon(fmt.Errorf("a command of %d bytes is over the limit of %d", len(cmd), MaxCommandSize))
	}
	size := len(cmd) + commandOverhead
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.backlog+size > maxBacklogBytes {
		t.abandon(fmt.Errorf("over %d bytes of commands are waiting for the log", maxBacklogBytes))
	}
	if t.ctx.Err() != nil {
		return
	}
	b := t.open(size)
	b.commands, b.dones = append(b.commands, cmd), append(b.dones, done)
	b.bytes += size
	t.backlog += size
	if t.worthSending() {
		t.sendable.Fire()
	}
}

// worthSending reports whether the oldest queued batch should go now. The caller holds t.mu.
//
// An entry costs each node two syncs however little it holds. So while one is on its way, the next waits until it is
// as large, is full, or has a barrier. Under load that halves the entries, and a lone command never waits behind
// another lone one.
func (t *Term) worthSending() bool {
	switch {
	case len(t.queued) == 0 || len(t.inFlight) == maxInFlight:
		return false
	case len(t.inFlight) == 0 || len(t.queued) > 1:
		return true
	}
	return len(t.queued[0].dones) >= len(t.inFlight[0].dones) || t.queued[0].barrier != nil
}

func (t *Term) abandon(cause error) {
	if t.ctx.Err() == nil {
		t.n.cfg.Log.Error("ending the term of leadership", "error", cause)
		t.end(errTermEnded)
	}
}

// open returns the batch that takes size more bytes. The caller holds t.mu.
func (t *Term) open(size int) *batch {
	if len(t.queued) == 0 || t.queued[len(t.queued)-1].bytes+size > maxEntryBytes {
		t.queued = append(t.queued, new(batch))
	}
	return t.queued[len(t.queued)-1]
}

// commitBarrier returns once a log entry that was sent after the call is applied. Concurrent calls and proposals
// share the entry. It fails if ctx or the term ends.
func (t *Term) commitBarrier(ctx context.Context) error {
	if t.ctx.Err() != nil {
		return errTermEnded
	}
	t.mu.Lock()
	b := t.open(0)
	if b.barrier == nil {
		b.barrier = make(chan struct{})
	}
	barrier := b.barrier
	t.mu.Unlock()
	t.sendable.Fire()
	select {
	case <-barrier:
		return nil
	case <-t.ctx.Done():
		return errTermEnded
	case <-ctx.Done():
		return ctx.Err()
	}
}

// send passes batches to Raft. It waits on none of Raft's futures, which can hang after a shutdown. Success arrives
// through onApplied, and any failed append also ends this node's leadership, and with it the term.
func (t *Term) send() {
	for {
		var b *batch
		if t.sendable.Await(t.ctx, func() bool { b = t.next(); return b != nil }) != nil {
			return
		}
		entry := &api.ClusterEntry{Term: t.raftTerm, Serial: b.serial, Commands: b.commands}
		data, err := encodeEntry(t.Format(), entry)
		if err != nil {
			t.abandon(err)
			return
		}
		b.commands = nil
		t.engine.raft.Apply(data, 0)
	}
}

func (t *Term) next() *batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held || !t.worthSending() || t.ctx.Err() != nil {
		return nil
	}
	b := t.queued[0]
	t.queued[0], t.queued = nil, t.queued[1:]
	b.serial, b.sent = t.n.serial.Add(1), time.Now()
	t.inFlight = append(t.inFlight, b)
	return b
}

// hold stops or resumes sending.
func (t *Term) hold(held bool) {
	t.mu.Lock()
	t.held = held
	t.mu.Unlock()
	t.sendable.Fire()
}

func (t *Term) drained() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.inFlight) == 0
}

// onApplied runs on Raft's goroutine for the state machine.
func (n *Node) onApplied(entry *api.ClusterEntry, results []any) {
	t := n.term.Load()
	if t == nil || entry.GetTerm() != t.raftTerm {
		return
	}
	t.mu.Lock()
	if len(t.inFlight) == 0 || t.inFlight[0].serial != entry.GetSerial() {
		t.mu.Unlock()
		return
	}
	b := t.inFlight[0]
	t.inFlight[0], t.inFlight = nil, t.inFlight[1:]
	if b.results = results; len(b.dones) > 0 {
		t.applied = append(t.applied, b)
	}
	t.mu.Unlock()

	if b.barrier != nil {
		close(b.barrier)
	}
	t.sendable.Fire()
	t.finished.Fire()
	if n.cfg.OnCommit != nil {
		n.cfg.OnCommit(time.Since(b.sent))
	}
}

// report runs the done functions.
func (t *Term) report() {
	_ = t.finished.Await(t.ctx, func() bool {
		t.mu.Lock()
		batches := t.applied
		t.applied = nil
		for _, b := range batches {
			t.backlog -= b.bytes
		}
		t.mu.Unlock()
		for _, b := range batches {
			for i, done := range b.dones {
				if done != nil && t.ctx.Err() == nil {
					done(b.results[i])
				}
			}
		}
		return false
	})
}

// leading returns the term that is under way, or nil.
func (n *Node) leading() *Term {
	if t := n.term.Load(); t != nil && t.begun.Load() && t.ctx.Err() == nil {
		return t
	}
	return nil
}

// leadTerms runs a Term whenever this node leads. A term begins with a barrier, so that Lead sees all that earlier
// leaders committed. The next begins only when all of this one's goroutines have returned, so two never act at once.
func (n *Node) leadTerms(e *engine) {
	for {
		var v view
		if n.changed.Await(n.ctx, func() bool { v = n.view(); return v.leader == n.self }) != nil {
			return
		}
		t := &Term{n: n, engine: e, raftTerm: v.term}
		t.ctx, t.end = context.WithCancelCause(n.ctx)
		n.term.Store(t)

		var tasks sync.WaitGroup
		tasks.Go(t.send)
		tasks.Go(t.report)
		tasks.Go(func() {
			if t.commitBarrier(t.ctx) != nil {
				return
			}
			t.begun.Store(true)
			n.changed.Fire()
			tasks.Go(t.promoteJoiners)
			if n.cfg.Lead != nil {
				n.cfg.Lead(t.ctx, t)
			}
		})
		_ = n.changed.Await(t.ctx, func() bool { return n.view() != v })
		t.end(errTermEnded)
		n.changed.Fire()
		tasks.Wait()
		n.term.Store(nil)
	}
}
