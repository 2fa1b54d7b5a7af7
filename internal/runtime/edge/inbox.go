package edge

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/wait"
)

// spareBuffers is how many empty batches an inbox keeps for reuse.
const spareBuffers = 8

// Inbox is the input of one task: all its channels, and the alignment of their barriers. Next belongs
// to the task's goroutine. The other methods are safe on any.
//
// A barrier goes to the aligner as soon as nothing stands before it in its channel, on the
// goroutine that brought it. So a checkpoint wakes an idle task once, however many channels it has.
type Inbox struct {
	region *Region
	ready  wait.Wakeup

	mu       sync.Mutex
	aligner  *checkpoint.Aligner
	channels []inChannel
	// decided holds the snapshots and declines that are due. They go before any record that is still queued.
	decided []Item
	// started holds when the first barrier of each undecided checkpoint was read.
	started       map[uint64]time.Time
	newestBarrier uint64
	lowestPending uint64 // every checkpoint below it is over
	next          int    // the channel last read; channels are read in rotation
	pace          pace
	spare         [][]byte

	admission Admission // changed only by the task's goroutine

	// The batch that the task is handling, with its channel and since when.
	current      []byte
	currentFrom  *inChannel
	currentSince time.Time
}

type inChannel struct {
	input  int
	route  route
	sender interface {
		credit(r route, bytes, window int)
	}
	queue  []entry
	queued int
	// handled is the bytes not yet credited, and window what the sender was last told.
	handled, window int
}

// entry is a batch, or a barrier if that is nil.
type entry struct {
	batch   []byte
	barrier checkpoint.Barrier
}

func newInbox(r *Region, cfg checkpoint.AlignerConfig, maxWindow int) *Inbox {
	return &Inbox{
		region: r, ready: wait.NewWakeup(), aligner: checkpoint.NewAligner(cfg),
		channels: make([]inChannel, cfg.Inputs), started: map[uint64]time.Time{},
		pace: pace{channels: cfg.Inputs, limit: maxWindow, window: minWindow},
	}
}

// Next waits for the task's next item. A value on wake comes first, so that a busy task still sees
// its own messages. Next fails once ctx or the region has ended.
func (in *Inbox) Next(ctx context.Context, wake <-chan struct{}) (Item, error) {
	for {
		admits := in.prepareToTake()
		if ctx.Err() != nil {
			return Item{}, context.Cause(ctx)
		}
		if in.region.ctx.Err() != nil {
			return Item{}, context.Cause(in.region.ctx)
		}
		select {
		case <-wake:
			return Item{Kind: Woken}, nil
		default:
		}
		if it, ok := in.take(admits); ok {
			return it, nil
		}
		select {
		case <-wake:
			return Item{Kind: Woken}, nil
		case <-in.ready:
		case <-ctx.Done():
		case <-in.region.ctx.Done():
		}
	}
}

// Poll returns the next item, or one of kind Woken if none is ready. It belongs to the task's goroutine.
func (in *Inbox) Poll() Item {
	it, _ := in.take(in.prepareToTake())
	return it
}

// Admit limits the records that Next and Poll yield. It belongs to the task's goroutine.
func (in *Inbox) Admit(a Admission) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.admission = a
}

// Drained reports whether no record waits that the task would take. It belongs to the task's goroutine.
func (in *Inbox) Drained() bool {
	if !in.admits() {
		return true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return !slices.ContainsFunc(in.channels, func(c inChannel) bool { return c.queued > 0 })
}

// prepareToTake reports whether the task takes records now. Its last batch counts as handled only then, so that the
// wait of a task that is full narrows the windows as slow work does.
func (in *Inbox) prepareToTake() (admits bool) {
	if admits = in.admits(); admits {
		in.finishBatch()
	}
	return admits
}

func (in *Inbox) admits() bool {
	if in.admission != AdmitForBarriers {
		return in.admission == AdmitAll
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.started) > 0 || slices.ContainsFunc(in.channels, func(c inChannel) bool {
		return slices.ContainsFunc(c.queue, func(e entry) bool { return e.batch == nil })
	})
}

// Trigger says that the task has reached the leader's trigger among its events.
func (in *Inbox) Trigger(id uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.decide(in.aligner.Trigger(id)) {
		in.release()
	}
}

// Abort passes on the leader's abort. Channels that were held for the checkpoint flow again.
func (in *Inbox) Abort(id, lowestPending uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lowestPending = max(in.lowestPending, lowestPending)
	over := func(checkpoint uint64) bool { return checkpoint == id || checkpoint < in.lowestPending }
	in.decided = slices.DeleteFunc(in.decided, func(it Item) bool { return over(it.Barrier.ID) })
	maps.DeleteFunc(in.started, func(id uint64, _ time.Time) bool { return over(id) })
	in.aligner.Abort(id, lowestPending)
	in.release()
}

// take returns a decision, or else a batch from the next channel that is not held.
func (in *Inbox) take(admits bool) (Item, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.decided) > 0 {
		it := in.decided[0]
		in.decided = slices.Delete(in.decided, 0, 1)
		return it, true
	}
	if !admits {
		return Item{}, false
	}
	for range in.channels {
		if in.next++; in.next == len(in.channels) {
			in.next = 0
		}
		c := &in.channels[in.next]
		if len(c.queue) == 0 || in.aligner.Held(in.next) {
			continue
		}
		in.current, in.currentFrom, in.currentSince = c.pop().batch, c, time.Now()
		// A barrier right behind the batch is read now. The task gets that decision after the batch.
		if in.readBarriers(in.next) {
			in.release()
		}
		return Item{Kind: Records, Input: c.input, batch: in.current}, true
	}
	return Item{}, false
}

