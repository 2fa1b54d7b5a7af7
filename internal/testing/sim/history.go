package sim

import (
	"bytes"
	"errors"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/record"
)

// fullOutbox is the number of commits at which checkpoints are held back.
const fullOutbox = 256

// history records what has really happened in a run. The checks compare the system's behaviour with it.
type history struct {
	completed map[checkpointID]*completion
	triggered map[checkpointID]trigger
	aborted   map[checkpointID]bool
	// highest is the highest id triggered in each epoch. The key's id is the epoch.
	highest  map[checkpointID]uint64
	deployed map[attemptID]bool
	finished [maxSplits]bool // whether any completed checkpoint held the split's end

	// marks and published model the system that the job writes to. A sink's mark is the highest checkpoint that it
	// has committed, and a commit takes effect only if its checkpoint is higher.
	marks     map[string]uint64
	published map[token][][]byte

	savepoints []*savepoint
	exporters  map[string]*shell
	// ended holds the operations that have ended, which a deleted job no longer shows.
	ended map[string]*api.Operation
}

type (
	checkpointID struct{ job, id uint64 }
	attemptID    struct{ job, epoch, number uint64 }
	token        struct {
		sink       string
		checkpoint uint64
	}
	trigger struct {
		epoch uint64
		kind  api.CheckpointKind
	}
)

// completion is a completed checkpoint.
type completion struct {
	// commits holds its own commits, and those of all the checkpoints and savepoints that it continues from.
	commits []*api.Commit
	// positions holds the next record of each split that has an owner or is finished.
	positions []int
	allRead   bool
}

func (c *completion) isAllRead() bool { return c != nil && c.allRead }

func newHistory() history {
	return history{
		completed: map[checkpointID]*completion{},
		triggered: map[checkpointID]trigger{},
		aborted:   map[checkpointID]bool{},
		highest:   map[checkpointID]uint64{},
		deployed:  map[attemptID]bool{},
		marks:     map[string]uint64{},
		published: map[token][][]byte{},
		exporters: map[string]*shell{},
		ended:     map[string]*api.Operation{},
	}
}

func (w *world) publish(c *api.Commit) {
	t := token{c.Sink, c.Checkpoint}
	items, repeated := w.published[t]
	switch mark := w.marks[c.Sink]; {
	case repeated && !slices.EqualFunc(items, c.Items, bytes.Equal):
		w.violate("token %v is committed with other items than before", t)
	case repeated && c.Checkpoint < mark:
		w.reach(pathCommitOvertaken)
	case repeated:
		w.reach(pathCommitRepeated)
	case c.Checkpoint < mark:
		w.violate("token %v is committed for the first time after checkpoint %d", t, mark)
	default:
		w.marks[c.Sink], w.published[t] = c.Checkpoint, c.Items
	}
}

// checkApplied checks what one command did to the job's record.
func (w *world) checkApplied(cmd *api.Command, before *api.JobRecord, result fsm.Result) {
	after := w.log.job()
	if result.Err != nil {
		if after != before || len(result.Garbage) > 0 {
			w.violate("the rejected command %v changed the state", cmd)
		}
		if unknown := (*fsm.UnknownFilesError)(nil); errors.As(result.Err, &unknown) {
			w.reach(pathUnknownFiles)
		}
		return
	}
	if before == nil || after == nil || after == before {
		return
	}
	if cmd.Epoch != before.Epoch {
		w.violate("a command of epoch %d was applied in epoch %d: %v", cmd.Epoch, before.Epoch, cmd)
	}
	switch latest, was := record.Latest(after).GetId(), record.Latest(before).GetId(); {
	case cmd.GetComplete() != nil:
		if len(cmd.GetComplete().Reused) > 0 {
			w.reach(pathPiecesLeftOut)
		}
		w.checkCompletion(cmd.GetComplete(), before, after)
	case latest != was && latest == cmd.GetAccept().GetCheckpoint():
		w.reach(pathResumedOlder)
	case latest != was:
		w.violate("%v took the job from checkpoint %d to %d", cmd, was, latest)
	}
	for _, c := range before.Outbox {
		kept := slices.ContainsFunc(after.Outbox,
			func(o *api.Commit) bool { return o.Sink == c.Sink && o.Checkpoint == c.Checkpoint })
		if !kept && w.published[token{c.Sink, c.Checkpoint}] == nil {
			w.violate("%v dropped the commit %v, which never took effect", cmd, c)
		}
	}
	w.checkOperations(before, after)
	if after.Epoch == before.Epoch && after.EndId > before.EndId {
		w.reach(pathMoreIDs)
	}
	if len(after.Outbox) > len(before.Outbox) && len(after.Outbox) >= fullOutbox {
		w.reach(pathOutboxFull)
		pending := int(after.Spec.Checkpoints.MaxConcurrent) * len(after.Spec.Operators)
		if len(after.Outbox) > fullOutbox+pending {
			w.violate("the outbox has grown to %d commits", len(after.Outbox))
		}
	}
	if after.Spec.Revision > before.Spec.Revision {
		w.reach(pathUpgraded)
	}
	if after.Phase != before.Phase && after.Phase == api.Phase_PHASE_FAILED {
		w.reach(pathFailed)
	}
	if before.Phase == api.Phase_PHASE_ACTIVE &&
		(after.Phase == api.Phase_PHASE_STOPPING || after.Phase == api.Phase_PHASE_STOPPED) {
		if w.reach(pathStopped); !slices.ContainsFunc(before.Operations, wantsStop) {
			w.violate("%v stops the job, and no operation asks for that", cmd)
		}
	}
}

