package state

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

// rollbackSlack is how much a small Map may have grown since a checkpoint, and still be rolled back.
const rollbackSlack = 1 << 20

// mark is a Map as it was at one checkpoint, with the undo log from there to the next mark.
//
// Captured records never change, so the undo log holds no keys or values. What was written since the
// mark is the log's end, and the undo log says which older records that has displaced. A key adds to
// it at most once between two checkpoints, however often it changes.
type mark struct {
	checkpoint uint64 // 0 for the one that the attempt restored
	// pieces are what the checkpoint holds, once the upload has filled them in. Each has a segment.
	pieces   []*api.Piece
	segments []*segment
	// log has its own list of chunks, which keeps those that the Map frees later. It has no schedule.
	log  recordLog
	live int64

	displaced trail[displaced]
	dequeued  trail[entry]
}

// displaced is a slot that an index no longer has.
type displaced struct {
	index uint32
	slot  slot
}

// mark notes that the Map, as it is now, is these pieces.
func (m *Map) mark(checkpoint uint64, pieces []*api.Piece, segments []*segment) {
	log := m.log
	log.chunks, log.schedule = slices.Clone(log.chunks), nil
	m.marks = append(m.marks,
		&mark{checkpoint: checkpoint, pieces: pieces, segments: slices.Clone(segments), log: log, live: m.live})
}

// noteDisplaced is called before a slot is changed or removed.
func (m *Map) noteDisplaced(x *index, i int) {
	if last := m.marks[len(m.marks)-1]; last.log.holds(x.slots[i].at) {
		last.displaced.add(displaced{x.number, x.slots[i]})
	}
}

// noteDequeued is called when an entry leaves the schedule.
func (m *Map) noteDequeued(e entry) {
	if last := m.marks[len(m.marks)-1]; last.log.holds(e.at) {
		last.dequeued.add(e)
	}
}

// absorb adds the undo log of a later mark, as far as it concerns records that this one has.
func (k *mark) absorb(later *mark) {
	for d := range later.displaced.all() {
		if k.log.holds(d.slot.at) {
			k.displaced.add(d)
		}
	}
	for e := range later.dequeued.all() {
		if k.log.holds(e.at) {
			k.dequeued.add(e)
		}
	}
}

// forgetMarks drops the marks of checkpoints that have been aborted or overtaken. A new mark must follow.
func (m *Map) forgetMarks() {
	var kept []*mark
	for _, k := range m.marks {
		if m.op.keeper.mayRestore(k.checkpoint) {
			kept = append(kept, k)
		} else if len(kept) > 0 {
			kept[len(kept)-1].absorb(k)
		}
	}
	m.marks = kept
}

// inherit takes the Maps of the task's last attempt, and those that it inherited and did not open. It
// leaves each old Map empty and refusing every key, in case a goroutine of the user's still has it.
func (k *Keeper) inherit(previous *Keeper) {
	maps.Copy(k.inherited, previous.inherited)
	previous.inherited = nil
	for _, op := range previous.operators {
		for name, m := range op.maps {
			taken := *m
			taken.op = nil
			k.inherited[stateID{op.name, name}] = &taken
			*m = Map{op: op, name: name, kind: m.kind, groups: m.groups}
		}
		clear(op.maps)
	}
}

// rollBack fills an empty Map from the inherited one of its name, if that has a mark with just these
// pieces, and returns a segment for each.
//
// Files never change, so the same pieces are the same state. The checkpoint's id plays no part, and
// it does not matter whether the last attempt heard that the checkpoint was complete.
func (m *Map) rollBack(pieces []*api.Piece) ([]*segment, bool) {
	id := stateID{m.op.name, m.name}
	old := m.op.keeper.inherited[id]
	delete(m.op.keeper.inherited, id)
	if old == nil || old.kind != m.kind || old.groups != m.groups {
		return nil, false
	}
	for i, k := range slices.Backward(old.marks) {
		if !slices.EqualFunc(k.pieces, pieces, func(a, b *api.Piece) bool { return proto.Equal(a, b) }) {
			continue
		}
		if old.log.head-max(k.log.head, old.log.tail) > k.log.size()+rollbackSlack {
			break // there is more to undo than to rebuild
		}
		for _, later := range old.marks[i+1:] {
			k.absorb(later)
		}
		m.log, m.indexes, m.seed = old.log, old.indexes, old.seed
		m.undo(k)
		return k.segments, true
	}
	return nil, false
}

// undo takes the Map back to a mark, whose undo log must reach up to now.
func (m *Map) undo(k *mark) {
	m.unindexFrom(max(k.log.head, m.log.tail))
	for d := range k.displaced.all() {
		m.indexes[d.index].insert(d.slot)
	}
	m.log, m.live = k.log, k.live
	if last := len(m.log.chunks) - 1; last >= 0 {
		// The bytes that follow may be a later checkpoint's, which the keeper still holds.
		m.log.chunks[last].data = slices.Clip(m.log.chunks[last].data)
	}
	m.log.reschedule()
	for e := range k.dequeued.all() {
		m.log.enqueue(e)
	}
}

// unindexFrom removes the slots that point to an offset of the log, or beyond it.
func (m *Map) unindexFrom(offset int64) {
	for i, c := range m.log.chunks {
		for index := max(offset-c.offset, 0); index < int64(len(c.data)); {
			r := parseRecord(c.data[index:])
			if !r.deleted {
				x, hash := m.locate(view(r.key))
				if found := x.pointingAt(hash, position{m.log.first + uint32(i), uint32(index)}); found >= 0 {
					x.remove(found)
				}
			}
			index += int64(r.size)
		}
	}
}
