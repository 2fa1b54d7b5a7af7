package relay

import (
	"errors"
	"io"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/coordd/coordd/cluster/internal/peers"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// maxAppendBytes bounds an append of more than one entry.
	maxAppendBytes = 4 << 20
	retryInterval  = 50 * time.Millisecond
)

// follower is what this node, as leader in term, has seen of another.
type follower struct {
	term     uint64
	match    uint64    // it holds the log up to here
	needs    uint64    // it will next be sent the entries above this
	answered time.Time // zero while a snapshot is on its way
	caughtUp time.Time // when it last lacked nothing that was committed
}

// send tries again after a quick failure: each pooled connection to a node that
// has restarted fails once. A refusal is the answer to a new connection, so it ends the tries.
func (r *Relay) send(call func() error) (err error) {
	<-r.attached
	for range poolSize + 1 {
		if err := r.cfg.Fault(); err != nil {
			return err
		}
		if err = call(); err == nil || peers.IsTimeout(err) || errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	return err
}

// retryWhileLeader repeats call until it succeeds, or id is no longer this node's follower in term. Raft must not see
// the failures: it would back off for up to ten seconds, even when the follower is back.
func (r *Relay) retryWhileLeader(id raft.ServerID, term uint64, call func() error) error {
	// Raft may build one more request after the term is over, from a log that the
	// next leader is rewriting. The term rises before the log changes.
	<-r.attached
	if r.raft.CurrentTerm() != term {
		return raft.ErrLeadershipLost
	}
	for {
		err := r.send(call)
		if err == nil {
			return nil
		}
		member := slices.ContainsFunc(r.raft.GetConfiguration().Configuration().Servers,
			func(s raft.Server) bool { return s.ID == id })
		if !member || r.raft.State() != raft.Leader || r.raft.CurrentTerm() != term {
			return err
		}
		if wait.Sleep(r.ctx, retryInterval) != nil {
			return err
		}
	}
}

// RequestVote implements raft.Transport.
func (r *Relay) RequestVote(
	id raft.ServerID,
	to raft.ServerAddress,
	req *raft.RequestVoteRequest,
	resp *raft.RequestVoteResponse,
) error {
	return r.send(func() error { return r.NetworkTransport.RequestVote(id, to, req, resp) })
}

// RequestPreVote implements raft.WithPreVote.
func (r *Relay) RequestPreVote(
	id raft.ServerID,
	to raft.ServerAddress,
	req *raft.RequestPreVoteRequest,
	resp *raft.RequestPreVoteResponse,
) error {
	return r.send(func() error { return r.NetworkTransport.RequestPreVote(id, to, req, resp) })
}

// AppendEntries implements raft.Transport.
func (r *Relay) AppendEntries(
	id raft.ServerID,
	to raft.ServerAddress,
	req *raft.AppendEntriesRequest,
	resp *raft.AppendEntriesResponse,
) error {
	if heartbeat := req.PrevLogEntry == 0 && len(req.Entries) == 0; heartbeat {
		var answer raft.AppendEntriesResponse // A late one must not be written to resp.
		late, err := r.lease.heartbeat(id, req.Term, func() error {
			return r.send(func() error { return r.NetworkTransport.AppendEntries(id, to, req, &answer) })
		})
		if *resp = (raft.AppendEntriesResponse{}); !late {
			*resp = answer
		}
		return err
	}
	call := func() error { return r.NetworkTransport.AppendEntries(id, to, req, resp) }
	// The request is cut in place, because Raft reads from it afterwards which entries were sent.
	req.Entries = limitBytes(req.Entries)
	sent := time.Now()
	if err := r.retryWhileLeader(id, req.Term, call); err != nil || !resp.Success {
		return err
	}
	r.note(id, req.Term, func(f *follower) {
		f.match = req.PrevLogEntry + uint64(len(req.Entries))
		f.needs, f.answered = f.match, time.Now()
		if f.match >= req.LeaderCommitIndex {
			f.caughtUp = sent
		}
	})
	return nil
}

func limitBytes(entries []*raft.Log) []*raft.Log {
	size := 0
	for i, entry := range entries {
		if size += len(entry.Data); size > maxAppendBytes && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

// InstallSnapshot implements raft.Transport.
func (r *Relay) InstallSnapshot(
	id raft.ServerID,
	to raft.ServerAddress,
	req *raft.InstallSnapshotRequest,
	resp *raft.InstallSnapshotResponse,
	data io.Reader,
) error {
	// The data can be read only once, so wait for a connection that works.
	probe := &raft.AppendEntriesRequest{RPCHeader: req.RPCHeader, Term: req.Term}
	if err := r.retryWhileLeader(id, req.Term, func() error {
		return r.NetworkTransport.AppendEntries(id, to, probe, new(raft.AppendEntriesResponse))
	}); err != nil {
		return err
	}
	r.note(id, req.Term, func(f *follower) { f.needs, f.answered = req.LastLogIndex, time.Time{} })
	defer r.note(id, req.Term, func(f *follower) { f.answered = time.Now() })
	return r.NetworkTransport.InstallSnapshot(id, to, req, resp, data)
}

func (r *Relay) note(id raft.ServerID, term uint64, update func(*follower)) {
	r.mu.Lock()
	if f := r.followers[id]; f.term <= term {
		if f.term < term {
			f = follower{term: term}
		}
		update(&f)
		r.followers[id] = f
	}
	r.mu.Unlock()
	r.Progress.Fire()
}

// Follower returns how much of the log a follower has confirmed to this node as
// leader in term, and whether it is keeping up.
func (r *Relay) Follower(id raft.ServerID, term uint64) (match uint64, caughtUp bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.followers[id]
	if f.term != term {
		return 0, false
	}
	return f.match, time.Since(f.caughtUp) < 2*r.cfg.ElectionTimeout
}

// Needed returns the lowest index above which a live follower still needs the
// log. Compacting past it would cost that follower another snapshot.
func (r *Relay) Needed() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	needed := uint64(math.MaxUint64)
	for id, f := range r.followers {
		if f.answered.IsZero() || time.Since(f.answered) < 10*r.cfg.ElectionTimeout {
			needed = min(needed, f.needs)
		} else {
			delete(r.followers, id)
		}
	}
	return needed
}