func wantsStop(op *api.Operation) bool {
	return op.Kind == api.OperationKind_OPERATION_KIND_STOP && !op.Ended && op.Pinned == nil
}

func (w *world) checkOperations(before, after *api.JobRecord) {
	for _, op := range before.Operations {
		if !op.Ended && record.Operation(after, op.Id) == nil {
			w.violate("operation %v vanished", op)
		}
	}
	for _, op := range after.Operations {
		// A higher revision may restart a stopped job while its savepoint is copied. So a stop with a savepoint is
		// checked when its checkpoint is pinned, and one without when it ends.
		stopped := op.Pinned != nil && record.Operation(before, op.Id).GetPinned() == nil ||
			op.Ended && len(op.Error)+len(op.Url) == 0 && w.ended[op.Id] == nil
		if op.Kind == api.OperationKind_OPERATION_KIND_STOP && stopped && !record.AtRest(after) {
			w.violate("operation %v takes the job for stopped while it is %v", op, after.Phase)
		}
		if !op.Ended || w.ended[op.Id] != nil {
			continue
		}
		w.ended[op.Id] = op
		saved := w.savepointAt(string(op.Url))
		switch {
		case len(op.Error) > 0:
			w.reach(pathOperationFailed)
		case len(op.Url) > 0 && (saved == nil || saved.meta.Checkpoint.Id != op.Checkpoint):
			w.violate("operation %v succeeded without its savepoint", op)
		}
	}
}

func (w *world) checkCompletion(cmd *api.Command_Complete, before, after *api.JobRecord) {
	c := record.Latest(after)
	id := checkpointID{after.Id, c.GetId()}
	if id.id != cmd.Checkpoint.Id || id.id <= before.LastCompleted || w.aborted[id] {
		w.violate("checkpoint %d completed after %d (aborted: %t), and the latest is %d", cmd.Checkpoint.Id,
			before.LastCompleted, w.aborted[id], id.id)
	}
	w.stats.Checkpoints++
	base := w.completed[checkpointID{before.Id, record.Latest(before).GetId()}]
	done := &completion{}
	if before.Origin != nil {
		base = w.savepointAt(string(before.Origin.Url)).of
		if w.reach(pathImported); len(cmd.Imported) > 0 {
			w.reach(pathImportedCommits)
		}
	} else if w.triggered[id].epoch != before.Epoch {
		w.violate("checkpoint %d completed in epoch %d, and was triggered in %d", id.id, before.Epoch,
			w.triggered[id].epoch)
	}
	if base != nil {
		done.commits = slices.Clip(base.commits)
	}
	for _, commit := range after.Outbox {
		if commit.Checkpoint == id.id {
			done.commits = append(done.commits, commit)
		}
	}
	if previous := record.Latest(before); len(previous.GetOperators()) > 0 &&
		len(previous.Operators[0].Subtasks) != len(c.Operators[0].Subtasks) {
		w.reach(pathRescaled)
	}
	w.completed[id] = done
	w.checkCut(c, done)
	if before.Origin != nil {
		return
	}
	w.checkSeeks(c, after.SplitOrders)
	if base != nil {
		w.checkPauses(before.SplitOrders, base.positions, done.positions)
	}
}
