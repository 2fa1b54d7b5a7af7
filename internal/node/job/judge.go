package job

import (
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/node/job/health"
	"github.com/coordd/coordd/internal/node/job/pending"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

// judge gathers what package health needs.
func (j *Job) judge(summary *api.JobSummary, now time.Time) *api.Health {
	facts := health.Facts{
		Now: now, Summary: summary, Cause: j.record.Cause, DownSince: j.downSince,
		History: j.record.History, Failures: j.failures.List(), SlowCalls: j.slowCalls(now),
		Straggler: j.straggler,
		Locate: func(operator string, subtask uint32) string {
			task, _ := j.locate(operator, subtask)
			return task
		},
	}
	if c := j.oldestPending(); c != nil {
		facts.PendingSince = c.Triggered()
	}
	return health.Judge(facts, &j.trend)
}

func (j *Job) slowCalls(now time.Time) (calls []*api.JobStatus_SlowCall) {
	if !record.AtRest(j.record) {
		calls = j.outbox.SlowCalls(now)
	}
	if j.active() {
		calls = append(calls, j.epoch.discoveries.SlowCalls(now)...)
	}
	return calls
}

func (j *Job) oldestPending() *pending.Checkpoint {
	if j.active() {
		return j.epoch.pending.After(0)
	}
	return nil
}

// straggler returns the first task that is not running, or that the oldest pending checkpoint waits for. Tasks are
// in the order of the graph, so those before it have passed the barrier on.
func (j *Job) straggler() (task, worker string) {
	if !j.active() {
		return "", ""
	}
	c := j.oldestPending()
	for _, t := range j.epoch.tasks.All() {
		if a := t.Attempt(); a == nil || !a.Running() || c != nil && !c.AckedBy(t) {
			return t.Key.String(), workerOf(a)
		}
	}
	return "", ""
}

// locate returns the task that runs a subtask, and its worker. With no attempt, it names the subtask itself.
func (j *Job) locate(operator string, subtask uint32) (task, worker string) {
	if j.active() {
		if a := j.epoch.tasks.AttemptOf(operator, int(subtask)); a != nil {
			return a.Task.Key.String(), workerOf(a)
		}
	}
	return tasks.Key{Head: operator, Index: int(subtask)}.String(), ""
}

func (j *Job) breakDown(c *api.Checkpoint) *api.Breakdown { return health.BreakDown(c, j.locate) }

func workerOf(a *tasks.Attempt) string {
	if a == nil {
		return ""
	}
	return a.Worker.Name()
}
