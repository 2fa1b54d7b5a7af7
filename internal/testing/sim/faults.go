package sim

import (
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/node/job"
)

// startStorm begins the storm, the part of a run that has faults. It picks which faults and requests this run has, and
// how often each comes.
func (w *world) startStorm() {
	c := &w.client
	for _, act := range []func(){
		w.changeLeader, w.cutStream, w.killWorker, w.pauseWorker, w.joinWorker, w.leaveWorker, w.failTask,
		w.reloadReplica, w.sweepAnywhere,
		c.trigger, c.savepoint, c.stop, c.resume, c.rescale, c.upgrade, c.startOver, c.steer,
	} {
		if w.chance(0.4) && (!w.marathon || w.chance(0.2)) {
			w.repeat(pick(&w.clock, 2*time.Second, 6*time.Second, 15*time.Second), act)
		}
	}
	if !w.marathon {
		w.ambush = pick(&w.clock, 0, 0, 0.02, 0.15)
	}
	w.after(w.storm, func() {
		w.tracef("FAULTS OVER")
		w.faultsOver = true
		c.finish()
	})
}

func (w *world) repeat(within time.Duration, act func()) {
	w.after(w.upTo(within), func() {
		if !w.faultsOver {
			act()
			w.repeat(within, act)
		}
	})
}

// maybeAmbush may inject a fault right after a proposal, an export, an import, a commit, or the trigger of a stop or
// final checkpoint. Each takes a few milliseconds to have its effect, and faults at random times seldom hit those.
func (w *world) maybeAmbush(effect job.Effect) {
	switch e := effect.(type) {
	case job.Propose, job.Export, job.Import:
	case job.Send:
		if e.Message.GetCommit() == nil &&
			e.Message.GetTrigger().GetKind() == api.CheckpointKind_CHECKPOINT_KIND_REGULAR {
			return
		}
	default:
		return
	}
	if !w.faultsOver && w.chance(w.ambush) {
		act := pick(&w.clock, w.changeLeader, w.changeLeader, w.cutStream, w.killWorker, w.pauseWorker, w.failTask,
			w.failTask)
		w.after(w.upTo(2*w.latency), act)
	}
}

func (w *world) changeLeader() {
	if w.leader != nil {
		w.inflict(faultLeader)
		w.leader.depose()
	}
}

// victim counts the fault and picks a worker for it. It returns nil if there is no worker.
func (w *world) victim(f fault) *worker {
	if len(w.workers) == 0 {
		return nil
	}
	w.inflict(f)
	return pick(&w.clock, w.workers...)
}

func (w *world) cutStream() {
	if k := w.victim(faultStream); k != nil && k.stream != nil {
		k.stream.cut()
	}
}

func (w *world) killWorker() {
	if k := w.victim(faultKill); k != nil {
		k.exit()
		w.after(w.upTo(2*time.Second), w.client.addWorker)
	}
}

func (w *world) pauseWorker() {
	k := w.victim(faultPause)
	if k == nil {
		return
	}
	k.wakes = max(k.wakes, w.now+w.upTo(3*silence))
	if s := k.stream; s != nil && k.wakes > w.now+silence {
		w.after(silence, func() { s.lose("it fell silent") })
	}
}

func (w *world) joinWorker() {
	if len(w.workers) < 6 {
		w.inflict(faultJoin)
		w.client.addWorker()
	}
}

func (w *world) leaveWorker() {
	if k := w.victim(faultLeave); k != nil {
		k.after(0, k.leave)
		w.after(w.upTo(2*time.Second), w.client.addWorker)
	}
}

func (w *world) failTask() {
	if len(w.workers) == 0 {
		return
	}
	if k := pick(&w.clock, w.workers...); len(k.attempts) > 0 {
		a := pick(&w.clock, k.attempts...)
		f, kind := faultTask, api.WorkerMessage_Failed_KIND_ERROR
		if w.chance(0.05) {
			f, kind = faultFatal, api.WorkerMessage_Failed_KIND_FATAL
		}
		a.after(0, func() {
			w.inflict(f)
			a.fail(kind, string(f))
		})
	}
}

func (w *world) reloadReplica() {
	w.inflict(faultReload)
	w.reload()
}

// sweepAnywhere sweeps the storage with the state of a random replica. That must be safe however far behind it is.
func (w *world) sweepAnywhere() {
	r := pick(&w.clock, w.log.replicas[:]...)
	w.catchUp(r, w.between(r.applied, len(w.log.entries)))
	w.sweep(r)
}
