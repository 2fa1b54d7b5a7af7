package job

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job/roster"
)

func (j *Job) anyEligibleWorker() bool { return j.workers.AnyEligible(j.record.Spec.Revision) }

func (j *Job) attemptsOn(w *roster.Worker) int {
	if j.epoch == nil {
		return 0
	}
	return j.epoch.tasks.CountOn(w)
}

// unattendedFrom returns the time from which the job counts as having no worker, or false if a worker runs it or is
// about to. That time is ahead while a new leader waits for the workers to find it.
func (j *Job) unattendedFrom() (time.Time, bool) {
	busy := j.epoch != nil && j.epoch.tasks.AnyLive()
	return j.placement.GraceUntil(), !busy && !j.anyEligibleWorker() && j.workers.Successor(j.record) == nil
}

func (j *Job) unattended() bool {
	from, ok := j.unattendedFrom()
	return ok && j.due(from)
}

func (j *Job) wakeWhenUnattended() {
	if from, ok := j.unattendedFrom(); ok {
		j.wakeAt(from)
	}
}

// broadcast sends to every worker that runs an attempt.
func (j *Job) broadcast(message *api.LeaderMessage) {
	for w := range j.workers.All() {
		if j.attemptsOn(w) > 0 {
			j.send(w, message)
		}
	}
}

func (j *Job) onWorkerJoined(in WorkerJoined) {
	if err := roster.CheckFit(j.record, in.Hello); err != nil {
		j.emit(Disconnect{Worker: in.Worker, Err: err})
		return
	}
	if old := j.workers.Find(func(w *roster.Worker) bool { return w.Name() == in.Hello.Name }); old != nil {
		j.dismiss(old, errors.New("a newer stream has the same worker name"))
	}
	if j.workers.Len() >= roster.MaxWorkers {
		const full = "job %q has %d workers, which is the limit"
		err := refusal.New(refusal.Conflict, full, j.record.Spec.Name, roster.MaxWorkers)
		j.emit(Disconnect{Worker: in.Worker, Err: err})
		return
	}
	w := j.workers.Add(in.Worker, in.Hello)
	j.placement.Claim(w, j.record.Spec)
	j.placement.WorkersChanged(j.now)
}

// dismissMisfits checks every worker again after an upgrade.
func (j *Job) dismissMisfits() {
	for _, w := range slices.Collect(j.workers.All()) {
		if err := roster.CheckFit(j.record, w.Hello()); err != nil {
			j.dismiss(w, err)
		}
	}
}

// dismiss ends a worker's stream from this side.
func (j *Job) dismiss(w *roster.Worker, err error) {
	if !w.Gone() {
		j.emit(Disconnect{Worker: w.ID(), Err: err})
		j.onWorkerLost(w.ID(), err.Error())
	}
}

// onWorkerLost restarts the worker's regions at once, which does not count as a failure of the job. Its attempts
// cannot go on even if the worker attaches again, because events on the broken stream may have been lost.
func (j *Job) onWorkerLost(id WorkerID, cause string) {
	w := j.workers.Get(id)
	if w == nil {
		return
	}
	j.workers.Remove(w)
	j.placement.WorkersChanged(j.now)
	j.outbox.Recall(w)
	j.notices.Remove(w)
	needed := j.attemptsOn(w) > 0 || j.placement.Load(w) > 0 && !w.Leaving()
	if !j.active() || !needed {
		return
	}
	j.report(Incident{Kind: KindWorker, Reason: reasonLost, Subject: w.Name(), Cause: cause, Worker: w.Name()})
	j.epoch.tasks.EndEdgeDelays()
	for _, a := range j.epoch.tasks.Live() {
		if a.Worker == w {
			j.restartRegion(a.Task.Region, fmt.Sprintf("worker %s was lost: %s", w.Name(), cause))
		}
	}
}

// onLeaving has the worker's tasks placed elsewhere. The first worker to leave starts the wait for a checkpoint
// anew, because the deadline of an earlier move may have passed long ago.
func (j *Job) onLeaving(w *roster.Worker) {
	if j.attemptsOn(w) > 0 && !j.anyLeavingWithTasks() {
		j.epoch.beforeMove = nil
	}
	j.workers.MarkLeaving(w)
	j.placement.WorkersChanged(j.now)
}

// releaseWorkers lets leaving workers go once nothing depends on them. It waits for a proposed completion, so that
// the last worker commits that checkpoint's output before it goes. A commit that fails does not hold a worker back.
func (j *Job) releaseWorkers() {
	if j.epoch != nil && j.epoch.pending.AnyProposed() {
		return
	}
	for w := range j.workers.All() {
		if w.Leaving() && !w.Released() && j.attemptsOn(w) == 0 && !j.outbox.Busy(w) {
			j.workers.MarkReleased(w)
			j.send(w, &api.LeaderMessage{Body: &api.LeaderMessage_Released_{Released: &api.LeaderMessage_Released{}}})
		}
	}
}
