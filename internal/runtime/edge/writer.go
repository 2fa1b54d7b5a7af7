package edge

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// MaxRecord bounds the encoding of one record.
	MaxRecord = 16 << 20
	// flushDelay is the longest that a record waits for its batch to fill.
	flushDelay = 10 * time.Millisecond
)

// Writer is the start of one edge at one upstream subtask. Its calls are made one at a time.
type Writer struct {
	region *Region
	edge   *edge
	route  route
	// owners maps a key group to its channel.
	owners   []uint16
	streams  []*outStream
	credited wait.Wakeup

	// mu keeps the flush timer out of a write. It is never held while waiting.
	mu       sync.Mutex
	channels []outChannel
	timer    *time.Timer
	armed    bool
	finished bool
	// waited is the length of the waits for credit that are over. waitingSince is zero unless one is under way.
	waited       time.Duration
	waitingSince time.Time
}

type outChannel struct {
	batch  []byte
	stream *outStream // nil if the inbox is on this worker
	// The receiving side changes these without the writer's lock.
	inFlight, window atomic.Int64
}

func newWriter(r *Region, e *edge, from route, owners []uint16) *Writer {
	w := &Writer{
		region:   r,
		edge:     e,
		route:    from,
		owners:   owners,
		credited: wait.NewWakeup(),
		channels: make([]outChannel, len(e.inboxes)),
	}
	for i := range w.channels {
		c := &w.channels[i]
		c.window.Store(minWindow)
		if e.inboxes[i] != nil {
			continue
		}
		if c.stream = r.streamTo(e.receivers[i]); !slices.Contains(w.streams, c.stream) {
			w.streams = append(w.streams, c.stream)
			c.stream.unfinished.Add(1)
		}
	}
	return w
}

// Write sends a copy of a record to the subtask that owns its key, or to every subtask on a broadcast edge. It waits
// while such a subtask is behind, until ctx or the region ends.
func (w *Writer) Write(ctx context.Context, key string, record []byte) error {
	if len(record) > MaxRecord {
		return fmt.Errorf(
			"a record for %q has %d bytes, and an edge carries at most %d; send a reference to the data instead",
			w.edge.to, len(record), MaxRecord)
	}
	if !w.edge.broadcast {
		return w.write(ctx, w.owners[checkpoint.KeyGroup(key, len(w.owners))], record)
	}
	for to := range w.channels {
		if err := w.write(ctx, uint16(to), record); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) write(ctx context.Context, to uint16, record []byte) error {
	c := &w.channels[to]
	if c.full() {
		if err := w.awaitCredit(ctx, c); err != nil {
			return err
		}
	}

	w.mu.Lock()
	c.batch = append(binary.AppendUvarint(c.batch, uint64(len(record))), record...)
	if int64(len(c.batch))*batchesPerWindow >= c.window.Load() {
		w.send(to)
	} else if !w.armed {
		w.arm()
	}
	w.mu.Unlock()
	return nil
}

func (c *outChannel) full() bool { return c.inFlight.Load() >= c.window.Load() }

func (w *Writer) awaitCredit(ctx context.Context, c *outChannel) error {
	w.mu.Lock()
	w.waitingSince = time.Now()
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.waited, w.waitingSince = w.waited+time.Since(w.waitingSince), time.Time{}
	}()
	for c.full() {
		select {
		case <-w.credited:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-w.region.ctx.Done():
			return context.Cause(w.region.ctx)
		}
	}
	return nil
}

// Waits returns the operator at the edge's end if a Write waits for it now, and the length of all such waits. It is
// safe on any goroutine.
func (w *Writer) Waits() (operator string, total time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waitingSince.IsZero() {
		return "", w.waited
	}
	return w.edge.to, w.waited + time.Since(w.waitingSince)
}

// Barrier sends a barrier behind all records written so far, on every channel. It never waits, so
// no channel gets it much later than another.
func (w *Writer) Barrier(b checkpoint.Barrier) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sendAll()
	finishes := isLast(b) && !w.finished
	w.finished = w.finished || finishes
	for _, s := range w.streams {
		if finishes {
			s.unfinished.Add(-1)
		}
		s.queue.put(frame{kind: barrierFrame, route: w.route, size: barrierSize}, encodeBarrier(b))
	}
	w.edge.barrier(w.route.from, b)
}

func isLast(b checkpoint.Barrier) bool { return b.Kind != api.CheckpointKind_CHECKPOINT_KIND_REGULAR }

// barrier hands an upstream subtask's barrier to all of the edge's inboxes on this worker.
func (e *edge) barrier(from uint16, b checkpoint.Barrier) {
	for _, inbox := range e.inboxes {
		if inbox != nil {
			inbox.putBarrier(e.firstChannel+int(from), b)
		}
	}
}

func (w *Writer) arm() {
	w.armed = true
	if w.timer == nil {
		w.timer = time.AfterFunc(flushDelay, w.Flush)
	} else {
		w.timer.Reset(flushDelay)
	}
}

// Flush sends the batches that are not yet full. It is safe on any goroutine.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = false
	w.sendAll()
}

func (w *Writer) sendAll() {
	for to := range w.channels {
		if len(w.channels[to].batch) > 0 {
			w.send(uint16(to))
		}
	}
}

func (w *Writer) send(to uint16) {
	c := &w.channels[to]
	c.inFlight.Add(int64(len(c.batch)))
	if c.stream != nil {
		to := route{w.route.edge, w.route.from, to}
		c.stream.queue.put(frame{kind: recordsFrame, route: to, size: uint32(len(c.batch))}, c.batch)
	} else {
		w.edge.inboxes[to].putRecords(w.edge.firstChannel+int(w.route.from), c.batch)
	}
	c.batch = recycle(c.batch, int(c.window.Load()))
}

func (w *Writer) credit(r route, bytes, window int) {
	c := &w.channels[r.to]
	c.window.Store(int64(window))
	c.inFlight.Add(int64(-bytes))
	w.credited.Notify()
}

// recycle empties a buffer, and gives it up if a large record has made it too large to keep.
func recycle(buffer []byte, limit int) []byte {
	if cap(buffer) > max(limit, sharedWindow) {
		return nil
	}
	return buffer[:0]
}
