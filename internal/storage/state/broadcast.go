package state

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/statekind"
)

// everyKey is the one key group of a broadcast map.
var everyKey = KeyGroups{Total: 1, End: 1}

// BroadcastMap restores the subtask's copy of a map that takes any key, or starts it empty. It is in
// every later snapshot. A second call returns the same Map.
//
// Its pieces carry the subtask's key groups, though not to choose among the keys. That way a rescale
// deals each new subtask the copies of the old ones that it overlaps, which is at least one.
func (op *Operator) BroadcastMap(ctx context.Context, name string) (*Map, error) {
	if op.openAs(name) == statekind.BroadcastMap {
		return op.maps[name], nil
	}
	return op.openMap(ctx, opening{name: name, kind: statekind.BroadcastMap})
}

// ownCopy returns a restored piece of a broadcast map with all of the subtask's key groups, or nil if
// it is part of another copy. The subtask keeps the copy of whoever had its first key group.
func (op *Operator) ownCopy(p *api.Piece) *api.Piece {
	start, end := uint32(op.groups.Start), uint32(op.groups.End)
	if p.Start != start {
		return nil
	}
	p = proto.CloneOf(p)
	p.End = end
	return p
}
