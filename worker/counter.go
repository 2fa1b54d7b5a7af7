package worker

import "github.com/coordd/coordd/internal/runtime/task"

// Counter is a number that the job keeps about itself, such as rows rejected. It is part of every
// checkpoint, so it counts each record exactly once through failures, rescaling and savepoints.
// `coordd job show` and the metrics give its sum over the operator's subtasks, as of the latest checkpoint.
type Counter struct{ value *task.Counter }

// Counter returns the subtask's counter of that name, and may be called from any goroutine. A name
// has 1 to 64 of a-z, 0-9 and '_', and starts with a letter. An operator may have 64 counters.
// Breaking either rule fails the job.
func (t *Task) Counter(name string) *Counter { return &Counter{t.subtask.Counter(name)} }

// Add raises the counter. Call it from the handler's callbacks. Elsewhere the count would not be in
// step with checkpoints: a source uses [Reader.Count], and a sink counts before [Snapshot.Prepare].
func (c *Counter) Add(n uint64) { c.value.Add(n) }

// Gauge is a number that the job shows about itself right now, such as open sessions. No checkpoint
// holds it, so it starts at zero in each attempt. `coordd job show` and the metrics give its sum over
// the operator's running subtasks, about a second old.
type Gauge struct{ value *task.Gauge }

// Gauge returns the subtask's gauge of that name, and may be called from any goroutine. Names and
// their number are limited as for [Task.Counter].
func (t *Task) Gauge(name string) *Gauge { return &Gauge{t.subtask.Gauge(name)} }

// Set replaces the gauge's value, and may be called from any goroutine. It ignores NaN and infinities.
func (g *Gauge) Set(value float64) { g.value.Set(value) }
