package transport

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// A burst is more than burstWrites writes, each within burstGap of the one before. One job alone seldom makes one.
	burstWrites = 16
	burstGap    = 500 * time.Microsecond
	// batchDelay is how long a batch waits for more writes. Yielding would gather them too, but in a worker with many
	// busy tasks it could hold a heartbeat back for long.
	batchDelay = 500 * time.Microsecond
	// fullBatch is the size at which a batch waits no longer.
	fullBatch = 16 << 10
)

// batchingConn joins a burst of small writes into few system calls. The HTTP/2 client writes each frame by itself,
// which costs more than making the frame when a thousand streams speak at once.
//
// Outside a burst, a write goes out at once. A write that fails closes the connection, since its caller may have
// returned, and only the reader is left to notice. Close drops a batch that is still waiting.
type batchingConn struct {
	net.Conn

	mu        sync.Mutex
	lastWrite time.Time
	inARow    int // writes since the last gap
	batch     []byte
	err       error
}

func (c *batchingConn) Write(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.lastWrite) > burstGap {
		c.inARow = 0
	}
	c.lastWrite, c.inARow = now, c.inARow+1

	first := len(c.batch) == 0
	c.batch = append(c.batch, b...)
	switch {
	case c.inARow <= burstWrites || len(c.batch) >= fullBatch || c.err != nil:
		c.flush()
	case first:
		time.AfterFunc(batchDelay, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.flush()
		})
	}
	if c.err != nil {
		return 0, c.err
	}
	return len(b), nil
}

// flush sends the batch, or drops it after a failure. The caller holds c.mu.
func (c *batchingConn) flush() {
	for rest := c.batch; c.err == nil && len(rest) > 0; {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // If this fails, so does the write.
		n, err := c.Conn.Write(rest)
		rest = rest[n:]
		// A link that is only slow gets a new deadline.
		if err != nil && (n == 0 || !errors.Is(err, os.ErrDeadlineExceeded)) {
			c.err = err
			_ = c.Close()
		}
	}
	c.batch = c.batch[:0]
}

// SetWriteDeadline does nothing, since a batch may be sent after Write has returned. Each gets writeTimeout.
func (*batchingConn) SetWriteDeadline(time.Time) error { return nil }
