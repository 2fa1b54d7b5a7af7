// Package health judges a job: what is the worst thing wrong with it now, why, and which worker to look at. The
// command line, the dashboard, the metrics and the alert rules all show this one judgement.
//
// It is only advice. No decision about the job depends on it, and a new leader starts with no memory of failures.
//
// Start reading at Judge. trend.go has what it must remember between checkpoints.
package health

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/api"
)

// How long something may last before it counts as trouble. docs/health.md gives them to users.
const (
	stuckAfter   = 10 * time.Second
	downAfter    = 10 * time.Second
	failingAfter = 10 * time.Second
	quietAfter   = time.Minute
	lagAfter     = time.Minute
	// slownessFactor lets a job whose checkpoints are always long take this many times its usual.
	slownessFactor = 3
	maxCause       = 300
	causeLines     = 3
)

// OK is the status of a job with no trouble.
const OK = "ok"

// Facts is what the leader knows of a job, beside its Trend.
type Facts struct {
	Now     time.Time
	Summary *api.JobSummary
	// Cause is why the job failed.
	Cause []byte
	// DownSince is zero while the job runs or is at rest.
	DownSince time.Time
	History   []*api.CheckpointSummary
	Failures  []*api.JobStatus_Failure
	SlowCalls []*api.JobStatus_SlowCall
	// PendingSince is when the oldest pending checkpoint began, or zero.
	PendingSince time.Time
	// Straggler returns the first task that this checkpoint waits for, or that is not running, and its worker.
	Straggler func() (task, worker string)
	// Locate returns the task that runs a subtask of an operator.
	Locate func(operator string, subtask uint32) (task string)
}

type judge struct {
	Facts
	trend *Trend
}

// rules are in order from the worst. Each returns nil if it finds nothing.
var rules = []struct {
	status string
	find   func(judge) *api.Health
}{
	{"failed", judge.failed},
	{"stuck", judge.stuck},
	{"restarting", judge.restarting},
	{"failing-commits", judge.failingCommits},
	{"waiting", judge.waiting},
	{"stalled", judge.stalled},
	{"lagging", judge.lagging},
	{"rejecting", judge.rejecting},
}

// Statuses returns every status, from the worst.
func Statuses() (statuses []string) {
	for _, rule := range rules {
		statuses = append(statuses, rule.status)
	}
	return append(statuses, OK)
}

// Judge returns the job's health.
func Judge(f Facts, trend *Trend) *api.Health {
	if state := f.Summary.State; state != api.JobState_JOB_STATE_STOPPED && state != api.JobState_JOB_STATE_FINISHED {
		for i, rule := range rules {
			if found := rule.find(judge{f, trend}); found != nil {
				found.Status, found.Severity, found.Cause = rule.status, uint32(len(rules)-i), oneLine(found.Cause)
				return found
			}
		}
	}
	if n := rejected(f.Summary.Counters); n > 0 {
		return &api.Health{Status: OK, Cause: fmt.Sprintf("it has rejected %d of its records", n)}
	}
	return &api.Health{Status: OK}
}

func (j judge) failed() *api.Health {
	if j.Summary.State != api.JobState_JOB_STATE_FAILED {
		return nil
	}
	last := j.lastFailure(isRestart)
	if last == nil || !bytes.HasSuffix(j.Cause, last.Cause) {
		return &api.Health{Cause: string(j.Cause)} // It failed under another leader, or in a commit.
	}
	return blame(last)
}

func (j judge) stuck() *api.Health {
	for _, op := range j.Summary.Operators {
		if op.Hung != nil && j.age(op.Hung.SinceUnixMicros) >= stuckAfter {
			return j.culprit(op, op.Hung, fmt.Sprintf("a call in operator %q does not return", op.Operator))
		}
	}
	var usual time.Duration
	for _, c := range j.History {
		usual = max(usual, time.Duration(c.DurationMicros)*time.Microsecond)
	}
	if !j.PendingSince.IsZero() && j.Now.Sub(j.PendingSince) >= max(stuckAfter, slownessFactor*usual) {
		task, worker := j.Straggler()
		return &api.Health{
			Cause: "a checkpoint waits for " + cmp.Or(task, "a coordinator or the log"), Task: task, Worker: worker,
			SinceUnixMicros: j.PendingSince.UnixMicro(),
		}
	}
	aborted := j.lastFailure(func(f *api.JobStatus_Failure) bool { return f.Kind == "checkpoint" })
	latest := j.Summary.LastCheckpoint.GetTriggeredUnixMicros()
	if aborted != nil && aborted.UnixMicros > latest && j.age(latest) >= stuckAfter && j.DownSince.IsZero() {
		found := &api.Health{Cause: "its checkpoints fail: " + string(aborted.Cause), SinceUnixMicros: latest}
		found.Task, found.Worker = j.Straggler()
		return found
	}
	return nil
}

