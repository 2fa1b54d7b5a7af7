package fsm

import (
	"bytes"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/model/steering"
)

const (
	maxOpenOperations = 16
	// keptOperations is how many operations a job remembers. A retry of one that it has forgotten runs again.
	keptOperations = 64
)

// accept records a client's request. A resume or a steer ends at once; later commands carry out the others.
func (c *change) accept(request *api.Operation) error {
	op := copyOperation(request)
	op.Pinned, op.Ended, op.Error = nil, false, nil
	if len(c.openOperations()) >= maxOpenOperations {
		return refusal.New(refusal.Limit, "job %q has %d operations under way, which is the limit; wait for one to end",
			c.Spec.Name, maxOpenOperations)
	}
	switch op.Kind {
	case api.OperationKind_OPERATION_KIND_SAVEPOINT, api.OperationKind_OPERATION_KIND_STOP:
		if len(op.Url) > 0 && c.state.exportsTo(op.Url) {
			return refusal.New(refusal.Conflict, "another savepoint is being written to %q; choose a new directory",
				op.Url)
		}
	case api.OperationKind_OPERATION_KIND_RESCALE:
		if _, err := c.rescaled(op); err != nil {
			return refusal.New(refusal.Invalid, "%w", err)
		}
	case api.OperationKind_OPERATION_KIND_RESUME:
		if err := c.resume(op.Checkpoint); err != nil {
			return err
		}
		op.Ended, op.Checkpoint = true, record.Latest(c.JobRecord).GetId()
	case api.OperationKind_OPERATION_KIND_STEER:
		orders, err := steering.Accept(c.JobRecord, op.SplitOrder)
		if err != nil {
			return err
		}
		c.SplitOrders, op.SplitOrder, op.Ended = orders, orders[len(orders)-1], true
	default:
		return refusal.New(refusal.Invalid, "operation kind %d is unknown", op.Kind)
	}
	c.Operations = slices.Concat(c.Operations, []*api.Operation{op})
	if len(c.Operations) > keptOperations {
		oldest := slices.IndexFunc(c.Operations, (*api.Operation).GetEnded)
		c.Operations = slices.Delete(c.Operations, oldest, oldest+1)
	}
	return nil
}

// exportsTo reports whether any job is writing a savepoint to the URL.
func (s *State) exportsTo(url []byte) bool {
	writesThere := func(op *api.Operation) bool { return !op.Ended && bytes.Equal(op.Url, url) }
	for _, j := range s.jobs {
		if slices.ContainsFunc(j.record.Operations, writesThere) {
			return true
		}
	}
	return false
}

// resume revives a job at rest. From an older checkpoint it drops the newer ones in the same step, so
// that no later restore can go back and forth between them.
func (c *change) resume(from uint64) error {
	name := c.Spec.Name
	switch {
	case c.Phase == api.Phase_PHASE_FINISHED || c.Phase == api.Phase_PHASE_FINISHING:
		return refusal.New(refusal.Conflict,
			"job %[1]q has read all its input; to run it anew, run `coordd job delete %[1]s` and start its workers",
			name)
	case c.Phase == api.Phase_PHASE_STOPPING || len(c.openOperations(api.OperationKind_OPERATION_KIND_STOP)) > 0:
		return refusal.New(refusal.Conflict,
			"job %[1]q is still stopping; run `coordd job wait %[1]s --state stopped` first", name)
	case !record.AtRest(c.JobRecord) && from != 0:
		return refusal.New(refusal.Conflict,
			"job %[1]q is not at rest; run `coordd job stop %[1]s` before choosing a checkpoint", name)
	case !record.AtRest(c.JobRecord):
		return nil
	case from != 0:
		at := slices.IndexFunc(c.Retained, func(kept *api.Checkpoint) bool { return kept.Id == from })
		if at < 0 {
			return refusal.New(refusal.NotFound, "job %q retains no checkpoint %d; it retains %s", name, from,
				record.RetainedIDs(c.JobRecord))
		}
		// An upgrade since then was checked only against the checkpoint that was the latest.
		if err := graph.Match(c.Spec, c.Retained[at].Operators, nil, true); err != nil {
			return refusal.New(refusal.Conflict, "revision %d of job %q cannot go on from checkpoint %d: %w",
				c.Spec.Revision, name, from, err)
		}
		for _, newer := range c.Retained[at+1:] {
			c.garbage = append(c.garbage, c.files.Unregister(newer)...)
		}
		c.Retained = c.Retained[:at+1]
	}
	c.revive()
	return nil
}

