package job

import (
	"time"

	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/node/job/roster"
)

// handOverTimeout bounds a leaving worker's wait for the checkpoint after which its tasks move.
const handOverTimeout = 10 * time.Second

// updatePlacement gives every task a home when the workers or the epoch have changed. Tasks that run elsewhere
// move after the next checkpoint.
func (j *Job) updatePlacement() {
	if !j.active() {
		return
	}
	e := j.epoch
	if until := j.placement.GraceUntil(); !j.due(until) {
		j.wakeAt(until)
		if !j.placement.AllClaimed(e.tasks) {
			return
		}
	}
	j.placement.EndGrace()
	if !j.placement.Stale() {
		return
	}
	if at := j.placement.UpdateAt(e.tasks); !j.due(at) {
		j.wakeAt(at)
		return
	}
	j.placement.Update(e.tasks, j.workers.Eligible(j.record.Spec.Revision))
	e.tasks.RetryTooLarge()
	switch {
	case len(j.placement.Misplaced(e.tasks)) == 0:
		e.beforeMove = nil
	case e.beforeMove == nil:
		e.beforeMove = e.requestCheckpoint(j.now.Add(handOverTimeout))
	}
}

// moveTasks restarts misplaced tasks right after a checkpoint, when little work is repeated. Without a checkpoint
// it does so only for a leaving worker, if none can come or the worker has waited long enough.
func (j *Job) moveTasks() {
	e := j.epoch
	if !j.active() || e.beforeMove == nil || e.pending.Ending() != nil || j.placement.Stale() {
		return
	}
	move := j.record.LastCompleted >= e.beforeMove.from
	if !move && j.anyLeavingWithTasks() {
		noneCanCome := e.tasks.AnyDown() && !j.anyEligibleWorker()
		if move = noneCanCome || j.due(e.beforeMove.deadline); !move {
			j.wakeAt(e.beforeMove.deadline)
		}
	}
	if !move {
		e.pending.WantAgain()
		return
	}
	e.beforeMove = nil
	for _, a := range j.placement.Misplaced(e.tasks) {
		// An earlier restart in this loop may have ended the attempt already.
		if a.Task.Attempt() == a {
			j.report(Incident{Kind: KindTask, Reason: reasonMove, Subject: a.Task.Key.String(), Routine: true})
			j.restartRegion(a.Task.Region, "its tasks move to other workers")
		}
	}
}

func (j *Job) anyLeavingWithTasks() bool {
	return j.workers.Find(func(w *roster.Worker) bool { return w.Leaving() && j.attemptsOn(w) > 0 }) != nil
}

// deployRegions starts the regions that are down, from the latest completed checkpoint.
//
// It must be the latest: that checkpoint's output may be committed, and an older one would produce it again. So
// this waits while a checkpoint is pending. With a region down, that can only be one whose completion is proposed,
// and which may be about to become the latest.
func (j *Job) deployRegions() {
	e := j.epoch
	if !j.active() || !e.tasks.AnyDown() || e.pending.Len() > 0 || j.placement.Stale() || !j.anyEligibleWorker() {
		return
	}
	ready, next := e.tasks.TakeReady(j.now)
	j.wakeAt(next)
	for _, region := range ready {
		latest := record.Latest(j.record)
		restarting := region.Restarting()
		messages, err := e.tasks.Deploy(region, j.placement.Home, latest, j.committedBelow())
		if err != nil {
			subject := region.Tasks()[0].Key.String()
			j.report(Incident{Kind: KindTask, Reason: reasonTooLarge, Subject: subject, Cause: err.Error()})
			continue
		}
		if restarting {
			for _, t := range region.Tasks() {
				j.call(t.Coordinators, SubtaskReset{Subtask: t.Key.Index, Checkpoint: latest.GetId()})
			}
		}
		e.pending.WantNext()
		j.sendAll(messages)
	}
}
