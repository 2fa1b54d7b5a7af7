package worker

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/storage/state"
)

// Task describes one attempt of a subtask.
type Task struct {
	// ClusterID and JobID tell this job from every other of the same name.
	ClusterID string
	JobID     uint64
	// Operator is the operator's name.
	Operator string
	// Index is the subtask's number, from 0 to Parallelism-1.
	Index       int
	Parallelism int
	// AttemptID is never used again, by any job of any cluster, and is safe in a file name.
	// Operators that are chained together share it.
	AttemptID string
	// Restored is the checkpoint that the attempt starts from, or 0.
	Restored uint64
	// Log is the worker's logger, with the names of the job and the subtask.
	Log hclog.Logger
	// Notices are those of the operator on this worker.
	Notices Notices

	subtask *task.Subtask
	state   *state.Operator
}

func newTask(s *task.Subtask) *Task {
	return &Task{
		ClusterID: s.ClusterID, JobID: s.JobID, Operator: s.Operator, Index: s.Index, Parallelism: s.Parallelism,
		AttemptID: s.AttemptID, Restored: s.Restored, Log: s.Log, Notices: Notices{s.Notices},
		subtask: s, state: s.State,
	}
}

// Now is the time by which timers fire, entries expire and batches end. It is the machine's clock,
// except in package workertest, where the test moves it. It may be called from any goroutine.
func (t *Task) Now() time.Time { return t.subtask.Now() }

// Request sends up to 1 MiB to the operator's coordinator at once. It is not stored, so a new
// attempt must ask again. It may be called from Open, and from any goroutine.
func (t *Task) Request(payload []byte) error { return t.subtask.Request(payload) }

// Report sends up to 1 MiB to the operator's coordinator with the subtask's next snapshot, or with
// the current one if called from [Handler.Snapshot]. It arrives exactly once, when that snapshot
// or a later one is complete. Call it from the handler's callbacks.
func (t *Task) Report(payload []byte) error { return t.subtask.Report(payload) }

// LeavesBehind says what the job has made in another system and does not remove itself, such as a
// replication slot, and how to remove it. The text, up to 1,000 bytes, is kept in checkpoints for
// whoever deletes the job. It replaces the subtask's earlier or restored text, and "" removes that.
// It may be called from any goroutine.
func (t *Task) LeavesBehind(text string) { t.subtask.LeavesBehind(text) }

// Snapshot is a subtask's part in one checkpoint. It is valid until [Handler.Snapshot] returns.
type Snapshot struct {
	// ID is the checkpoint's id. Ids rise, with gaps.
	ID uint64
	// Last is set when the job stops or finishes with this checkpoint: no record follows.
	Last bool

	capture  *task.Capture
	state    *state.Snapshot
	operator *state.Operator
}

// Prepare runs work while records flow again. The work makes output durable without publishing it,
// and returns a committable: up to 1 MiB that describe the output to [Operator.Commit], or nothing.
//
// An attempt's work runs one at a time, in order, and the checkpoint waits for it. An abort does
// not cancel it: the committable goes with the next checkpoint. An error fails the attempt.
func (s *Snapshot) Prepare(work func(context.Context) ([]byte, error)) { s.capture.Prepare(work) }

// Fatal marks an error that a restart cannot mend. Returned from Open, Read, Discover, Prepare's
// work, Commit or a handler's callback, it fails the job, which keeps its checkpoints and the commits
// not yet made until someone resumes it. Fatal(nil) is nil.
func Fatal(err error) error { return task.Fatal(err) }