// rescale carries out the accepted rescales. It runs only while no subtask does, or as an epoch begins.
func (c *change) rescale() {
	for _, op := range c.openOperations(api.OperationKind_OPERATION_KIND_RESCALE) {
		spec, err := c.rescaled(op)
		if err != nil {
			c.endOperation(op.Id, []byte(err.Error()))
			continue
		}
		c.Spec = spec
		c.endOperation(op.Id, nil)
	}
}

// rescaled returns the job's spec after a rescale. The operation brings its own limit, because other rescales and
// upgrades may change the spec after the leader has checked this one.
func (c *change) rescaled(op *api.Operation) (*api.JobSpec, error) {
	rules := graph.V1()
	if op.MaxSubtasks > 0 {
		rules = graph.Resolved().WithMaxSubtasks(op.MaxSubtasks)
	}
	return rules.Rescale(c.Spec, op.Parallelism)
}

// pinLatest gives a savepoint the latest checkpoint, when the job can take no new one.
func (c *change) pinLatest(cmd *api.Command_Pin) error {
	if c.Origin != nil {
		return refusal.New(refusal.Conflict,
			"job %q has not yet copied in the savepoint that it starts from; use that one, %q", c.Spec.Name,
			c.Origin.Url)
	}
	c.pin(cmd.Operation, cmd.ClusterId)
	return nil
}

// pin stores what an operation will copy out, and counts its files once more. They then outlive the checkpoint's
// retention until the operation ends, so a slow copy never finds one deleted.
func (c *change) pin(id, clusterID string) {
	c.editOperation(id, func(op *api.Operation) {
		if op.Pinned == nil {
			op.Pinned = SavepointOf(c.JobRecord, clusterID, id)
			op.Checkpoint = op.Pinned.Checkpoint.Id
			c.files.Register(op.Pinned.Checkpoint)
		}
	})
}

func (c *change) endOperation(id string, failure []byte) {
	c.editOperation(id, func(op *api.Operation) {
		if op.Pinned == nil {
			op.Checkpoint = record.Latest(c.JobRecord).GetId()
		}
		c.garbage = append(c.garbage, c.files.Unregister(op.Pinned.GetCheckpoint())...)
		op.Pinned, op.Ended, op.Error = nil, true, failure
	})
}

// editOperation edits a copy of the operation, if it is under way.
func (c *change) editOperation(id string, edit func(*api.Operation)) {
	i := slices.IndexFunc(c.Operations, func(op *api.Operation) bool { return op.Id == id && !op.Ended })
	if i < 0 {
		return
	}
	op := copyOperation(c.Operations[i])
	edit(op)
	c.Operations = slices.Clone(c.Operations)
	c.Operations[i] = op
}

// openOperations returns the operations under way: those of the given kinds, or all.
func (c *change) openOperations(kinds ...api.OperationKind) []*api.Operation {
	var ops []*api.Operation
	for _, op := range c.Operations {
		if !op.Ended && (len(kinds) == 0 || slices.Contains(kinds, op.Kind)) {
			ops = append(ops, op)
		}
	}
	return ops
}

func copyOperation(op *api.Operation) *api.Operation {
	return &api.Operation{
		Id: op.Id, Kind: op.Kind, DeadlineUnixMicros: op.DeadlineUnixMicros, Url: op.Url, Parallelism: op.Parallelism,
		Checkpoint: op.Checkpoint, Pinned: op.Pinned, Ended: op.Ended, Error: op.Error, MaxSubtasks: op.MaxSubtasks,
		SplitOrder: op.SplitOrder,
	}
}
