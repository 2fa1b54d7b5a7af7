package state

import (
	"encoding/binary"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/statekind"
)

// maxUnionInline bounds an inline piece of a union list, which a deploy repeats for every subtask.
const maxUnionInline = 256

// DeclareUnion makes a name that of a union list: List returns what all subtasks have set.
func (op *Operator) DeclareUnion(name string) error {
	op.unions[name] = true
	return op.requireDealer(name, statekind.UnionList)
}

// requireDealer refuses a kind that a leader of the first release would deal out as a plain list.
func (op *Operator) requireDealer(name string, kind statekind.Kind) error {
	if cluster := op.keeper.cfg.Format; cluster < format.V2 {
		return op.errorf(
			name,
			"%w: %w",
			ErrUse,
			format.TooOld(max(cluster, format.V1), format.V2, "it is "+kind.String()),
		)
	}
	return nil
}

func (op *Operator) listKind(name string) statekind.Kind {
	if op.unions[name] {
		return statekind.UnionList
	}
	return statekind.List
}

func (op *Operator) listMeta(name string) []byte {
	if op.unions[name] {
		return binary.AppendUvarint([]byte(statekind.UnionList), uint64(op.groups.Start))
	}
	return []byte(statekind.List)
}

// inherits reports whether this subtask passes on a piece of a union list that it has not opened. All
// subtasks have restored the piece, and one of them owns the first key group of its writer.
func (op *Operator) inherits(p *api.Piece) bool {
	group, _ := binary.Uvarint(p.Meta[len(statekind.UnionList):])
	return op.groups.contains(int(group % uint64(max(op.groups.Total, 1))))
}
