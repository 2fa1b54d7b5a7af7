package job

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/reuse"
	"github.com/coordd/coordd/internal/node/job/pending"
)

// maxUnknownFiles is how many keys fit in the message that aborts a checkpoint, however long they are. Workers learn
// of the others when the next checkpoint is rejected too, or restore from files that are registered.
const maxUnknownFiles = 32 << 10

// proposeCompletion proposes the oldest checkpoint that has all its parts.
//
// A checkpoint is complete when the log has applied this command, and not before. That is why a deposed leader
// cannot complete one: Raft does not commit its proposal, and the state machine rejects a command from an epoch
// that a later leader has ended.
func (j *Job) proposeCompletion() {
	e := j.epoch
	if e == nil {
		return
	}
	if e.imported != nil {
		j.proposeImport()
		return
	}
	c := e.pending.Ready()
	if c == nil {
		return
	}
	complete, reports := e.pending.Assemble(c, j.record.LastCompleted, j.now)
	if err := cmp.Or(pending.CheckSize(complete, j.format()), e.pending.CheckTasks(c)); err != nil {
		j.abort(c, abortCause{reason: reasonTooLarge, text: err.Error()})
		j.wakeAtOnce()
		return
	}
	if j.format() >= format.V2 {
		reuse.LeaveOut(complete, record.Latest(j.record))
	}
	e.pending.SetProposed(c, true)
	j.propose(&api.Command{Change: &api.Command_Complete_{Complete: complete}}, func(rejected error) {
		e.pending.SetProposed(c, false)
		sameEpoch := j.epoch == e
		switch {
		case rejected == nil:
			j.reply(j.clients.TakeBoundUpTo(c.ID()), Reply{Checkpoint: c.ID()})
			if sameEpoch {
				j.onCompleted(c, reports)
			}
		case sameEpoch:
			j.onCompletionRejected(c, rejected)
		default:
			j.clients.Unbind(c.ID())
		}
	})
}

// onCompleted tells the tasks and coordinators. They must not learn of it before the log has applied it: they drop
// the committables and assignments that it covers, which would be lost if it then failed to complete.
func (j *Job) onCompleted(c *pending.Checkpoint, reports pending.Reports) {
	e := j.epoch
	e.pending.ResetFailures()
	e.lags = c.Lags()
	j.trend.Completed(j.now, record.Latest(j.record), e.lags, j.breakDown)
	for _, older := range e.pending.Abortable() {
		if older.ID() < c.ID() {
			j.abort(older, abortCause{reason: reasonSubsumed, text: "a newer one completed", harmless: true})
		}
	}
	e.pending.Remove(c, j.now)
	completed := &api.LeaderMessage_Completed{Checkpoint: c.ID(), CommittedBelow: j.committedBelow()}
	j.broadcast(&api.LeaderMessage{Body: &api.LeaderMessage_Completed_{Completed: completed}})
	for _, op := range e.tasks.Coordinators() {
		j.emit(Call{Operator: op.Name, Method: Completed{Checkpoint: c.ID(), Reports: reports[op.Name]}})
		e.pending.AddLateReports(op.Name, reports[op.Name])
	}
	if c.Ending() {
		// The attempts end by themselves when they have handled the completion.
		e.forgetAttempts(e.tasks.Live())
	}
}

func (j *Job) onCompletionRejected(c *pending.Checkpoint, err error) {
	var unknown *fsm.UnknownFilesError
	if errors.As(err, &unknown) {
		keys := unknown.Keys[:min(len(unknown.Keys), maxUnknownFiles)]
		j.abort(c, abortCause{reason: reasonUnknownFiles, text: err.Error(), unknownFiles: keys})
		return
	}
	j.restoreAfterDelay(reasonCompletionRejected, fmt.Sprintf("the log rejected checkpoint %d: %v", c.ID(), err))
}
