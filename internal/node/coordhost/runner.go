package coordhost

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/coordd/coordd/internal/node/job"
	"github.com/coordd/coordd/internal/wait"
)

// runner is the goroutines of one instance, from its reset to its close.
type runner struct {
	config   Config
	name     job.Instance
	instance *Instance

	// fence cancels ctx. From then on the instance gets no call but Close, and what it says is dropped.
	ctx      context.Context
	fence    context.CancelFunc
	closing  chan struct{} // closed when a drain begins
	overflow chan struct{} // closed when the queue passes its bound
	wake     wait.Wakeup
	over     chan struct{} // closed when this runner and all before it have ended or been given up

	mu          sync.Mutex
	queue       []func()
	queuedBytes int
	sealed      bool // no call is taken any more
	checkpoints map[uint64]cancellable

	async   *asyncCalls // those since the last CancelAsyncCalls
	working workCount
	helpers sync.WaitGroup // async calls and uploads
}

// cancellable is the context of a checkpoint's snapshot and upload.
type cancellable struct {
	ctx    context.Context // shared by the Snapshot callback and the Upload that follows it
	cancel context.CancelFunc
}

func startRunner(config Config, reset job.Reset, previous *runner) *runner {
	r := &runner{
		config:      config,
		name:        job.Instance{Operator: config.Operator, Epoch: reset.Epoch},
		closing:     make(chan struct{}),
		overflow:    make(chan struct{}),
		wake:        wait.NewWakeup(),
		over:        make(chan struct{}),
		checkpoints: map[uint64]cancellable{},
	}
	r.ctx, r.fence = context.WithCancel(context.Background())
	config.Output = r.output
	r.instance = NewInstance(config, r)
	r.call(reset)
	var previousOver <-chan struct{}
	if previous != nil {
		previousOver = previous.over
	}
	go r.supervise(previousOver)
	return r
}

func (r *runner) output(input job.Input) {
	if r.ctx.Err() == nil {
		r.config.Output(input)
	}
}

// supervise starts the instance when the previous one is over, and bounds the time that it takes to close. It runs
// none of the coordinator's code itself, so it keeps that bound even when the code is stuck.
func (r *runner) supervise(previousOver <-chan struct{}) {
	defer close(r.over)
	if previousOver != nil {
		<-previousOver
	}
	limit, expire := context.WithCancelCause(context.Background())
	defer expire(context.DeadlineExceeded)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer r.close(limit)
		r.serve()
	}()

	select {
	case <-r.overflow:
		r.fail(errors.New("the coordinator is too far behind the calls to it: move slow work into async calls"))
	case <-r.closing:
	case <-r.ctx.Done():
	}
	timer := time.NewTimer(closeTimeout)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
		r.fence()
		r.config.Log.Warn("gave up waiting for a coordinator to close: it ignores its context", "epoch", r.name.Epoch,
			"limit", closeTimeout)
	}
}

func (r *runner) fail(err error) {
	r.output(job.CoordinatorFailed{Instance: r.name, Err: err})
	r.fence()
}

func (r *runner) serve() {
	returned := false
	defer func() {
		if !returned {
			r.fail(errors.New("a callback of the coordinator called runtime.Goexit"))
		}
	}()
	for r.ctx.Err() == nil && !r.instance.failed {
		if next := r.pop(); next != nil {
			next()
			continue
		}
		select {
		case <-r.wake:
		case <-r.ctx.Done():
		}
	}
	returned = true
}

func (r *runner) close(limit context.Context) {
	r.fence()
	r.mu.Lock()
	r.queue = nil
	r.mu.Unlock()
	// Close runs even if the work has not returned in time: it may close the connection that the work is stuck on.
	_ = r.CancelAsyncCalls(limit)
	if err := r.instance.Close(limit); err != nil {
		r.config.Log.Warn("a coordinator failed to close", "epoch", r.name.Epoch, "error", err)
	}
	r.helpers.Wait()
}

func (r *runner) call(method job.Method) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sealed || r.ctx.Err() != nil {
		return
	}
	ctx, size := r.ctx, 0
	switch m := method.(type) {
	case job.Close:
		r.sealed = true
		if m.Drain {
			r.push(r.fence)
			close(r.closing)
		} else {
			r.fence()
		}
		return
	case job.Request:
		size = len(m.Payload)
	case job.Snapshot:
		var c cancellable
		c.ctx, c.cancel = context.WithCancel(r.ctx)
		r.checkpoints[m.Checkpoint], ctx = c, c.ctx
	case job.Aborted:
		r.endCheckpoints(m.Checkpoint, m.Checkpoint)
	case job.Completed:
		r.endCheckpoints(0, m.Checkpoint)
	}
	if len(r.queue) >= maxQueuedCalls || r.queuedBytes+size > maxQueuedBytes {
		r.sealed, r.queue = true, nil
		close(r.overflow)
		return
	}
	r.queuedBytes += size
	r.push(func() {
		if size > 0 {
			r.mu.Lock()
			r.queuedBytes -= size
			r.mu.Unlock()
		}
		r.instance.Call(ctx, method)
	})
}

// endCheckpoints cancels the snapshots and uploads of checkpoints that are over. It does so at once, and not through
// the queue, since the queue may be blocked by the very snapshot that must be cancelled.
func (r *runner) endCheckpoints(first, last uint64) {
	for id, c := range r.checkpoints {
		if first <= id && id <= last {
			c.cancel()
			delete(r.checkpoints, id)
		}
	}
}

func (r *runner) push(f func()) {
	r.queue = append(r.queue, f)
	r.wake.Notify()
}

func (r *runner) pop() func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return nil
	}
	f := r.queue[0]
	r.queue[0], r.queue = nil, r.queue[1:]
	return f
}

// Upload implements Runtime.
func (r *runner) Upload(checkpoint uint64, inline bool, write func(context.Context)) {
	r.mu.Lock()
	c, pending := r.checkpoints[checkpoint]
	r.mu.Unlock()
	if pending && inline {
		write(c.ctx)
	} else if pending {
		r.helpers.Go(func() { write(c.ctx) })
	}
}
