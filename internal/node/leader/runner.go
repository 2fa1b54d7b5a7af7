package leader

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/crashpoint"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/coordhost"
	"github.com/coordd/coordd/internal/node/job"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/wait"
)

// runner runs one job's machine. It has no goroutine of its own: whichever goroutine has an input takes the lock,
// steps the machine, and carries out the effects before it unlocks. Effects thus keep their order, and none may block.
type runner struct {
	term *term
	id   uint64
	name string
	log  hclog.Logger
	// ctx ends when the runner stops, with the reason as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	machine *job.Job
	timer   *time.Timer
	wake    time.Time
	// lastID numbers streams and tickets.
	lastID  uint64
	streams map[job.WorkerID]*stream
	replies map[job.Ticket]chan<- job.Reply
	hosts   map[string]*coordhost.Host
	// copies is by operation id, or importID.
	copies map[string]*copying
	// changed fires when the job's record changes.
	changed wait.Signal
}

func newRunner(t *term, record *api.JobRecord) *runner {
	config := job.Config{ClusterID: t.raft.ClusterID(), Nonce: rand.Uint64(), Format: t.raft.Format}
	r := &runner{
		term: t, id: record.Id, name: record.Spec.Name, log: t.Log.With("job", record.Spec.Name),
		machine: job.New(record, config, time.Now()),
		streams: map[job.WorkerID]*stream{}, replies: map[job.Ticket]chan<- job.Reply{},
		hosts: map[string]*coordhost.Host{}, copies: map[string]*copying{},
	}
	r.ctx, r.cancel = context.WithCancelCause(context.WithoutCancel(t.ctx))
	return r
}

func (r *runner) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wake = time.Time{}
	r.step(job.Tick{})
}

func (r *runner) deliver(in job.Input) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.step(in)
}

// step gives the machine one input. The caller holds r.mu.
func (r *runner) step(in job.Input) {
	if r.ctx.Err() != nil {
		return
	}
	defer r.recoverPanic()
	before := r.machine.Record()
	effects, wake := r.machine.Step(time.Now(), in)
	for _, effect := range effects {
		r.carryOut(effect)
	}
	if r.machine.Deleted() {
		r.log.Info("job deleted")
		r.term.remove(r)
		r.stopLocked(refusal.New(refusal.NotFound, "job %q has been deleted", r.name))
		r.term.collector.Sweep()
		return
	}
	if after := r.machine.Record(); after != before {
		r.recordChanged(before, after)
	}
	// A timer that is already set earlier is left alone: a needless tick is cheaper than a reset per step.
	if !wake.IsZero() && (r.wake.IsZero() || wake.Before(r.wake)) {
		if r.wake = wake; r.timer == nil {
			r.timer = time.AfterFunc(time.Until(wake), r.tick)
		} else {
			r.timer.Reset(time.Until(wake))
		}
	}
}

// recoverPanic keeps a bug in one job's machine from ending the node. That job gets a new runner and a global
// restore, and the other jobs go on.
func (r *runner) recoverPanic() {
	if p := recover(); p != nil {
		r.log.Error("internal error; restoring the job from its latest checkpoint", "error", panics.AsError(p))
		r.stopLocked(errors.New("the leader is restoring the job after an internal error"))
		r.term.rebuild(r)
	}
}

func (r *runner) carryOut(effect job.Effect) {
	switch e := effect.(type) {
	case job.Propose:
		r.propose(e.Command)
	case job.Send:
		if s := r.streams[e.Worker]; s != nil {
			s.queue(e.Message)
		}
	case job.Disconnect:
		if s := r.streams[e.Worker]; s != nil {
			s.end(e.Err)
			delete(r.streams, e.Worker)
		}
	case job.Call:
		r.host(e.Operator).Call(e.Method)
	case job.Discard:
		r.term.collector.Discard(e.Keys)
	case job.Export:
		r.export(e)
	case job.CancelExport:
		r.cancelCopy(e.Operation)
	case job.Import:
		r.importSavepoint(e)
	case job.Reply:
		if reply := r.replies[e.Ticket]; reply != nil {
			reply <- e
			delete(r.replies, e.Ticket)
		}
	case job.Incident:
		r.observe(e)
	}
}

// propose logs a command, and tells the machine the result once it is applied. Only then may the machine tell
// workers that a checkpoint has completed.
func (r *runner) propose(cmd *api.Command) {
	completes := cmd.GetComplete() != nil
	at := func(point string) {
		if completes {
			crashpoint.At(point)
		}
	}
	at("before-propose")
	r.term.propose(cmd, func(result fsm.Result) {
		at("before-notify")
		r.deliver(job.Applied{Record: result.Record, Err: result.Err})
		at("after-notify")
	})
	at("after-propose")
}

// host returns what runs an operator's coordinator, and starts it on first use.
func (r *runner) host(operator string) *coordhost.Host {
	h := r.hosts[operator]
	if h == nil {
		h = coordhost.New(coordhost.Config{
			Job:       r.name,
			Operator:  operator,
			ClusterID: r.term.raft.ClusterID(),
			JobID:     r.id,
			Factories: r.term.Coordinators,
			Store:     r.term.store,
			Log:       r.log.With("operator", operator),
			Output:    r.deliver,
		})
		r.hosts[operator] = h
	}
	return h
}

func (r *runner) stop(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopLocked(cause)
}

func (r *runner) stopLocked(cause error) {
	if r.ctx.Err() != nil {
		return
	}
	r.cancel(cause)
	if r.timer != nil {
		r.timer.Stop()
	}
	for _, s := range r.streams {
		s.end(cause)
	}
	for _, h := range r.hosts {
		r.term.tasks.spawn(h.Shutdown)
	}
}

// read looks at the machine, unless the runner has stopped.
func (r *runner) read(look func(*job.Job)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	look(r.machine)
	return nil
}

func (r *runner) record() (record *api.JobRecord, err error) {
	err = r.read(func(j *job.Job) { record = j.Record() })
	return record, err
}

// follow calls each with the record, now and after changes, until it says that it is done.
func (r *runner) follow(ctx context.Context, each func(*api.JobRecord) (done bool, err error)) error {
	for {
		changed := r.changed.Next()
		record, err := r.record()
		if err != nil {
			return err
		}
		if done, err := each(record); done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// request hands a client's request to the machine and waits for the answer.
func (r *runner) request(ctx context.Context, request job.Requested) (_ job.Reply, err error) {
	reply := make(chan job.Reply, 1)
	r.mu.Lock()
	r.lastID++
	request.Ticket = job.Ticket(r.lastID)
	r.replies[request.Ticket] = reply
	r.step(request)
	r.mu.Unlock()

	select {
	case answer := <-reply:
		return answer, answer.Err
	case <-r.ctx.Done():
		err = context.Cause(r.ctx)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(reply) > 0 {
		answer := <-reply
		return answer, answer.Err
	}
	delete(r.replies, request.Ticket)
	r.step(job.Withdrawn{Ticket: request.Ticket})
	return job.Reply{}, err
}
