package fsm

import (
	"errors"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
)

const (
	maxJobs       = 10000
	keptDeletions = 256
)

// ErrStale rejects a command from an epoch that has ended.
var ErrStale = errors.New("the command is from an epoch that has ended")

// Result is the answer to a command.
type Result struct {
	// Record is the job as it now stands, or nil if there is none.
	Record *api.JobRecord
	// Garbage holds the files whose last reference the command dropped.
	Garbage []string
	// Outcome is set for a write to an election.
	Outcome *api.ElectionOutcome
	// Err says why the command was rejected. A rejected command changes no job.
	Err error
}

// Apply applies an encoded api.Command and returns its Result. An error means that this build cannot read the
// command. The node must then stop: if it skipped the command, its state would differ from the other replicas'.
func (s *State) Apply(data []byte) (any, error) {
	cmd, err := decode(data)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var result Result
	if part := cmd.GetPart(); part != nil {
		if result, err = s.applyPart(part); err != nil {
			return nil, err
		}
	} else {
		s.parts = nil
		result = s.apply(cmd)
	}
	if result.Err == nil {
		s.version = max(s.version, cmd.Version)
	}
	return result, nil
}

// rulesOf returns the defaults and limits for the spec in a command. They depend on the command alone, and never
// on the release that applies it.
func rulesOf(cmd *api.Command) graph.Rules {
	if cmd.Version == format.V1 {
		return graph.V1()
	}
	return graph.Resolved()
}

// apply builds the job's next record from a copy, and keeps it only if the command is accepted.
func (s *State) apply(cmd *api.Command) Result {
	if create := cmd.GetCreate(); create != nil {
		return s.create(create, rulesOf(cmd))
	}
	if election := cmd.GetElection(); election != nil {
		outcome, err := s.elections.Apply(election)
		return Result{Outcome: outcome, Err: err}
	}
	j := s.jobs[cmd.JobId]
	switch {
	case j == nil && cmd.GetDelete() != nil && slices.Contains(s.deletions, cmd.GetDelete().RequestId):
		return Result{}
	case j == nil:
		return Result{Err: refusal.New(refusal.NotFound, "job %d has been deleted", cmd.JobId)}
	case alreadyApplied(cmd, j.record):
		return Result{Record: j.record}
	case cmd.Epoch != j.record.Epoch:
		// The job has been restored since this command was made. A checkpoint from before the restore would move the
		// job to a state that its running tasks did not start from, and output would be lost or repeated.
		return Result{Record: j.record, Err: ErrStale}
	case cmd.GetDelete() != nil:
		return s.delete(j, cmd.GetDelete())
	}
	c := &change{JobRecord: shallowCopy(j.record), state: s, files: &j.files}
	c.applyBookkeeping(cmd)
	if err := c.apply(cmd); err != nil {
		return Result{Record: j.record, Err: err}
	}
	c.advancePhase()
	j.record = c.JobRecord
	return Result{Record: j.record, Garbage: c.garbage}
}

// alreadyApplied reports whether the command is a repeat, which succeeds and changes nothing.
func alreadyApplied(cmd *api.Command, r *api.JobRecord) bool {
	switch change := cmd.Change.(type) {
	case *api.Command_BeginEpoch_:
		return r.Epoch == cmd.Epoch+1 && r.EpochNonce == change.BeginEpoch.Nonce
	case *api.Command_Complete_:
		id := change.Complete.Checkpoint.GetId()
		return id <= r.LastCompleted && slices.ContainsFunc(r.History, func(s *api.CheckpointSummary) bool {
			return s.Id == id && s.Epoch == cmd.Epoch
		})
	case *api.Command_Accept:
		return record.Operation(r, change.Accept.Id) != nil
	}
	return false
}

