package relay

import (
	"io"
	"time"

	"github.com/hashicorp/raft"
)

// Consumer implements raft.Transport.
func (r *Relay) Consumer() <-chan raft.RPC { return r.consumer }

// SetHeartbeatHandler drops Raft's handler. That would change the term on the
// transport's goroutine, while a deposed leader may be appending on the main
// one, and nodes could commit different entries (hashicorp/raft#695).
func (r *Relay) SetHeartbeatHandler(func(raft.RPC)) {}

// heartbeat answers for Raft when the term is the current one, so that a slow
// write here does not cost the leader its quorum. Such an answer says only
// that this node has voted in no later term, since Raft raises the term before it votes. Reads depend on that.
func (r *Relay) heartbeat(rpc raft.RPC) {
	req, ok := rpc.Command.(*raft.AppendEntriesRequest)
	if !ok || req.Term != r.raft.CurrentTerm() || r.cfg.Fault() != nil {
		r.deliver(rpc)
		return
	}
	select {
	case r.heartbeats <- unanswered(req):
	default:
	}
	rpc.Respond(&raft.AppendEntriesResponse{RPCHeader: r.header(), Term: req.Term, Success: true}, nil)
}

func (r *Relay) receive(rpc raft.RPC) {
	covered := min(r.cfg.SnapshotIndex(), r.raft.AppliedIndex())
	switch req := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		if req.LeaderCommitIndex > 0 && req.Term >= r.raft.CurrentTerm() {
			r.noteLeaderCommit(req.LeaderCommitIndex)
		}
		fitToSnapshot(req, covered)
	case *raft.RequestVoteRequest:
		r.treatAsVoter(&req.RPCHeader)
	case *raft.RequestPreVoteRequest:
		r.treatAsVoter(&req.RPCHeader)
	case *raft.InstallSnapshotRequest:
		// Installing an older snapshot would take the state machine back in time.
		if req.LastLogIndex <= covered && req.Term == r.raft.CurrentTerm() {
			go func() {
				_, err := io.Copy(io.Discard, rpc.Reader)
				rpc.Respond(&raft.InstallSnapshotResponse{RPCHeader: r.header(), Term: req.Term, Success: true}, err)
			}()
			return
		}
	}
	r.deliver(rpc)
}

// treatAsVoter makes Raft judge a candidate by its log alone, by giving the request the id of a known voter.
//
// Raft refuses a candidate that is no voter in its own configuration. A node that was down while others joined would
// so refuse them all, and a majority that needs its vote could never elect the leader that would update it. This is
// safe because only members get a connection, and Raft records the vote under Addr, which stays the candidate's.
func (r *Relay) treatAsVoter(candidate *raft.RPCHeader) {
	for _, server := range r.raft.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			candidate.ID = []byte(server.ID)
			return
		}
	}
}

// fitToSnapshot adapts an append to a follower whose snapshot reaches index covered.
func fitToSnapshot(req *raft.AppendEntriesRequest, covered uint64) {
	// Raft would commit up to the end of its own log, which beyond this request
	// may hold a deposed leader's entries.
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+uint64(len(req.Entries)))
	if req.PrevLogEntry > covered {
		return
	}
	// What a snapshot covers is committed, so it matches the log of any leader that
	// Raft will listen to. Raft would look for the match in its log instead, and
	// if that runs past the snapshot, ask for snapshots for ever (hashicorp/raft#697).
	skip := min(covered-req.PrevLogEntry, uint64(len(req.Entries)))
	req.Entries, req.PrevLogEntry, req.PrevLogTerm = req.Entries[skip:], 0, 0
}

// deliver hands a request to Raft, or fails it if Raft is held up by its disk.
func (r *Relay) deliver(rpc raft.RPC) {
	for {
		if err := r.cfg.Fault(); err != nil {
			rpc.Respond(nil, err)
			return
		}
		select {
		case r.consumer <- rpc:
			return
		case <-time.After(r.cfg.ElectionTimeout):
		case <-r.ctx.Done():
			rpc.Respond(nil, raft.ErrRaftShutdown)
			return
		}
	}
}

// catchUp measures how far a follower is behind, in time. Under load it never reaches the leader's newest commit
// index, so it takes one as its goal, and the next once that is applied.
type catchUp struct {
	goal      uint64
	namedAt   time.Time // when the leader named goal
	reachedAt time.Time // when it named the goal before, which has been applied
}

func (r *Relay) noteLeaderCommit(commit uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaderCommit = max(r.leaderCommit, commit)
	if p := r.catchUp; r.cfg.Applied() >= p.goal {
		r.catchUp = catchUp{goal: commit, namedAt: time.Now(), reachedAt: p.namedAt}
	}
}

// CaughtUpAt returns the last time at which the leader is known to have committed
// no more than this follower has applied by now.
func (r *Relay) CaughtUpAt() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cfg.Applied() >= r.catchUp.goal {
		return r.catchUp.namedAt
	}
	return r.catchUp.reachedAt
}

// LeaderCommit returns the highest commit index that a leader has named.
func (r *Relay) LeaderCommit() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leaderCommit
}
