package job

import (
	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/node/job/recovery"
)

// Incident is the effect that reports a failure or an abort, for logs and metrics.
type Incident struct {
	Kind   Kind
	Reason Reason
	// Subject and Cause are text for people.
	Subject, Cause string
	// Worker is the one on which it happened, if any.
	Worker string
	// Fatal marks what fails the job in place of restarting it.
	Fatal bool
	// Routine marks what is no failure in itself, such as a move or the abort that a restart causes.
	Routine bool
}

// Kind is what an incident happened to. Its values appear in a job's status.
type Kind string

// The kinds of incident.
const (
	KindTask       Kind = "task"
	KindWorker     Kind = "worker"
	KindCheckpoint Kind = "checkpoint"
	KindCommit     Kind = "commit"
	// KindGlobal is a global restore.
	KindGlobal Kind = "global"
)

// Reason is why an incident happened. Its values appear in logs, and those of aborts as labels of a metric.
type Reason string

// Why a task restarts, a worker is dropped or a commit is tried again.
const (
	reasonError      Reason = "error"
	reasonBrokenEdge Reason = "edge"
	reasonRequested  Reason = "request"
	reasonMove       Reason = "move"
	reasonLost       Reason = "lost"
)

// Why a checkpoint aborts. A commit can time out too.
const (
	reasonTimeout       Reason = "timeout"
	reasonDeclined      Reason = "declined"
	reasonTooLarge      Reason = "size"
	reasonUnknownFiles  Reason = "files"
	reasonStopExpired   Reason = "deadline"
	reasonSubsumed      Reason = "subsumed"
	reasonTaskRestart   Reason = "restart"
	reasonGlobalRestore Reason = "restore"
)

// Why a global restore begins.
const (
	// reasonChange is a rescale, an upgrade or the end of an import.
	reasonChange             Reason = "change"
	reasonCoordinator        Reason = "coordinator"
	reasonEndingAborted      Reason = "ending"
	reasonTooManyAborts      Reason = "checkpoints"
	reasonCompletionRejected Reason = "rejected"
	reasonRivalLeader        Reason = "rival"
)

// report emits an incident, and keeps it for the job's status unless it is routine.
func (j *Job) report(in Incident) {
	in.Cause = recovery.Clip(in.Cause)
	j.emit(in)
	if !in.Routine {
		failure := &api.JobStatus_Failure{
			UnixMicros: j.now.UnixMicro(),
			Kind:       string(in.Kind),
			Subject:    in.Subject,
			Cause:      []byte(in.Cause),
			Epoch:      j.record.Epoch,
			Reason:     string(in.Reason),
			Worker:     in.Worker,
			Fatal:      in.Fatal,
		}
		j.failures.Add(failure)
		j.trend.Failed(failure)
	}
}
