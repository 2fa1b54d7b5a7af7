package job

import (
	"fmt"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job/recovery"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

func (j *Job) onAttemptFailed(a *tasks.Attempt, failed *api.WorkerMessage_Failed) {
	table, region, cause := j.epoch.tasks, a.Task.Region, recovery.Clip(string(failed.Cause))
	incident := Incident{Kind: KindTask, Reason: reasonError, Subject: a.Task.Key.String(), Cause: cause,
		Worker: a.Worker.Name()}
	named := fmt.Sprintf("task %s: %s", a.Task.Key, cause)
	switch failed.Kind {
	case api.WorkerMessage_Failed_KIND_FATAL:
		incident.Fatal = true
		j.report(incident)
		j.failForGood(named)
	case api.WorkerMessage_Failed_KIND_EDGE:
		incident.Reason = reasonBrokenEdge
		j.report(incident)
		j.restartRegion(region, cause)
		table.DelayAfterBrokenEdge(region, j.now)
	default:
		j.report(incident)
		j.restartRegion(region, cause)
		table.DelayAfterError(region, j.now)
		j.countFailure(named)
	}
}

// restartOnRequest restarts a subtask's region for a client. That does not count as a failure of the job.
func (j *Job) restartOnRequest(operator string, subtask int) error {
	name := j.record.Spec.Name
	if subtask >= int(graph.Operator(j.record.Spec, operator).GetParallelism()) {
		const unknown = "job %[1]q has no subtask %[2]d of %.140[3]q; `coordd job show %[1]s` lists its operators"
		return refusal.New(refusal.Invalid, unknown, name, subtask, operator)
	}
	var a *tasks.Attempt
	if j.active() {
		a = j.epoch.tasks.AttemptOf(operator, subtask)
	}
	if a == nil {
		const down = "subtask %d of %q is not running; `coordd job show %s` says why"
		return refusal.New(refusal.Conflict, down, subtask, operator, name)
	}
	const cause = "a client asked for its restart"
	j.report(Incident{Kind: KindTask, Reason: reasonRequested, Subject: a.Task.Key.String(), Cause: cause})
	j.restartRegion(a.Task.Region, cause)
	return nil
}

// restartRegion takes a region down, to be deployed again. Its coordinators learn of the failure now. They learn
// which checkpoint it restarts from only when it is deployed, since a proposed completion may still change that.
//
// Pending checkpoints are aborted, because they hold or await the state of attempts that are gone. If one of them
// is a stop or final checkpoint, that ends the epoch.
func (j *Job) restartRegion(region *tasks.Region, cause string) {
	e, attempts := j.epoch, region.Live()
	if e == nil || len(attempts) == 0 {
		return
	}
	j.cancelAttempts(attempts)
	for _, a := range attempts {
		j.call(a.Task.Coordinators, SubtaskFailed{Subtask: a.Task.Key.Index, Attempt: a.ID.Number, Cause: cause})
	}
	e.tasks.TakeDown(region)
	// Newest first, so that the abort of one does not release the trigger of the next.
	for _, c := range slices.Backward(e.pending.Abortable()) {
		j.abort(c, abortCause{reason: reasonTaskRestart, text: "a task restarted", harmless: true})
	}
}

func (j *Job) cancelAttempts(attempts []*tasks.Attempt) {
	for _, group := range tasks.ByWorker(attempts) {
		cancel := &api.LeaderMessage_Cancel{Attempts: tasks.IDs(group)}
		j.send(group[0].Worker, &api.LeaderMessage{Body: &api.LeaderMessage_Cancel_{Cancel: cancel}})
	}
	j.epoch.forgetAttempts(attempts)
}

func (e *epoch) forgetAttempts(attempts []*tasks.Attempt) {
	for _, a := range attempts {
		e.events.Drop(a)
		e.tasks.Forget(a)
	}
}
