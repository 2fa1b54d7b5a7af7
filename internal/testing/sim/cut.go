package sim

import (
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
)

// tally counts records by id.
type tally [endRecord + 1]int

// checkCut checks that a completed checkpoint is a consistent cut: each split has one owner, and each
// record, committable, event and report is on exactly one side of it.
func (w *world) checkCut(c *api.Checkpoint, done *completion) {
	for file := range checkpoint.Files(c) {
		if _, ok := w.store.files[file.Key]; !ok {
			w.violate("checkpoint %d completed without its file %s", c.Id, file.Key)
		}
	}
	stateOf := func(name string) *api.OperatorState {
		if i := slices.IndexFunc(c.Operators, func(op *api.OperatorState) bool { return op.Name == name }); i >= 0 {
			return c.Operators[i]
		}
		return &api.OperatorState{Name: name}
	}
	var positions []int
	for _, op := range w.spec.Operators {
		if len(op.Inputs) == 0 {
			positions = append(positions, w.read(stateOf(op.Name), stateSplits)...)
		}
	}
	done.positions = positions
	done.allRead = w.checkSplits(c, positions) == len(w.splits) && len(c.Operators) > 0
	if c.Kind == api.CheckpointKind_CHECKPOINT_KIND_FINAL && !done.allRead {
		w.violate("the final checkpoint %d holds only the positions %v", c.Id, positions)
	}
	for _, op := range w.spec.Operators {
		if len(op.Inputs) == 0 {
			continue
		}
		state := stateOf(op.Name)
		seen := w.checkRecords(c, state, positions)
		if op.Commits {
			if c.Kind == api.CheckpointKind_CHECKPOINT_KIND_FINAL {
				seen[endRecord] = len(state.Subtasks)
			}
			w.checkOutput(c, op.Name, done.commits, seen)
		}
		if op.Coordinator != nil {
			w.checkProbe(c, state)
		}
	}
}

// read returns the numbers in the state of that name, over all of an operator's subtasks.
func (w *world) read(op *api.OperatorState, name string) (numbers []int) {
	for _, subtask := range op.Subtasks {
		for _, p := range subtask.Pieces {
			if p.Name == name {
				data, _ := w.content(p)
				numbers = append(numbers, elements(p, data, int(op.KeyGroups))...)
			}
		}
	}
	return numbers
}

func (w *world) checkSplits(c *api.Checkpoint, positions []int) (finished int) {
	var owned [maxSplits]bool
	for _, next := range positions {
		number := next / splitStride
		if owned[number] {
			w.violate("split %d has two owners in checkpoint %d", number, c.Id)
		}
		if owned[number] = true; next%splitStride == finishedPosition {
			w.finished[number] = true
			finished++
		}
	}
	return finished
}

func (w *world) checkAssignment(number int) {
	for _, parent := range w.splits[number].parents {
		if w.reach(pathChildSplit); !w.finished[parent] {
			w.violate("split %d is assigned before a checkpoint holds the end of its parent %d", number, parent)
		}
	}
}

func (w *world) checkRecords(c *api.Checkpoint, op *api.OperatorState, positions []int) *tally {
	var want, seen tally
	for _, next := range positions {
		s, first := w.splits[next/splitStride], next/splitStride*splitStride
		for record, n := first, w.paths[op.Name][s.source]; record < min(next, first+s.length); record++ {
			want[record] = n
		}
	}
	for _, record := range w.read(op, stateRecords) {
		seen[record]++
	}
	for record, n := range seen {
		if n < want[record] || n > want[record] && !w.spec.Checkpoints.AtLeastOnce {
			w.violate("in checkpoint %d, %s has seen record %d of split %d %d times instead of %d",
				c.Id, op.Name, record%splitStride, record/splitStride, n, want[record])
		}
	}
	return &seen
}

func (w *world) checkOutput(c *api.Checkpoint, operator string, commits []*api.Commit, seen *tally) {
	var output tally
	for _, commit := range commits {
		if commit.Operator == operator {
			for _, record := range unpack(slices.Concat(commit.Items...)) {
				output[record]++
			}
		}
	}
	for record, n := range output {
		if n != seen[record] {
			w.violate("up to checkpoint %d, %s commits record %d of split %d %d times instead of %d",
				c.Id, operator, record%splitStride, record/splitStride, n, seen[record])
		}
	}
}

func (w *world) checkProbe(c *api.Checkpoint, op *api.OperatorState) {
	state := map[string][]byte{}
	for _, p := range op.Coordinator {
		state[p.Name], _ = w.content(p)
	}
	events := slices.Concat(w.read(op, stateEvents), unpack(state["unsent"]))
	slices.Sort(events)
	created := len(state["created"])
	if len(events) != created || len(slices.Compact(slices.Clone(events))) != created ||
		created > 0 && events[created-1] != created-1 {
		w.violate("in checkpoint %d, the coordinator of %s has made %d events, and these are handled or unsent: %v",
			c.Id, op.Name, created, events)
	}
	made, received := w.read(op, stateReports), unpack(state["reports"])
	for _, report := range op.Reports {
		received = append(received, unpack(report.Payload)...)
	}
	slices.Sort(made)
	if slices.Sort(received); !slices.Equal(made, received) {
		w.violate("in checkpoint %d, the subtasks of %s have made the reports %v, and its coordinator gets %v", c.Id,
			op.Name, made, received)
	}
}
