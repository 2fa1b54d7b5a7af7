package pipe

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/coordd/coordd/internal/files/rows"
	filesink "github.com/coordd/coordd/internal/files/sink"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/worker"
)

// subtask is one attempt of the source and of the sink that is chained to it.
type subtask struct {
	pipe     *Pipe
	log      hclog.Logger
	notices  worker.Notices
	writer   writer
	counters counters

	// turn is held for one block at a time. A subtask that follows files reads several at once.
	turn   sync.Mutex
	closed bool
	step   *step.Step
	// blockContext and readAt are those of the block whose turn it is.
	blockContext context.Context
	readAt       time.Time
	limiter      *rate.Limiter // nil without --rate
	// faults is how many this attempt has met.
	faults int

	// givenUp has the files that this attempt has counted as given up. The pipe's lock guards it.
	givenUp map[string]bool
}

var errAttemptEnded = errors.New("the attempt has ended")

func (p *Pipe) openSubtask(
	ctx context.Context, task *worker.Task, _ *worker.Output[struct{}],
) (worker.Handler[delivery], error) {
	w, err := p.sink.open(ctx, task)
	if err != nil {
		return worker.Handler[delivery]{}, err
	}
	t := &subtask{
		pipe: p, log: p.Log.With("job", p.Job, "subtask", task.Index), notices: task.Notices, writer: w,
		counters: newCounters(task), givenUp: map[string]bool{},
	}
	stepConfig := p.stepConfig()
	stepConfig.Log, stepConfig.Warn = t.log, func(text string) { t.notices.Post("command", text) }
	stepConfig.Admit = func(records rows.Batch) ([]byte, error) { return w.admit(t.blockContext, records, t.readAt) }
	t.step = step.New(stepConfig)
	if p.Rate > 0 {
		t.limiter = p.newLimiter()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.subtasks[task.AttemptID] = t

	h := w.handler()
	endWriter, closeWriter := orNothing(h.End), orNothing(h.Close)
	h.Process = func(ctx context.Context, deliver delivery) error { return deliver(ctx) }
	h.End = func(ctx context.Context) error {
		if err := t.end(ctx); err != nil {
			return err
		}
		return endWriter(ctx)
	}
	h.Close = func(ctx context.Context) error {
		t.close(task.AttemptID)
		return closeWriter(ctx)
	}
	return h, nil
}

func orNothing(callback func(context.Context) error) func(context.Context) error {
	if callback == nil {
		return func(context.Context) error { return nil }
	}
	return callback
}

// newLimiter lets a tenth of a second's records go at once.
func (c *Config) newLimiter() *rate.Limiter {
	return rate.NewLimiter(rate.Limit(c.Rate), int(min(max(c.Rate/10, 1), MaxBlock)))
}

// handle takes a block from the source through the step, and emits what comes of it.
func (p *Pipe) handle(ctx context.Context, r *reader, b block) error {
	p.mu.Lock()
	t := p.subtasks[r.task.AttemptID]
	p.mu.Unlock()
	if t == nil {
		return errAttemptEnded
	}
	t.turn.Lock()
	defer t.turn.Unlock()
	if t.closed {
		return errAttemptEnded
	}
	t.blockContext, t.readAt = ctx, time.Now()
	switch {
	case p.untouched:
		return t.sift(ctx, r, b.place())
	case !p.Output.Mirror:
		return t.take(ctx, r, b)
	}
	// Each mirrored file has its own columns. They go only when its last block is emitted, which a pause may refuse.
	t.step.UseColumnsOf(r.call.Split.ID)
	err := t.take(ctx, r, b)
	if err == nil && b.place().last {
		t.step.ForgetColumns()
	}
	return err
}

// take rejects a block that could not be read, and processes any other, in parts if the rate demands it.
func (t *subtask) take(ctx context.Context, r *reader, b block) error {
	if f := b.fault(); f != nil {
		return t.emitFault(ctx, r, b.place(), f)
	}
	var rest step.Block = b
	for t.limiter != nil && rest.Content().Count > t.limiter.Burst() {
		var first step.Block
		first, rest = rest.Cut(t.limiter.Burst())
		if err := t.process(ctx, r, first); err != nil {
			return err
		}
	}
	return t.process(ctx, r, rest)
}

func (t *subtask) process(ctx context.Context, r *reader, b step.Block) error {
	if t.limiter != nil {
		if err := t.limiter.WaitN(ctx, b.Content().Count); err != nil {
			return err
		}
	}
	return t.judge(t.step.Run(ctx, b, t.writer, func(o step.Outcome) error {
		at, content := o.Block.(block).place(), o.Block.Content()
		if o.Failure != nil {
			return t.emitFault(ctx, r, at, t.pipe.faultOf(o))
		}
		return t.emit(ctx, r, result{place: at, header: o.Header}, Counts{
			Read: uint64(content.Count), Written: uint64(o.Written),
		})
	}))
}

// emit hands a result to the sink, counts it and moves the split on. A checkpoint holds all three or none.
func (t *subtask) emit(ctx context.Context, r *reader, res result, counts Counts) error {
	deliver, err := t.writer.keep(ctx, r, res)
	if err != nil {
		return err
	}
	return t.emitCounted(ctx, r, res.place.position, deliver, counts)
}

func (t *subtask) emitCounted(ctx context.Context, r *reader, position []byte, deliver delivery, counts Counts) error {
	return r.emit(ctx, position, func(ctx context.Context) error {
		t.counters.add(counts)
		return deliver(ctx)
	})
}

// judge fails the job for an error of the step that another attempt would meet again.
func (t *subtask) judge(err error) error {
	if step.Hopeless(err) && !errors.Is(err, filesink.ErrSchemaUnknown) {
		return t.pipe.failJob(t.pipe.adviseOnStep(err))
	}
	return err
}

// end runs before the job's last checkpoint, so a coprocess with answers left over keeps the job from finishing.
func (t *subtask) end(ctx context.Context) error {
	t.turn.Lock()
	defer t.turn.Unlock()
	return t.judge(t.step.End(ctx))
}

func (t *subtask) close(attempt string) {
	t.pipe.mu.Lock()
	delete(t.pipe.subtasks, attempt)
	t.pipe.mu.Unlock()

	t.turn.Lock()
	defer t.turn.Unlock()
	t.closed = true
	t.step.Close()
}
