package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/node/job"
)

// client models the people who run the job: it starts workers and sends requests.
type client struct {
	world         *world
	revision      uint64 // of the workers that it starts
	fromSavepoint []byte
	open          int // requests without an answer
}

// request is retried, with the same id, until it is answered.
type request struct {
	job.Requested
	jobID uint64
	then  func(job.Reply)
}

func (c *client) addWorker() { c.world.addWorker(c.revision, c.fromSavepoint) }

func (c *client) send(requested job.Requested, then func(job.Reply)) {
	if r := c.world.log.job(); r != nil {
		c.open++
		c.try(&request{Requested: requested, jobID: r.Id, then: then})
	}
}

func (c *client) try(r *request) {
	w := c.world
	w.after(w.delay(w.latency), func() {
		switch current := w.log.job(); {
		case current.GetId() != r.jobID:
			c.answer(r, job.Reply{Err: errGone})
		case w.leader == nil || w.leader.shell == nil || w.leader.shell.id != r.jobID:
			w.after(100*millisecond, func() { c.try(r) })
		default:
			if record.Operation(current, r.Operation.GetId()) != nil {
				w.reach(pathRetried)
			}
			w.leader.shell.request(r)
		}
	})
}

func (c *client) answer(r *request, reply job.Reply) {
	c.open--
	if r.then != nil {
		r.then(reply)
	}
}

func (c *client) newID() string {
	c.world.serial++
	return fmt.Sprint("op", c.world.serial)
}

func (c *client) operate(op *api.Operation, save bool) {
	w := c.world
	timeout := 10 * time.Minute
	if !w.faultsOver {
		timeout = pick(&w.clock, 500*millisecond, 5*time.Second, time.Minute)
	}
	op.Id, op.DeadlineUnixMicros = c.newID(), w.time().Add(timeout).UnixMicro()
	if save {
		op.Url = []byte("/savepoints/" + op.Id)
	}
	before := w.log.job().GetLastCompleted()
	c.send(job.Requested{Operation: op, Timeout: timeout}, func(reply job.Reply) {
		w.checkOperationReply(op, reply)
		switch takesCheckpoint := save || op.Kind == api.OperationKind_OPERATION_KIND_STOP; {
		case reply.Older:
			w.reach(pathOlderCheckpoint)
		case takesCheckpoint && reply.Err == nil && reply.Checkpoint <= before:
			w.violate("%v used checkpoint %d from before its request, and does not say so", op, reply.Checkpoint)
		}
	})
}

func (c *client) trigger() {
	w := c.world
	before := w.log.job()
	c.send(job.Requested{Trigger: true}, func(reply job.Reply) {
		if reply.Err == nil &&
			(w.completed[checkpointID{before.Id, reply.Checkpoint}] == nil || reply.Checkpoint <= before.LastCompleted) {
			w.violate("a trigger after checkpoint %d was answered with %d", before.LastCompleted, reply.Checkpoint)
		}
	})
}

func (c *client) savepoint() {
	c.operate(&api.Operation{Kind: api.OperationKind_OPERATION_KIND_SAVEPOINT}, true)
}

func (c *client) stop() {
	w := c.world
	c.operate(&api.Operation{Kind: api.OperationKind_OPERATION_KIND_STOP}, w.chance(0.5))
	if !w.faultsOver {
		w.after(w.upTo(3*time.Second), c.resume)
	}
}

func (c *client) resume() {
	w := c.world
	op := &api.Operation{Kind: api.OperationKind_OPERATION_KIND_RESUME}
	if retained := w.log.job().GetRetained(); len(retained) > 0 && !w.faultsOver && w.chance(0.3) {
		op.Checkpoint = pick(&w.clock, retained...).Id
	}
	c.operate(op, false)
}

func (c *client) rescale() {
	w := c.world
	change := &api.Parallelism{Operator: pick(&w.clock, w.spec.Operators...).Name, Subtasks: 1 + w.Uint32N(4)}
	c.operate(&api.Operation{Kind: api.OperationKind_OPERATION_KIND_RESCALE, Parallelism: []*api.Parallelism{change}},
		false)
}

// upgrade replaces the workers one by one.
func (c *client) upgrade() {
	w := c.world
	c.revision++
	for _, k := range w.workers[:min(len(w.workers), 4)] {
		w.after(w.upTo(time.Second), c.addWorker)
		k.after(w.upTo(2*time.Second), pick(&w.clock, k.leave, k.exit))
	}
}

// startOver deletes the job, and starts new workers from one of the savepoints so far.
func (c *client) startOver() {
	w := c.world
	if len(w.savepoints) == 0 {
		c.savepoint()
		return
	}
	c.fromSavepoint = []byte(pick(&w.clock, w.savepoints...).url)
	c.send(job.Requested{Delete: &api.Command_Delete{RequestId: c.newID(), Force: w.chance(0.8)}}, func(job.Reply) {
		if w.log.job() == nil {
			c.addWorker()
			c.addWorker()
		}
	})
}

// finish runs repeatedly once the faults have stopped. It adds a worker, resumes a split or the job, or stops the job, as
// needed, and ends the run when the job is at rest with all its input read.
func (c *client) finish() {
	w := c.world
	w.checkDeadlines()
	r := w.log.job()
	ending := api.Phase_PHASE_FINISHED
	if w.periodic {
		ending = api.Phase_PHASE_STOPPED
	}
	allRead := r != nil && w.completed[checkpointID{r.Id, record.Latest(r).GetId()}].isAllRead()
	usable := func(k *worker) bool { return !k.leaving && k.spec.Revision == c.revision }
	switch {
	case r.GetPhase() == ending && allRead:
		busy := slices.ContainsFunc(r.Operations, func(op *api.Operation) bool { return !op.Ended })
		w.done = !busy && c.open == 0 && w.leader != nil && w.flink.recovered
	case !slices.ContainsFunc(w.workers, usable):
		c.addWorker()
	case r == nil || c.open > 0:
	case firstPause(r) != nil && !allRead:
		c.undo(firstPause(r))
	case record.AtRest(r):
		c.resume()
	case w.periodic && allRead:
		c.stop()
	}
	w.after(300*millisecond, c.finish)
}
