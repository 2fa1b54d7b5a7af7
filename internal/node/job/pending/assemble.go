package pending

import (
	"slices"
	"time"

	"github.com/coordd/coordd/api"
)

// Reports holds subtasks' reports to their coordinators, by operator.
type Reports map[string][]*api.Report

// Assemble builds the command that completes a checkpoint which has all its parts, and returns the reports that
// the completion makes permanent.
//
// This is why an abort loses no committable and no report. A task tags each with the checkpoint that captured it,
// and repeats it in every acknowledgement until it learns that this checkpoint, or a later one, has completed. So
// what an aborted checkpoint held arrives again with the next. An item may also arrive again after it has completed,
// if the task had not yet learned of that. Its tag is then at or below lastCompleted, and it is left out: a report
// here, and a committable when the state machine applies the command.
func (s *Set) Assemble(c *Checkpoint, lastCompleted uint64, now time.Time) (*api.Command_Complete, Reports) {
	done := &api.Checkpoint{
		Id:                  c.id,
		Epoch:               s.table.Epoch(),
		Kind:                c.kind,
		TriggeredUnixMicros: c.triggered.UnixMicro(),
		DurationMicros:      uint64(max(0, now.Sub(c.triggered).Microseconds())),
	}
	operators := s.table.Spec().Operators
	states := make(map[string]*api.OperatorState, len(operators))
	for _, op := range operators {
		state := &api.OperatorState{Name: op.Name, KeyGroups: op.KeyGroups, Coordinator: c.stored[op.Name]}
		for range op.Parallelism {
			state.Subtasks = append(state.Subtasks, &api.SubtaskState{})
		}
		states[op.Name] = state
		done.Operators = append(done.Operators, state)
	}
	committables, reports := map[string][]*api.Tagged{}, Reports{}
	for _, t := range s.table.All() {
		ack, subtask := c.acks[t.Ordinal], t.Key.Index
		states[t.Key.Head].Subtasks[subtask].Timings = ack.Timings
		for _, part := range ack.Operators {
			states[part.Operator].Subtasks[subtask].Pieces = part.Pieces
			committables[part.Operator] = append(committables[part.Operator], part.Committables...)
			for _, tagged := range part.Reports {
				if tagged.Checkpoint > lastCompleted {
					report := &api.Report{Subtask: uint32(subtask), Payload: tagged.Payload}
					reports[part.Operator] = append(reports[part.Operator], report)
				}
			}
		}
	}
	complete := &api.Command_Complete{Checkpoint: done, Pin: c.pins, ClusterId: s.files.Cluster}
	for _, state := range done.Operators {
		state.Reports = slices.Concat(c.lateReports[state.Name], reports[state.Name])
		if items := committables[state.Name]; len(items) > 0 {
			ofOperator := &api.Command_Committables{Operator: state.Name, Items: items}
			complete.Committables = append(complete.Committables, ofOperator)
		}
	}
	return complete, reports
}
