// Package reuse keeps the pieces that a checkpoint has in common with an earlier one, its base, out of the log.
//
// The leader calls LeaveOut before it proposes a completion, and every replica calls PutBack as it applies it. PutBack
// returns exactly the checkpoint that LeaveOut was given, and neither changes the base. What PutBack does is part of
// format 2. Which pieces LeaveOut finds is not.
package reuse

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/coordd/coordd/api"
)

// coordinator is the owner of an operator's coordinator's pieces. Subtask i is the owner i+1.
const coordinator = 0

// LeaveOut removes from a completion the pieces that their owners also had in base, and lists them in its Reused.
// It changes the completion's operators and subtasks, but not the slices of pieces that they held. base may be nil.
func LeaveOut(complete *api.Command_Complete, base *api.Checkpoint) {
	for i, op := range complete.Checkpoint.Operators {
		before := operatorNamed(base, op.Name)
		for owner := range uint32(len(op.Subtasks) + 1) {
			pieces, earlier := piecesOf(op, owner), piecesOf(before, owner)
			if pieces == nil || earlier == nil {
				continue
			}
			var runs []*api.Command_Reuse
			*pieces, runs = divide(*pieces, *earlier)
			for _, run := range runs {
				run.Operator, run.Owner = uint32(i), owner
			}
			complete.Reused = append(complete.Reused, runs...)
		}
	}
	if len(complete.Reused) > 0 {
		complete.Base = base.Id
	}
}

// divide returns the pieces that are new, and the runs of those that are among the earlier ones.
func divide(pieces, earlier []*api.Piece) (fresh []*api.Piece, runs []*api.Command_Reuse) {
	search := finder{earlier: earlier}
	var run *api.Command_Reuse
	for at, piece := range pieces {
		from, found := search.find(piece)
		switch {
		case !found:
			fresh, run = append(fresh, piece), nil
		case run != nil && int(run.From+run.Count) == from:
			run.Count++
		default:
			run = &api.Command_Reuse{At: uint32(at), From: uint32(from), Count: 1}
			runs = append(runs, run)
		}
	}
	return fresh, runs
}

// finder looks for one owner's pieces among its earlier ones, in constant time for each.
type finder struct {
	earlier []*api.Piece
	// next is the position after the last piece that was found or replaced, which is nearly always the right one.
	next int
	// byKey holds the position of each file. It is made only when a file is not at next.
	byKey map[string]int
}

func (f *finder) find(piece *api.Piece) (position int, found bool) {
	position = f.next
	if position < len(f.earlier) && same(piece, f.earlier[position]) {
		f.next++
		return position, true
	}
	if piece.File != nil {
		if position, found = f.positionOf(piece.File.Key); found && same(piece, f.earlier[position]) {
			f.next = position + 1
			return position, true
		}
	}
	f.next++
	return 0, false
}

func (f *finder) positionOf(key string) (position int, found bool) {
	if f.byKey == nil {
		f.byKey = make(map[string]int, len(f.earlier))
		for i, piece := range slices.Backward(f.earlier) {
			if piece.File != nil {
				f.byKey[piece.File.Key] = i
			}
		}
	}
	position, found = f.byKey[key]
	return position, found
}

// same is proto.Equal, only many times faster. A piece that the first release stored may have unknown fields, and is
// then like no other.
func same(a, b *api.Piece) bool {
	return a.Name == b.Name && a.Keyed == b.Keyed && a.Start == b.Start && a.End == b.End &&
		sameFile(a.File, b.File) && bytes.Equal(a.Inline, b.Inline) && bytes.Equal(a.Meta, b.Meta) &&
		len(a.ProtoReflect().GetUnknown())+len(b.ProtoReflect().GetUnknown()) == 0
}

func sameFile(a, b *api.FileHandle) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Key == b.Key && a.Size == b.Size && a.Checksum == b.Checksum &&
		len(a.ProtoReflect().GetUnknown())+len(b.ProtoReflect().GetUnknown()) == 0
}

// PutBack makes a completion's checkpoint whole, with pieces that it then shares with base. It fails if Reused does
// not fit the two checkpoints, and the completion is then of no use.
func PutBack(complete *api.Command_Complete, base *api.Checkpoint) error {
	operators := complete.Checkpoint.GetOperators()
	var op, before *api.OperatorState
	for rest := complete.Reused; len(rest) > 0; {
		first := rest[0]
		end := slices.IndexFunc(rest, func(run *api.Command_Reuse) bool {
			return run.Operator != first.Operator || run.Owner != first.Owner
		})
		if end < 0 {
			end = len(rest)
		}
		if uint64(first.Operator) >= uint64(len(operators)) {
			return misfit(first, base)
		}
		if op != operators[first.Operator] {
			op = operators[first.Operator]
			before = operatorNamed(base, op.Name)
		}
		if !merge(piecesOf(op, first.Owner), piecesOf(before, first.Owner), rest[:end]) {
			return misfit(first, base)
		}
		rest = rest[end:]
	}
	return nil
}

func misfit(run *api.Command_Reuse, base *api.Checkpoint) error {
	return fmt.Errorf("what it reuses for owner %d of operator %d does not fit checkpoint %d",
		run.Owner, run.Operator, base.Id)
}

// merge puts one owner's runs between its new pieces, and reports whether they fit.
func merge(pieces, earlier *[]*api.Piece, runs []*api.Command_Reuse) bool {
	if pieces == nil || earlier == nil {
		return false
	}
	fresh := *pieces
	var whole []*api.Piece
	for _, run := range runs {
		gap, end := int64(run.At)-int64(len(whole)), int64(run.From)+int64(run.Count)
		if gap < 0 || gap > int64(len(fresh)) || end > int64(len(*earlier)) {
			return false
		}
		whole = append(append(whole, fresh[:gap]...), (*earlier)[run.From:end]...)
		fresh = fresh[gap:]
	}
	whole = append(whole, fresh...)
	*pieces = whole
	return true
}

// piecesOf returns where an owner's pieces are kept, or nil if there is no such operator or owner.
func piecesOf(op *api.OperatorState, owner uint32) *[]*api.Piece {
	switch {
	case op == nil || uint64(owner) > uint64(len(op.Subtasks)):
		return nil
	case owner == coordinator:
		return &op.Coordinator
	}
	return &op.Subtasks[owner-1].Pieces
}

func operatorNamed(c *api.Checkpoint, name string) *api.OperatorState {
	for _, op := range c.GetOperators() {
		if op.Name == name {
			return op
		}
	}
	return nil
}
