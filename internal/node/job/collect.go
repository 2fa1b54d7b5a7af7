package job

import (
	"errors"
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/node/job/pending"
	"github.com/coordd/coordd/internal/node/job/recovery"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

func (j *Job) onCoordinatorCaptured(in CoordinatorCaptured) {
	if !j.isCurrent(in.Instance) {
		return
	}
	e := j.epoch
	isNew := e.events.MarkCaptured(in.Operator, in.Checkpoint)
	if c := e.pending.Get(in.Checkpoint); c != nil && isNew {
		if e.pending.AddCapture(c); c.Captured() {
			j.releaseEvents()
		}
	}
}

func (j *Job) onCoordinatorStored(in CoordinatorStored) {
	var c *pending.Checkpoint
	if j.isCurrent(in.Instance) {
		c = j.epoch.pending.Get(in.Checkpoint)
	}
	switch {
	case c == nil:
		j.discardIfOver(in.Checkpoint, in.Pieces)
	case c.StoredBy(in.Operator):
	case in.Err != nil:
		cause := fmt.Sprintf("the coordinator of %q declined: %v", in.Operator, in.Err)
		j.abort(c, abortCause{reason: reasonDeclined, text: cause, storageMissing: in.StorageMissing})
	default:
		j.epoch.pending.AddStored(c, in.Operator, in.Pieces)
	}
}

// onAck takes a task's acknowledgement. An error means that its worker has broken the protocol.
func (j *Job) onAck(a *tasks.Attempt, ack *api.WorkerMessage_Ack) error {
	e := j.epoch
	c := e.pending.Get(ack.Checkpoint)
	if c == nil {
		j.discardLateAck(ack)
		return nil
	}
	if c.AckedBy(a.Task) {
		return nil
	}
	if err := e.addAck(c, a, ack); err != nil {
		return fmt.Errorf("task %s, checkpoint %d: %w", a.Task.Key, c.ID(), err)
	}
	j.sendAll(e.events.MarkPassed(a, c.ID()))
	if err := c.CheckSize(j.format()); err != nil {
		j.abort(c, abortCause{reason: reasonTooLarge, text: err.Error()})
	}
	return nil
}

func (e *epoch) addAck(c *pending.Checkpoint, a *tasks.Attempt, ack *api.WorkerMessage_Ack) error {
	if !e.events.MayAck(a, c) {
		return errors.New("it acknowledged before its trigger")
	}
	return e.pending.AddAck(c, a.Task, ack)
}

func (j *Job) onDecline(a *tasks.Attempt, decline *api.WorkerMessage_Decline) {
	if c := j.epoch.pending.Get(decline.Checkpoint); c != nil && !c.AckedBy(a.Task) {
		cause := fmt.Sprintf("task %s declined: %s", a.Task.Key, recovery.Clip(string(decline.Reason)))
		j.abort(c, abortCause{reason: reasonDeclined, text: cause, harmless: decline.Harmless})
	}
}

func (j *Job) discardLateAck(ack *api.WorkerMessage_Ack) {
	for _, part := range ack.Operators {
		j.discardIfOver(ack.Checkpoint, part.Pieces)
	}
}

// discardIfOver gives up files that arrived late, if their checkpoint can no longer complete. Should it have
// completed, the record names the files, and the shell keeps them.
func (j *Job) discardIfOver(id uint64, pieces []*api.Piece) {
	ended := j.epoch != nil && j.epoch.pending.Ended(id)
	if ended || id < j.record.FirstId || id <= j.record.LastCompleted {
		j.discard(j.files().Own(id, pieces))
	}
}