func (j judge) restarting() *api.Health {
	down := j.Summary.State == api.JobState_JOB_STATE_RESTORING && j.down()
	if !down && !j.trend.keepsFailing(j.Now) {
		return nil
	}
	if last := j.lastFailure(isRestart); last != nil && (!down || last.UnixMicros >= j.DownSince.UnixMicro()) {
		found := blame(last)
		found.SinceUnixMicros = j.trend.failingSince.UnixMicro()
		return found
	}
	task, worker := j.Straggler()
	return &api.Health{
		Cause: cmp.Or(task, "the job") + " has not finished restoring", Task: task, Worker: worker,
		SinceUnixMicros: j.DownSince.UnixMicro(),
	}
}

func (j judge) failingCommits() *api.Health { return j.slowCall("commit", "a commit") }

func (j judge) waiting() *api.Health {
	if j.Summary.State != api.JobState_JOB_STATE_WAITING {
		return nil
	}
	return &api.Health{Cause: "no worker is attached", SinceUnixMicros: j.DownSince.UnixMicro()}
}

func (j judge) stalled() *api.Health {
	for _, op := range j.Summary.Operators {
		if c := op.Source.GetFailing(); c != nil && j.age(c.SinceUnixMicros) >= failingAfter {
			return j.culprit(op, c, fmt.Sprintf("%s (split %q of %q backs off)", c.Error, c.Split, op.Operator))
		}
		if c := op.Source.GetQuietest(); c != nil && j.age(c.SinceUnixMicros) >= quietAfter {
			return j.culprit(op, c, fmt.Sprintf("split %q of %q makes no progress", c.Split, op.Operator))
		}
	}
	return j.slowCall("discover", "the discovery")
}

func (j judge) lagging() *api.Health {
	for _, lag := range j.Summary.Lags {
		if behind := time.Duration(lag.Millis) * time.Millisecond; behind >= lagAfter {
			return &api.Health{Cause: fmt.Sprintf("source %q is %s behind", lag.Operator, behind.Round(time.Second))}
		}
	}
	if since := j.trend.growingSince; len(j.Summary.Lags) > 0 && !since.IsZero() && j.Now.Sub(since) >= lagAfter {
		return &api.Health{Cause: "its input grows faster than it reads", SinceUnixMicros: since.UnixMicro()}
	}
	return nil
}

func (j judge) rejecting() *api.Health {
	if j.trend.lastRejected.IsZero() || j.Now.Sub(j.trend.lastRejected) >= memory {
		return nil
	}
	return &api.Health{
		Cause:           fmt.Sprintf("it has rejected %d of its records", rejected(j.Summary.Counters)),
		SinceUnixMicros: j.trend.rejectingSince.UnixMicro(),
	}
}

func (j judge) slowCall(kind, what string) *api.Health {
	i := slices.IndexFunc(j.SlowCalls, func(c *api.JobStatus_SlowCall) bool { return c.Kind == kind })
	if i < 0 {
		return nil
	}
	call := j.SlowCalls[i]
	cause := fmt.Sprintf("%s of %q does not return", what, call.Operator)
	if len(call.Error) > 0 {
		cause = fmt.Sprintf("%s of %q fails: %s", what, call.Operator, call.Error)
	}
	return &api.Health{Cause: cause, Worker: call.Worker, SinceUnixMicros: j.Now.UnixMicro() - int64(call.AgeMicros)}
}

func (j judge) culprit(op *api.OperatorFigures, c *api.Culprit, cause string) *api.Health {
	return &api.Health{
		Cause: cause, Task: j.Locate(op.Operator, c.Subtask), Worker: c.Worker, SinceUnixMicros: c.SinceUnixMicros,
	}
}

func (j judge) lastFailure(match func(*api.JobStatus_Failure) bool) *api.JobStatus_Failure {
	for _, f := range slices.Backward(j.Failures) {
		if match(f) {
			return f
		}
	}
	return nil
}

func (j judge) down() bool { return !j.DownSince.IsZero() && j.Now.Sub(j.DownSince) >= downAfter }

func (j judge) age(unixMicros int64) time.Duration { return j.Now.Sub(time.UnixMicro(unixMicros)) }

// isRestart reports a failure that restarts the job or a part of it, and is not just the echo of another's.
func isRestart(f *api.JobStatus_Failure) bool {
	return (f.Kind == "task" || f.Kind == "worker" || f.Kind == "global") && f.Reason != "edge" && f.Reason != "request"
}

func blame(f *api.JobStatus_Failure) *api.Health {
	found := &api.Health{Cause: string(f.Cause), Worker: f.Worker, SinceUnixMicros: f.UnixMicros}
	switch f.Kind {
	case "task":
		found.Task = f.Subject
	case "worker":
		found.Cause = "a worker was lost: " + found.Cause
	}
	return found
}

// oneLine joins a cause's first lines, so that a command's own error shows too. It leaves out stacks, lists
// and their headings, and cuts the result short in valid UTF-8.
func oneLine(cause string) string {
	var kept []string
	for line := range strings.Lines(cause) {
		if len(kept) == 0 ||
			len(kept) < causeLines && line[0] > ' ' && line[0] != '-' && !strings.HasSuffix(line, ":\n") {
			kept = append(kept, strings.TrimSpace(line))
		}
	}
	line := strings.Join(kept, " ")
	if len(line) > maxCause {
		line = line[:maxCause] + "…"
	}
	return strings.ToValidUTF8(line, "?")
}
