package relay

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// lease keeps a leader in office through a short delay. Raft makes it step down as soon as a majority has not answered
// for one election timeout, and allows no longer setting. On a slow link, a few lost packets are enough for that, well
// before the followers would elect another.
//
// So a heartbeat whose answer is late is shown to Raft as answered, for up to two timeouts since the last real answer.
// That is safe because Raft's lease decides only when to step down: no commit and no read depends on it.
type lease struct {
	timeout time.Duration

	mu       sync.Mutex
	contacts map[raft.ServerID]*contact
}

// contact is when a follower last answered a heartbeat of term, or else when it was sent the first.
type contact struct {
	term uint64
	at   time.Time
}

// heartbeat returns the result of send, unless that is late and the follower has answered not long ago. Raft then
// sends its next heartbeat, on another connection, which a lost packet does not hold up.
func (l *lease) heartbeat(id raft.ServerID, term uint64, send func() error) (late bool, err error) {
	l.mu.Lock()
	last := l.contacts[id]
	if last == nil || last.term != term {
		last = &contact{term, time.Now()}
		l.contacts[id] = last
	}
	l.mu.Unlock()

	result := make(chan error, 1)
	// Nobody waits for a late one. It ends with its connection.
	go func() {
		err := send()
		if err == nil {
			l.mu.Lock()
			last.at = time.Now()
			l.mu.Unlock()
		}
		result <- err
	}()
	select {
	case err := <-result:
		return false, err
	case <-time.After(l.timeout / 3):
	}
	l.mu.Lock()
	recent := time.Since(last.at) < 2*l.timeout
	l.mu.Unlock()
	if recent {
		return true, nil
	}
	return false, <-result
}
