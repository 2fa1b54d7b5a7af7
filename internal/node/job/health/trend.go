package health

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/counter"
)

const (
	// memory is how long a failure, a reject or a slow checkpoint is remembered.
	memory = 5 * time.Minute
	// A job keeps failing after so many failures, each within memory of the last, until it has run for recoveredAfter.
	repeatedFailures = 3
	recoveredAfter   = time.Minute
	// rejectsEvery and backlogEvery keep the cost of a checkpoint low, and smooth out a backlog's ups and downs.
	rejectsEvery = time.Second
	backlogEvery = 10 * time.Second
	slowestTasks = 6
)

// Trend is what a leader remembers of a job's recent past. The zero value remembers nothing.
type Trend struct {
	failures                  int
	failingSince, lastFailure time.Time

	rejected                     uint64
	rejectsCounted               time.Time
	rejectingSince, lastRejected time.Time

	backlog                      uint64
	backlogCounted, growingSince time.Time

	slowest *api.Breakdown
}

// Failed notes a failure.
func (t *Trend) Failed(f *api.JobStatus_Failure) {
	if !isRestart(f) {
		return
	}
	now := time.UnixMicro(f.UnixMicros)
	if now.Sub(t.lastFailure) >= memory {
		t.failures, t.failingSince = 0, now
	}
	t.failures, t.lastFailure = t.failures+1, now
}

func (t *Trend) keepsFailing(now time.Time) bool {
	return t.failures >= repeatedFailures && now.Sub(t.lastFailure) < recoveredAfter
}

// BeginEpoch takes the rejects in the checkpoint that the job starts from, which may be nil, as old news.
func (t *Trend) BeginEpoch(restored *api.Checkpoint) { t.rejected = rejected(Counters(restored)) }

// Completed notes a checkpoint, and the lags that its sources reported. breakDown is called only if it is the
// slowest of late.
func (t *Trend) Completed(
	now time.Time,
	c *api.Checkpoint,
	lags []*api.JobSummary_Lag,
	breakDown func(*api.Checkpoint) *api.Breakdown,
) {
	if s := t.slowest; s == nil || c.DurationMicros > s.DurationMicros ||
		now.Sub(time.UnixMicro(s.TriggeredUnixMicros)) >= memory {
		t.slowest = breakDown(c)
	}
	if now.Sub(t.rejectsCounted) >= rejectsEvery {
		t.countRejects(now, rejected(Counters(c)))
	}
	if now.Sub(t.backlogCounted) >= backlogEvery {
		t.countBacklog(now, lags)
	}
}

func (t *Trend) countRejects(now time.Time, n uint64) {
	if n > t.rejected {
		if now.Sub(t.lastRejected) >= memory {
			t.rejectingSince = now
		}
		t.lastRejected = now
	}
	t.rejected, t.rejectsCounted = n, now
}

func (t *Trend) countBacklog(now time.Time, lags []*api.JobSummary_Lag) {
	var backlog uint64
	for _, lag := range lags {
		backlog += cmp.Or(lag.Records, lag.Bytes)
	}
	switch {
	case backlog <= t.backlog:
		t.growingSince = time.Time{}
	case t.growingSince.IsZero():
		t.growingSince = now
	}
	t.backlog, t.backlogCounted = backlog, now
}

// Slowest returns the slowest of the recent checkpoints, or nil.
func (t *Trend) Slowest() *api.Breakdown { return t.slowest }

// Counters returns the sums of a checkpoint's counters.
func Counters(c *api.Checkpoint) (sums []*api.JobSummary_Counter) {
	for _, total := range counter.Sum(c) {
		sums = append(sums, &api.JobSummary_Counter{Operator: total.Operator, Name: total.Name, Value: total.Value})
	}
	return sums
}

// rejected sums the counters of rejected records, which are those whose name ends in "rejected".
func rejected(counters []*api.JobSummary_Counter) (n uint64) {
	for _, c := range counters {
		if strings.HasSuffix(c.Name, "rejected") {
			n += c.Value
		}
	}
	return n
}

// BreakDown returns the slowest tasks of a checkpoint. locate gives the name and the worker of a subtask's task.
func BreakDown(c *api.Checkpoint, locate func(operator string, subtask uint32) (task, worker string)) *api.Breakdown {
	type timed struct {
		operator string
		subtask  int
		timings  *api.Timings
	}
	total := func(t timed) uint64 {
		return t.timings.StartDelay + t.timings.Alignment + t.timings.Capture + t.timings.Upload
	}
	var all []timed
	for _, op := range c.Operators {
		for i, subtask := range op.Subtasks {
			if subtask.GetTimings() != nil {
				all = append(all, timed{op.Name, i, subtask.Timings})
			}
		}
	}
	slices.SortFunc(all, func(a, b timed) int { return cmp.Compare(total(b), total(a)) })
	b := &api.Breakdown{Checkpoint: c.Id, TriggeredUnixMicros: c.TriggeredUnixMicros, DurationMicros: c.DurationMicros}
	for _, t := range all[:min(len(all), slowestTasks)] {
		task := &api.Breakdown_Task{Timings: t.timings}
		task.Name, task.Worker = locate(t.operator, uint32(t.subtask))
		b.Tasks = append(b.Tasks, task)
	}
	return b
}
