package checkpoint

import (
	"bytes"
	"maps"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/statekind"
)

// Deal returns the pieces that each subtask restores, by index. At the parallelism that wrote the
// state, each gets its own back. At another, keyed pieces go to the owners of their key groups, the
// elements of each list are shared out evenly, and all get the earliest of the subtasks' timers of
// each name. At any parallelism, all get every piece of a union list. Only ranges change: no content
// is read or cut.
func Deal(op *api.OperatorState, parallelism int) [][]*api.Piece {
	dealt := make([][]*api.Piece, parallelism)
	if len(op.GetSubtasks()) == parallelism {
		for i, subtask := range op.Subtasks {
			if dealt[i] = subtask.GetPieces(); slices.ContainsFunc(dealt[i], isUnion) {
				dealt[i] = slices.DeleteFunc(slices.Clone(dealt[i]), isUnion)
			}
		}
	} else {
		rescale(dealt, op)
	}
	dealToAll(dealt, unions(op))
	return dealt
}

func isUnion(p *api.Piece) bool { return statekind.Of(p) == statekind.UnionList }

// unions returns the pieces of all union lists, each once. A worker of the first release passes on
// all that it was dealt, so several subtasks may hold the same piece. The meta tells its writer.
func unions(op *api.OperatorState) (pieces []*api.Piece) {
	seen := map[[2]string]bool{}
	for _, subtask := range op.GetSubtasks() {
		for _, piece := range subtask.GetPieces() {
			if !isUnion(piece) {
				continue
			}
			if id := [2]string{piece.Name, string(piece.Meta)}; !seen[id] {
				seen[id] = true
				pieces = append(pieces, piece)
			}
		}
	}
	return pieces
}

func dealToAll(dealt [][]*api.Piece, pieces []*api.Piece) {
	if len(pieces) > 0 {
		for i := range dealt {
			dealt[i] = slices.Concat(dealt[i], pieces)
		}
	}
}

// rescale deals out all but the union lists.
func rescale(dealt [][]*api.Piece, op *api.OperatorState) {
	var names []string
	lists := map[string][]*api.Piece{}
	timers := map[string]*api.Piece{}
	for _, subtask := range op.GetSubtasks() {
		for _, piece := range subtask.GetPieces() {
			switch {
			case piece.Start >= piece.End || isUnion(piece):
			case piece.Keyed:
				dealKeyed(dealt, piece, int(op.KeyGroups))
			case statekind.Of(piece) == statekind.Timer:
				if earliest := timers[piece.Name]; earliest == nil || bytes.Compare(piece.Meta, earliest.Meta) < 0 {
					timers[piece.Name] = piece
				}
			default:
				if lists[piece.Name] == nil {
					names = append(names, piece.Name)
				}
				lists[piece.Name] = append(lists[piece.Name], piece)
			}
		}
	}
	next := 0
	for _, name := range names {
		next = dealList(dealt, lists[name], next)
	}
	// A timer often stands for items in a list, and those may now be in any subtask.
	var earliest []*api.Piece
	for _, name := range slices.Sorted(maps.Keys(timers)) {
		earliest = append(earliest, timers[name])
	}
	dealToAll(dealt, earliest)
}

func dealKeyed(dealt [][]*api.Piece, piece *api.Piece, groups int) {
	for group, end := int(piece.Start), min(int(piece.End), groups); group < end; {
		owner := KeyGroupOwner(group, groups, len(dealt))
		_, ownerEnd := KeyGroupRange(owner, groups, len(dealt))
		dealt[owner] = append(dealt[owner], narrow(piece, uint32(group), uint32(min(end, ownerEnd))))
		group = ownerEnd
	}
}

// dealList gives each subtask a run of elements, starting at subtask first. It returns where the
// next list should start, so that the remainders of many lists do not pile up on subtask 0.
func dealList(dealt [][]*api.Piece, pieces []*api.Piece, first int) int {
	var total uint64
	for _, piece := range pieces {
		total += uint64(piece.End - piece.Start)
	}
	n := uint64(len(dealt))
	at := pieces[0].Start
	for turn := range n {
		share := total / n
		if turn < total%n {
			share++
		}
		subtask := (first + int(turn)) % len(dealt)
		for share > 0 {
			if at == pieces[0].End {
				pieces = pieces[1:]
				at = pieces[0].Start
			}
			take := uint32(min(share, uint64(pieces[0].End-at)))
			dealt[subtask] = append(dealt[subtask], narrow(pieces[0], at, at+take))
			at += take
			share -= uint64(take)
		}
	}
	return (first + int(total%n)) % len(dealt)
}

func narrow(p *api.Piece, start, end uint32) *api.Piece {
	return &api.Piece{
		Name:   p.Name,
		Keyed:  p.Keyed,
		Start:  start,
		End:    end,
		Inline: p.Inline,
		File:   p.File,
		Meta:   p.Meta,
	}
}
