package task

import (
	"errors"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
)

const (
	maxMailboxBytes = 256 << 20
	// stepOverhead is about what a step in the mailbox costs beside its payload.
	stepOverhead = 128
)

var (
	errMailboxFull = errors.New("256 MiB of the leader's messages are waiting: " +
		"a callback is stuck, or the coordinator sends events faster than they are handled")

	errRestoring  = errors.New("the subtask is not ready: it is restoring its state")
	errTookLast   = errors.New("the subtask has taken its last snapshot")
	errSplitsLeft = errors.New("the job cannot finish: the source still has splits to read")
)

// post adds a step to the mailbox. It fails the attempt rather than wait for room, because the caller must stay free
// to read the abort or the cancellation that would unblock a stuck chain.
func (a *Attempt) post(size int, step func() error) {
	if a.life.ctx.Err() == nil && !a.mailbox.Push(step, size+stepOverhead, maxMailboxBytes) {
		a.life.fail(errMailboxFull)
	}
}

// Trigger starts the attempt's part in a checkpoint. It goes through the mailbox like the events, so the snapshot
// holds exactly the events that the coordinator sent before its own snapshot.
func (a *Attempt) Trigger(t *api.LeaderMessage_Trigger) {
	if !a.link.isRunning() {
		a.link.declineHarmlessly(t.Checkpoint, errRestoring)
		return
	}
	a.post(0, func() error {
		switch source := a.chain.source; {
		case t.Checkpoint <= a.checkpoints.begun(): // a repeat
		case a.checkpoints.tookLast():
			a.link.declineHarmlessly(t.Checkpoint, errTookLast)
		case source == nil:
			a.edges.inbox.Trigger(t.Checkpoint) // the snapshot also needs the barriers
		case t.Kind == api.CheckpointKind_CHECKPOINT_KIND_FINAL && len(source.splits.Owned()) > 0:
			a.link.decline(t.Checkpoint, errSplitsLeft)
		default:
			barrier := checkpoint.Barrier{ID: t.Checkpoint, Kind: t.Kind, TriggeredUnixMicros: t.TriggeredUnixMicros}
			return a.snapshot(barrier, time.Now(), 0)
		}
		return nil
	})
}

// Event passes on a coordinator's message. One that comes after the last snapshot is dropped: no checkpoint would
// hold its effects, and the coordinator is reset to that same checkpoint.
func (a *Attempt) Event(e *api.LeaderMessage_Event) {
	a.post(len(e.Payload), func() error {
		if a.checkpoints.tookLast() {
			return nil
		}
		return a.chain.event(e.Operator, e.Payload)
	})
}

// Steer replaces the split orders in force. It is the first step of every attempt, and a source reads nothing before it.
func (a *Attempt) Steer(orders []*api.SplitOrder) {
	a.post(0, func() error {
		if s := a.chain.source; s != nil && s.ctx.Err() == nil {
			s.jobName = a.env.Spec.Name
			s.splits.SetOrders(s.Operator, orders, s.canSeek)
			s.schedule()
		}
		return nil
	})
}

// Completed takes effect at once. The handlers are told through the mailbox.
func (a *Attempt) Completed(id uint64) {
	news := a.checkpoints.completed(id)
	a.edges.release(id, id+1)
	if !news || !a.link.isRunning() {
		return
	}
	a.chain.keeper.Completed(id)
	ending := a.Ending()
	a.post(0, func() error {
		err := a.chain.completed(id)
		if err == nil && ending {
			a.Cancel()
		}
		return err
	})
}

// Aborted takes effect at once, even if the chain is busy: it cancels the checkpoint's upload, and frees the inputs
// that wait for its barrier, which may never come. The checkpoint's committables are kept: see package acks. The
// handlers are told through the mailbox.
func (a *Attempt) Aborted(m *api.LeaderMessage_Aborted) {
	news := a.checkpoints.aborted(m.Checkpoint, m.LowestPending)
	a.edges.release(m.Checkpoint, m.LowestPending)
	if !a.link.isRunning() || m.Checkpoint == a.checkpoints.lastCompleted() {
		return
	}
	a.chain.keeper.Aborted(m.Checkpoint, m.UnknownFiles)
	if news {
		a.post(0, func() error { return a.chain.aborted(m.Checkpoint) })
	}
}
