package fsm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/filekey"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/reuse"
	"github.com/coordd/coordd/internal/model/steering"
)

// keptHistory is how many summaries a job keeps, so that a watcher misses none across a leader change.
const keptHistory = 120

// UnknownFilesError rejects a checkpoint that names files which are neither its own nor registered,
// and so may already be deleted.
type UnknownFilesError struct {
	Keys []string
}

// Error counts the files and names the first.
func (e *UnknownFilesError) Error() string {
	return fmt.Sprintf("it reuses %d files that are no longer registered, such as %q", len(e.Keys), e.Keys[0])
}

// complete makes a checkpoint the latest. Its state and its output enter the record in one step, so no restore can
// see one without the other.
func (c *change) complete(cmd *api.Command_Complete) error {
	if err := c.restoreReused(cmd); err != nil {
		return err
	}
	done := cmd.Checkpoint
	if err := c.checkCompletion(cmd); err != nil {
		return err
	}
	c.fillOutbox(cmd)
	c.LastCompleted = done.Id
	var garbage []string
	c.Retained, garbage = c.files.Retain(c.Retained, done, int(c.Spec.Checkpoints.GetRetained()))
	c.garbage = append(c.garbage, garbage...)

	summary := record.Summarize(done)
	summary.EpochCause, c.EpochCause = c.EpochCause, ""
	// This append may write to the array of the record before. That is safe: it writes past that record's end, and
	// only the latest record is ever appended to.
	c.History = append(c.History[max(0, len(c.History)+1-keptHistory):], summary)

	// Before any pin, so that a savepoint holds each split order either in its state or as waiting.
	c.SplitOrders = steering.Settle(c.SplitOrders, done)
	if c.Origin != nil {
		c.SplitOrders = cmd.SplitOrders
	}
	c.Origin = nil
	switch done.Kind {
	case api.CheckpointKind_CHECKPOINT_KIND_STOP:
		c.Phase = api.Phase_PHASE_STOPPING
	case api.CheckpointKind_CHECKPOINT_KIND_FINAL:
		c.Phase = api.Phase_PHASE_FINISHING
	default:
		c.Phase = api.Phase_PHASE_ACTIVE
	}
	for _, id := range cmd.Pin {
		c.pin(id, cmd.ClusterId)
	}
	return nil
}

// restoreReused puts back the pieces that the leader left out because an earlier checkpoint has them. All later
// steps, and so the record and its snapshots, see the whole checkpoint.
func (c *change) restoreReused(cmd *api.Command_Complete) error {
	if len(cmd.Reused) == 0 {
		return nil
	}
	base := record.Retained(c.JobRecord, cmd.Base)
	if base == nil {
		return fmt.Errorf("it reuses pieces of checkpoint %d, which is not retained", cmd.Base)
	}
	return reuse.PutBack(cmd, base)
}

// checkCompletion keeps two rules.
//
// Checkpoints complete in order of id, and only with an id that their epoch reserved. State.Garbage relies on that
// when it gives up the files of lower ids.
//
// A checkpoint may name only its own files and files that are still registered. Any other file may already have
// been deleted, and the checkpoint could then not be restored.
func (c *change) checkCompletion(cmd *api.Command_Complete) error {
	done := cmd.Checkpoint
	switch id := done.GetId(); {
	case c.Phase != api.Phase_PHASE_ACTIVE && c.Phase != api.Phase_PHASE_IMPORTING:
		return c.wrongPhase()
	case id < c.FirstId || id >= c.EndId || done.GetEpoch() != c.Epoch:
		return fmt.Errorf("epoch %d did not reserve checkpoint id %d", c.Epoch, id)
	case id <= c.LastCompleted:
		return fmt.Errorf("checkpoint %d has already completed, so %d cannot", c.LastCompleted, id)
	}
	own := filekey.Prefix(cmd.ClusterId, c.Id, done.Id)
	var unknown []string
	for file := range checkpoint.Files(done) {
		if _, valid := filekey.Parse(file.Key); valid && strings.HasPrefix(file.Key, own) {
			continue
		}
		known := c.files.Lookup(file.Key)
		if known == nil || known.Size != file.Size || known.Checksum != file.Checksum {
			unknown = append(unknown, file.Key)
		}
	}
	if unknown != nil {
		slices.Sort(unknown)
		return &UnknownFilesError{Keys: slices.Compact(unknown)}
	}
	return nil
}

// fillOutbox adds the checkpoint's committables to the outbox, as one commit for each operator.
//
// A subtask sends a committable again with each checkpoint until it learns that one has completed, so an abort
// loses none. One that is tagged at or below the last completed id is already in the outbox, or has been committed.
// Taking it again would commit it twice.
func (c *change) fillOutbox(cmd *api.Command_Complete) {
	commits := slices.Clone(cmd.Imported)
	for _, group := range cmd.Committables {
		commit := &api.Commit{
			Operator:   group.Operator,
			Sink:       fmt.Sprintf("%s/%d/%s", cmd.ClusterId, c.Id, group.Operator),
			Checkpoint: cmd.Checkpoint.Id,
		}
		for _, item := range group.Items {
			if item.Checkpoint > c.LastCompleted {
				commit.Items = append(commit.Items, item.Payload)
			}
		}
		if len(commit.Items) > 0 {
			commits = append(commits, commit)
		}
	}
	if len(commits) > 0 {
		c.Outbox = slices.Concat(c.Outbox, commits)
	}
}
