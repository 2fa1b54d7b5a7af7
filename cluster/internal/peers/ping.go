package peers

import (
	"context"
	"io"
	"time"

	"github.com/coordd/coordd/internal/wait"
)

// A follower sends its leader one byte, waits for one PingInterval, and does so again. The leader sends each byte back.
//
// Silence and delay are counted in those waits, and never by the clock. A follower that is stalled makes no waits, and
// so accuses nobody.
const (
	// leastPatience is the shortest silence that counts. With the shortest interval, it is TCP's least time to resend.
	leastPatience = 10
	// patiencePerDelay gives a slow link, or a busy leader, room for several times the worst that it has shown.
	patiencePerDelay = 5
	// delayMemory is how many answers it takes to halve the worst delay.
	delayMemory = 1500
	// trialAnswers is how many pings a leader must have answered before its silence counts. A new leader is at its
	// busiest, restoring every job, and nothing is known of its link yet. The first release answers none.
	trialAnswers = 50
	// maxUnanswered is where a connection is given up. A new one finds a healed network sooner than TCP's own retries.
	maxUnanswered = 100
)

// delays remembers how many waits the slowest answers have taken lately. It outlasts a leader, since the load that
// slowed one moves on to the next.
type delays struct{ worst, age int }

func (d *delays) note(delay int) {
	if d.age++; d.age >= delayMemory {
		d.worst, d.age = d.worst/2, 0
	}
	if delay >= d.worst {
		d.worst, d.age = delay, 0
	}
}

// patience is how many waits in a row make a leader silent.
func (d *delays) patience() int { return max(leastPatience, patiencePerDelay*d.worst) }

// pings judges the leader by one connection. It has no clock and does no I/O.
type pings struct {
	delays         *delays
	sent, answered int
	quiet          int // the waits in a row in which nothing came
}

// waited takes in one wait: it began with a ping, and brought so many answers, and maybe other traffic from the leader.
func (p *pings) waited(answers int, traffic bool) {
	p.sent++
	for range min(answers, p.unanswered()) {
		p.delays.note(p.unanswered())
		p.answered++
	}
	if p.quiet++; answers > 0 || traffic {
		p.quiet = 0
	}
}

func (p *pings) unanswered() int { return p.sent - p.answered }

func (p *pings) silent() bool { return p.answered >= trialAnswers && p.quiet >= p.delays.patience() }

// Silent reports whether a member is the one that Ping is given, and has sent nothing at all for much longer than its
// answers have lately taken. It may be frozen or cut off, or only this node's link to it may have failed.
func (n *Network) Silent(identity string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return identity != "" && n.silent == identity
}

// Ping pings the leader until ctx ends, and keeps the answer of Silent current. Only one call may run at a time.
func (n *Network) Ping(ctx context.Context, leader string) {
	// The first pause keeps the dial out of the way of the leader's first commits.
	for wait.Sleep(ctx, 5*n.cfg.PingInterval) == nil {
		if c, err := n.dial(ctx, leader, false); err == nil {
			stop := context.AfterFunc(ctx, func() { _ = c.Close() })
			n.ping(c)
			stop()
			_ = c.Close()
		}
	}
}

// ping returns when the connection ends, or is stuck.
func (n *Network) ping(c *conn) {
	defer n.setSilent("")
	// A node of the first release never answers, and is sent no second ping.
	buf := make([]byte, maxUnanswered)
	if _, err := c.Write(buf[:1]); err != nil {
		return
	}
	if _, err := c.Read(buf[:1]); err != nil {
		return
	}
	for p := (pings{delays: &n.delays}); p.unanswered() < maxUnanswered; {
		if _, err := c.Write(buf[:1]); err != nil {
			return
		}
		// The goroutine that counts also reads, so an answer that has arrived is seen before another wait is counted.
		_ = c.SetReadDeadline(time.Now().Add(n.cfg.PingInterval))
		answers, err := io.ReadFull(c, buf)
		if err != nil && !IsTimeout(err) {
			return
		}
		if p.waited(answers, n.heardFrom(c.identity)); p.silent() {
			n.setSilent(c.identity)
		} else {
			n.setSilent("")
		}
	}
}

// heardFrom reports whether any connection has brought a byte from a member since the last call. A lost packet holds
// up only its own connection, so the others speak for the leader meanwhile.
func (n *Network) heardFrom(identity string) (heard bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.identity == identity && c.heard.Swap(false) {
			heard = true
		}
	}
	return heard
}

func (n *Network) setSilent(identity string) {
	n.mu.Lock()
	changed := n.silent != identity
	n.silent = identity
	n.mu.Unlock()
	if changed {
		n.cfg.Changed()
	}
}

// answerPings sends back all that arrives, until the connection ends.
func (c *conn) answerPings() {
	_, _ = io.CopyBuffer(c, c, make([]byte, maxUnanswered))
	_ = c.Close()
}