func (s *State) create(cmd *api.Command_Create, rules graph.Rules) Result {
	spec, err := rules.Normalize(cmd.Spec)
	if err != nil {
		return Result{Err: refusal.New(refusal.Invalid, "%w", err)}
	}
	if j := s.byName[spec.Name]; j != nil {
		return Result{Record: j.record}
	}
	if len(s.jobs) >= maxJobs {
		return Result{Err: refusal.New(refusal.Conflict,
			"the cluster holds %d jobs, which is its limit; free some with `coordd job delete`", maxJobs)}
	}
	s.lastJobID++
	// Checkpoint ids go on from the savepoint's.
	first := cmd.Origin.GetCheckpoint() + 1
	r := &api.JobRecord{
		Id:        s.lastJobID,
		Spec:      spec,
		Origin:    cmd.Origin,
		CreatedBy: cmd.RequestId,
		FirstId:   first,
		EndId:     first,
	}
	if r.Origin != nil {
		r.Phase = api.Phase_PHASE_IMPORTING
	}
	s.add(r)
	return Result{Record: r}
}

func (s *State) delete(j *job, cmd *api.Command_Delete) Result {
	if !cmd.Force && !record.AtRest(j.record) {
		return Result{Record: j.record, Err: refusal.New(refusal.Conflict,
			"job %[1]q is not at rest; run `coordd job stop %[1]s` first, or %[2]v", j.record.Spec.Name, refusal.Force)}
	}
	delete(s.jobs, j.record.Id)
	delete(s.byName, j.record.Spec.Name)
	s.deletions = appendBounded(s.deletions, cmd.RequestId, keptDeletions)
	var garbage []string
	for _, file := range j.files.Handles() {
		garbage = append(garbage, file.Key)
	}
	return Result{Garbage: garbage}
}

// change is the next version of a record. Its slices and what they point to are shared with the
// last version, so they are replaced and never written to. The registry is changed in place, so a
// step touches it only after its last check.
type change struct {
	*api.JobRecord
	state   *State
	files   *checkpoint.Registry
	garbage []string
}

func (c *change) apply(cmd *api.Command) error {
	switch change := cmd.Change.(type) {
	case *api.Command_BeginEpoch_:
		return c.beginEpoch(change.BeginEpoch, rulesOf(cmd))
	case *api.Command_Complete_:
		return c.complete(change.Complete)
	case *api.Command_Accept:
		return c.accept(change.Accept)
	case *api.Command_Pin_:
		return c.pinLatest(change.Pin)
	case *api.Command_EndOperation_:
		c.endOperation(change.EndOperation.Operation, change.EndOperation.Error)
	case *api.Command_Halt_:
		c.halt(change.Halt.Cause)
	}
	return nil
}

// applyBookkeeping applies what the leader adds to a command of any kind: the commits that workers have confirmed,
// more checkpoint ids, and the count of failures. A job that has no epoch running takes only the confirmations.
func (c *change) applyBookkeeping(cmd *api.Command) {
	if len(cmd.Confirmed) > 0 {
		c.Outbox = slices.DeleteFunc(slices.Clone(c.Outbox), func(commit *api.Commit) bool {
			return slices.ContainsFunc(cmd.Confirmed, func(t *api.CommitToken) bool {
				return t.Checkpoint == commit.Checkpoint && t.Sink == commit.Sink
			})
		})
	}
	if epochRunning := c.FirstId < c.EndId; epochRunning {
		c.EndId = max(c.EndId, cmd.ReserveUntil)
		c.Failures = max(c.Failures, cmd.Failures)
	}
}

func shallowCopy(r *api.JobRecord) *api.JobRecord {
	return &api.JobRecord{
		Id: r.Id, Spec: r.Spec, Phase: r.Phase, Cause: r.Cause,
		Epoch: r.Epoch, EpochCause: r.EpochCause, EpochNonce: r.EpochNonce,
		FirstId: r.FirstId, EndId: r.EndId, LastCompleted: r.LastCompleted,
		Retained: r.Retained, History: r.History, Outbox: r.Outbox, Operations: r.Operations,
		Failures: r.Failures, Origin: r.Origin, CreatedBy: r.CreatedBy, SplitOrders: r.SplitOrders,
	}
}

// appendBounded returns a new slice of the last limit items.
func appendBounded[T any](items []T, item T, limit int) []T {
	return slices.Concat(items[max(0, len(items)+1-limit):], []T{item})
}
