package relay

import (
	"context"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/coordd/coordd/internal/wait"
)

// confirmations numbers the calls of Confirm, so that an answer counts only for the calls that came before its request.
type confirmations struct {
	answered wait.Signal

	mu        sync.Mutex
	latest    uint64 // the number of the latest call
	witnesses map[raft.ServerID]*witness
}

// witness is a follower that is asked whether it is still in term. It has one request at a time, so a frozen one
// holds one goroutine, and calls that arrive meanwhile share the next request.
type witness struct {
	term      uint64
	asking    bool
	confirmed uint64 // for the calls up to this one
}

// Confirm returns once needed of the followers have said that they are still in term, each in answer to a request
// that was sent after the call began. No node writes to its disk. It fails only when ctx ends.
func (r *Relay) Confirm(ctx context.Context, term uint64, followers []string, needed int) error {
	c := &r.confirmations
	asked := make([]*witness, len(followers))
	c.mu.Lock()
	c.latest++
	call := c.latest
	for i, follower := range followers {
		id := raft.ServerID(follower)
		w := c.witnesses[id]
		if w == nil || w.term != term {
			w = &witness{term: term}
			c.witnesses[id] = w
		}
		if asked[i] = w; !w.asking {
			w.asking = true
			// Nobody waits for this, since the follower may be frozen. It ends with its connection.
			go r.ask(id, w)
		}
	}
	c.mu.Unlock()

	return c.answered.Await(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		agreed := 0
		for _, w := range asked {
			if w.confirmed >= call {
				agreed++
			}
		}
		return agreed >= needed
	})
}

// ask sends heartbeats to a follower until it has confirmed every call, or refuses. One that refuses is in a later
// term, which Raft soon learns by itself.
func (r *Relay) ask(id raft.ServerID, w *witness) {
	c := &r.confirmations
	heartbeat := &raft.AppendEntriesRequest{RPCHeader: r.header(), Term: w.term}
	for more := true; more; {
		c.mu.Lock()
		before := c.latest
		c.mu.Unlock()

		var resp raft.AppendEntriesResponse
		err := r.retryWhileLeader(id, w.term, func() error {
			return r.NetworkTransport.AppendEntries(id, raft.ServerAddress(id), heartbeat, &resp)
		})
		inTerm := err == nil && resp.Success

		c.mu.Lock()
		if inTerm {
			w.confirmed = before
		}
		more = inTerm && before < c.latest
		w.asking = more
		c.mu.Unlock()
		c.answered.Fire()
	}
}