// finishBatch notes that the task has handled its batch. The sender gets credit only once a quarter of its window
// has been handled, which saves messages and leaves it enough of the window to go on.
func (in *Inbox) finishBatch() {
	c := in.currentFrom
	if c == nil {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pace.observe(len(in.current), time.Since(in.currentSince))
	if c.handled += len(in.current); c.handled*batchesPerWindow >= c.window {
		c.sender.credit(c.route, c.handled, in.pace.window)
		c.handled, c.window = 0, in.pace.window
	}
	if buffer := recycle(in.current, in.pace.limit); buffer != nil && len(in.spare) < spareBuffers {
		in.spare = append(in.spare, buffer)
	}
	in.current, in.currentFrom = nil, nil
}

// putRecords queues a copy of a batch that is not empty, and returns the bytes queued before it.
func (in *Inbox) putRecords(channel int, batch []byte) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	c := &in.channels[channel]
	last := len(c.queue) - 1
	// Small batches are joined, or each would hold a buffer of its own.
	if last < 0 || c.queue[last].batch == nil ||
		(len(c.queue[last].batch)+len(batch))*batchesPerWindow > max(c.window, minWindow) {
		var e entry
		if n := len(in.spare) - 1; n >= 0 {
			e.batch, in.spare = in.spare[n], in.spare[:n]
		}
		c.queue = append(c.queue, e)
		last++
	}
	c.queue[last].batch = append(c.queue[last].batch, batch...)
	c.queued += len(batch)
	if !in.aligner.Held(channel) {
		in.ready.Notify()
	}
	return c.queued - len(batch)
}

func (in *Inbox) putBarrier(channel int, b checkpoint.Barrier) {
	in.mu.Lock()
	defer in.mu.Unlock()
	c := &in.channels[channel]
	// Barriers of checkpoints that are over must not pile up in front of a task that is stuck.
	c.queue = slices.DeleteFunc(c.queue,
		func(e entry) bool { return e.batch == nil && e.barrier.ID < in.lowestPending })
	c.queue = append(c.queue, entry{barrier: b})
	if in.readBarriers(channel) || in.admission == AdmitForBarriers {
		in.release()
	}
}

// readBarriers gives the aligner the barriers at the front of a channel, until the aligner holds the channel back. It
// reports whether anything was decided, which may have released other channels.
func (in *Inbox) readBarriers(channel int) (decided bool) {
	c := &in.channels[channel]
	for len(c.queue) > 0 && c.queue[0].batch == nil && !in.aligner.Held(channel) {
		b := c.pop().barrier
		if b.ID > in.newestBarrier {
			in.newestBarrier, in.started[b.ID] = b.ID, time.Now()
		}
		decided = in.decide(in.aligner.Barrier(channel, b)) || decided
	}
	return decided
}

// release looks at every channel again, and wakes the task.
func (in *Inbox) release() {
	for again := true; again; {
		again = false
		for channel := range in.channels {
			again = in.readBarriers(channel) || again
		}
	}
	in.ready.Notify()
}

func (in *Inbox) decide(decisions []checkpoint.Decision) bool {
	for _, d := range decisions {
		it := Item{Kind: Decline, Barrier: d.Barrier, Reason: d.Decline}
		if d.Decline == nil {
			it.Kind, it.StartedAt = Snapshot, in.started[d.Barrier.ID]
			it.Alignment = time.Since(it.StartedAt)
			maps.DeleteFunc(in.started, func(id uint64, _ time.Time) bool { return id <= d.Barrier.ID })
		}
		in.decided = append(in.decided, it)
	}
	return len(decisions) > 0
}

func (c *inChannel) pop() entry {
	e := c.queue[0]
	c.queue = slices.Delete(c.queue, 0, 1)
	c.queued -= len(e.batch)
	return e
}
