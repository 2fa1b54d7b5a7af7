package sim

import (
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/runtime/acks"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// attempt is one run of a task on a model worker.
type attempt struct {
	world              *world
	worker             *worker
	id                 *api.AttemptID
	task               *api.TaskID
	index, parallelism int
	operators          []*operator
	inputs             []*channel
	aligner            *checkpoint.Aligner // nil for a source

	inbox []*api.LeaderMessage // events, triggers and split orders

	running, over    bool
	working, reading bool   // whether a step that handles input, or one that reads a split, is scheduled
	stoppedAt        uint64 // the id of the stop or final checkpoint that it has taken, or 0
	events           uint64
	saidIdle         bool

	acks      *acks.Tracker
	uploads   line
	snapshots []snapshot // acknowledged, and waiting for their checkpoint's outcome
}

type snapshot struct {
	id    uint64
	parts [][]part // by operator
}

func (k *worker) deploy(deploy *api.LeaderMessage_Deploy, d *api.LeaderMessage_Deployment) {
	w := k.world
	a := &attempt{
		world: w, worker: k, id: d.Attempt, task: d.Task, acks: acks.NewTracker(deploy.Checkpoint),
		index: int(d.Task.Index), parallelism: int(shapeOf(deploy, d.Task.Head).Parallelism),
	}
	k.attempts = append(k.attempts, a)
	coordinated := false
	for _, spec := range k.graph.ChainOf(d.Task.Head).Operators {
		o := &operator{attempt: a, spec: spec, keyGroups: int(shapeOf(deploy, spec.Name).KeyGroups)}
		o.records.name, o.events.name, o.reports.name, o.seeks.name = stateRecords, stateEvents, stateReports, stateSeeks
		if len(spec.Inputs) == 0 {
			o.reader = &reader{operator: o, splits: &splits.Set{}}
			o.reader.steer(k.orders)
		}
		a.operators, coordinated = append(a.operators, o), coordinated || spec.Coordinator != nil
	}
	if a.connect(deploy); len(a.inputs) > 0 {
		a.aligner = checkpoint.NewAligner(checkpoint.AlignerConfig{
			Inputs: len(a.inputs), AtLeastOnce: k.spec.Checkpoints.AtLeastOnce, AwaitTrigger: coordinated,
		})
	}
	a.after(w.delay(50*millisecond), func() { a.restore(d.State) })
}

func (a *attempt) operator(name string) *operator {
	for _, o := range a.operators {
		if o.spec.Name == name {
			return o
		}
	}
	return nil
}

func (a *attempt) after(d time.Duration, f func()) {
	a.worker.after(d, func() {
		if !a.over {
			f()
		}
	})
}

func (a *attempt) send(m *api.WorkerMessage) {
	m.Attempt = a.id
	a.worker.send(m)
}

func (a *attempt) fail(kind api.WorkerMessage_Failed_Kind, cause string) {
	failed := &api.WorkerMessage_Failed{Kind: kind, Cause: []byte(cause)}
	a.send(&api.WorkerMessage{Body: &api.WorkerMessage_Failed_{Failed: failed}})
	a.over = true
}

func (a *attempt) restore(state []*api.LeaderMessage_Restore) {
	if a.world.strikes(a.world.rates.restore, faultRestore) {
		a.fail(api.WorkerMessage_Failed_KIND_ERROR, "the state is unreadable for a moment")
		return
	}
	for _, s := range state {
		o := a.operator(s.Operator)
		for _, p := range s.Pieces {
			data, ok := a.world.content(p)
			switch {
			case !ok: // No violation: each deletion is checked when it happens, so this deploy is out of date.
				a.fail(api.WorkerMessage_Failed_KIND_ERROR, "a file is gone")
				return
			case p.Name == stateSplits:
				o.reader.restore(elements(p, data, o.keyGroups))
			default:
				o.bag(p.Name).restore(p, data)
			}
		}
	}
	for _, o := range a.operators {
		if o.spec.GetCoordinator().GetKind() == probeKind && a.world.chance(0.3) {
			o.request(nil) // as user code may do in Open, before the attempt is running
		}
	}
	a.running = true
	a.send(&api.WorkerMessage{Body: &api.WorkerMessage_Running_{Running: &api.WorkerMessage_Running{}}})
	if r := a.operators[0].reader; r != nil {
		r.start()
	}
	a.wake()
}

// wake schedules whatever the attempt can do next.
func (a *attempt) wake() {
	if !a.running || a.over {
		return
	}
	w := a.world
	if !a.working && (len(a.inbox) > 0 || a.readable(0) >= 0) {
		a.working = true
		a.after(w.delay(2*millisecond), a.work)
	}
	r := a.operators[0].reader
	if r == nil {
		return
	}
	if !a.reading && len(r.reading) > 0 && a.stoppedAt == 0 {
		a.reading = true
		a.after(w.upTo(w.sourcePace()), func() {
			if a.reading = false; a.stoppedAt == 0 && len(r.reading) > 0 {
				r.read()
				a.wake()
			}
		})
	}
	if r.idle && !a.saidIdle {
		a.saidIdle = true
		a.send(&api.WorkerMessage{Body: &api.WorkerMessage_Idle_{Idle: &api.WorkerMessage_Idle{Events: a.events}}})
	}
}

// readable returns the first input from start on that has an item and is not held back, or -1.
func (a *attempt) readable(start int) int {
	for n := range a.inputs {
		if i := (start + n) % len(a.inputs); len(a.inputs[i].arrived) > 0 && !a.aligner.Held(i) {
			return i
		}
	}
	return -1
}

func (a *attempt) work() {
	a.working = false
	input := a.readable(a.world.IntN(len(a.inputs) + 1))
	switch {
	case len(a.inbox) > 0 && (input < 0 || a.world.chance(0.5)):
		m := a.inbox[0]
		a.inbox = a.inbox[1:]
		a.handle(m)
	case input >= 0:
		c := a.inputs[input]
		it := c.arrived[0]
		if c.arrived = c.arrived[1:]; it.barrier.ID == 0 {
			a.operators[0].process(it.record)
		} else {
			a.decide(a.aligner.Barrier(input, it.barrier))
		}
	}
	a.wake()
}

func (a *attempt) handle(m *api.LeaderMessage) {
	switch t := m.GetTrigger(); {
	case m.GetOrders() != nil:
		if r := a.operators[0].reader; r != nil && a.stoppedAt == 0 {
			r.steer(m.GetOrders().Orders)
			r.schedule()
		}
	case t == nil:
		a.events++
		a.saidIdle = false
		a.operator(m.GetEvent().Operator).handle(m.GetEvent().Payload)
	case a.aligner != nil:
		decisions := a.aligner.Trigger(t.Checkpoint)
		if len(decisions) > 0 {
			a.world.reach(pathBarrierOutranTrigger)
		}
		a.decide(decisions)
	case !a.acks.Begin(t.Checkpoint):
		a.world.reach(pathAbortBeforeBarrier)
	case a.world.strikes(a.world.rates.decline/2, faultDecline):
		a.decline(t.Checkpoint, "not ready", true)
	default:
		a.snapshot(checkpoint.Barrier{ID: t.Checkpoint, Kind: t.Kind})
	}
}

func (a *attempt) decide(decisions []checkpoint.Decision) {
	for _, d := range decisions {
		if d.Decline == nil {
			a.snapshot(d.Barrier)
		} else {
			a.world.reach(pathOvertaken)
			a.decline(d.Barrier.ID, d.Decline.Error(), true)
		}
	}
}

func (a *attempt) decline(id uint64, reason string, harmless bool) {
	decline := &api.WorkerMessage_Decline{Checkpoint: id, Reason: []byte(reason), Harmless: harmless}
	a.send(&api.WorkerMessage{Body: &api.WorkerMessage_Decline_{Decline: decline}})
}

func (a *attempt) snapshot(b checkpoint.Barrier) {
	w := a.world
	if a.stoppedAt != 0 {
		w.violate("attempt %v takes checkpoint %d after its last, %d", a.id, b.ID, a.stoppedAt)
	}
	if b.Kind != api.CheckpointKind_CHECKPOINT_KIND_REGULAR {
		a.stoppedAt = b.ID
	}
	s := snapshot{id: b.ID}
	for _, o := range a.operators {
		s.parts = append(s.parts, o.snapshot(b))
	}
	a.uploads.push(&w.clock, a.after, w.delay(4*w.latency), func() {
		switch {
		case a.acks.Over(b.ID):
			w.reach(pathAbortInUpload)
		case w.strikes(w.rates.decline/2, faultDecline):
			a.decline(b.ID, "the upload failed", false)
		default:
			a.acknowledge(s)
		}
	})
}

func (a *attempt) acknowledge(s snapshot) {
	var parts []*api.WorkerMessage_OperatorAck
	for i, o := range a.operators {
		ofOperator := &api.WorkerMessage_OperatorAck{Operator: o.spec.Name}
		for _, p := range s.parts[i] {
			a.world.upload(p, a.worker.jobID, s.id)
			ofOperator.Pieces = append(ofOperator.Pieces, p.piece)
		}
		parts = append(parts, ofOperator)
	}
	ack := a.acks.Ack(s.id, parts)
	for _, part := range ack.Operators {
		if len(part.Committables) > 0 && part.Committables[0].Checkpoint < s.id {
			a.world.reach(pathCommittableCarried)
		}
	}
	a.snapshots = append(a.snapshots, s)
	a.send(&api.WorkerMessage{Body: &api.WorkerMessage_Ack_{Ack: ack}})
}

func (a *attempt) completed(id uint64) {
	a.acks.Completed(id)
	if i := slices.IndexFunc(a.snapshots, func(s snapshot) bool { return s.id == id }); i >= 0 {
		for n, o := range a.operators {
			o.forgetFiles(func(string) bool { return true })
			for _, p := range a.snapshots[i].parts[n] {
				p.segment.file = p.piece.File
			}
		}
		a.snapshots = a.snapshots[i+1:]
	}
	if id == a.stoppedAt {
		a.over = true
	}
}

func (a *attempt) abort(m *api.LeaderMessage_Aborted) {
	a.acks.Aborted(m.Checkpoint, m.LowestPending)
	for _, o := range a.operators {
		o.forgetFiles(func(key string) bool { return slices.Contains(m.UnknownFiles, key) })
	}
	if a.aligner == nil {
		return
	}
	for i := range a.inputs {
		if a.aligner.Held(i) {
			a.world.reach(pathAbortInAlignment)
			break
		}
	}
	a.aligner.Abort(m.Checkpoint, m.LowestPending)
	a.wake()
}
