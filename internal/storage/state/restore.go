package state

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/statekind"
)

// Map restores the Map of a name, or starts it empty. It is in every later snapshot. A second call
// returns the same Map. One that was saved with an expiry loses that.
func (op *Operator) Map(ctx context.Context, name string) (*Map, error) {
	if op.openAs(name) == statekind.Map {
		return op.maps[name], nil
	}
	return op.openMap(ctx, opening{name: name, kind: statekind.Map, convertible: statekind.ExpiringMap})
}

// opening says how a Map is opened.
type opening struct {
	name string
	kind statekind.Kind
	// convertible is another kind whose pieces it may restore, or "".
	convertible statekind.Kind
	// now is the time of restored values that need one and have none.
	now time.Time
}

// openMap rolls back the last attempt's Map if it can, and otherwise builds one from the restored pieces.
func (op *Operator) openMap(ctx context.Context, o opening) (*Map, error) {
	if err := op.checkNotOpen(o.name); err != nil {
		return nil, err
	}
	pieces, err := op.pieces(o.name, o.kind, cmp.Or(o.convertible, o.kind))
	if err != nil {
		return nil, err
	}
	if op.groups.Total == 0 {
		return nil, op.errorf(o.name, "only a subtask has keyed state")
	}
	m := op.newMap(o)
	segments, ok := m.rollBack(pieces)
	if !ok {
		if segments, err = m.rebuild(ctx, pieces, o.now); err != nil {
			return nil, err
		}
	}
	m.startFrom(pieces, segments)
	op.maps[o.name] = m
	delete(op.restored, o.name)
	return m, m.audit()
}

func (op *Operator) newMap(o opening) *Map {
	m := &Map{
		op: op, name: o.name, kind: o.kind, timed: encodingOf(o.kind) == timedEncoding,
		groups: op.groups, seed: maphash.MakeSeed(),
	}
	if o.kind == statekind.BroadcastMap {
		m.groups = everyKey
	}
	m.indexes = make([]index, m.groups.End-m.groups.Start)
	for i := range m.indexes {
		m.indexes[i].number = uint32(i)
	}
	return m
}

// rebuild fills an empty Map from its pieces, and returns a segment for each.
func (m *Map) rebuild(ctx context.Context, pieces []*api.Piece, now time.Time) ([]*segment, error) {
	var loaded atomic.Int64
	contents, err := readAll(ctx, pieces, func(ctx context.Context, p *api.Piece) ([][]byte, error) {
		parts, err := m.records(ctx, p)
		if err != nil {
			return nil, m.Errorf("%w", err)
		}
		for i := range parts {
			if statekind.Of(p) != m.kind {
				parts[i] = m.convert(parts[i], now)
			}
			loaded.Add(int64(len(parts[i])))
		}
		return parts, m.op.charge(m.name, loaded.Load())
	})
	if err != nil {
		return nil, err
	}
	segments := make([]*segment, len(pieces))
	for i, p := range pieces {
		s := &segment{from: m.log.head, parts: contents[i], start: p.Start, end: p.End}
		for _, part := range s.parts {
			m.replay(part)
			// The records that are still to be replayed are in memory too.
			if err := cmp.Or(ctx.Err(), m.op.charge(m.name, m.memory()+loaded.Load()-m.log.head)); err != nil {
				return nil, err
			}
		}
		s.to, segments[i] = m.log.head, s
	}
	return segments, nil
}

// startFrom makes the restored pieces, with a segment for each, the Map's last checkpoint.
func (m *Map) startFrom(pieces []*api.Piece, segments []*segment) {
	for i, p := range pieces {
		s := *segments[i]
		if statekind.Of(p) == m.kind {
			s.id = restoredID(i)
			m.op.keeper.load(p, s.parts)
		} else {
			s.id = m.newSegmentID() // converted, so no file holds it
		}
		if s.size() > 0 {
			m.segments = append(m.segments, &s)
		}
	}
	m.captured = m.log.head
	m.mark(0, pieces, segments)
}

// records returns a piece's records for its key groups. The others stay out of memory, so that
// segments can be joined whatever range each had.
func (m *Map) records(ctx context.Context, p *api.Piece) ([][]byte, error) {
	op, encoding := m.op, encodingOf(statekind.Of(p))
	if g := op.groups; !p.Keyed || p.Start < uint32(g.Start) || p.End > uint32(g.End) {
		return nil, fmt.Errorf("%w: %s is not within this subtask's key groups [%d, %d)", ErrFormat, place(p), g.Start,
			g.End)
	}
	parts, ok := op.keeper.copyOf(p)
	if !ok {
		data, err := op.read(ctx, p)
		if err != nil {
			return nil, err
		}
		if data, err = encoding.body(data); err != nil {
			return nil, fmt.Errorf("%s: %w", place(p), err)
		}
		parts = [][]byte{data}
	}
	groups := KeyGroups{op.groups.Total, int(p.Start), int(p.End)}
	if m.kind == statekind.BroadcastMap {
		groups = everyKey
	}
	var own [][]byte
	for _, part := range parts {
		part, err := filter(part, encoding, groups)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place(p), err)
		}
		if len(part) > 0 {
			own = append(own, part)
		}
	}
	return own, nil
}

// convert copies records that filter has passed. It puts now before each value if the Map is timed,
// and otherwise takes the time off each.
func (m *Map) convert(data []byte, now time.Time) []byte {
	converted := make([]byte, 0, len(data))
	value := appendTime(nil, now.UnixNano())
	for len(data) > 0 {
		r := parseRecord(data)
		data = data[r.size:]
		switch {
		case r.deleted:
		case m.timed:
			value = append(value[:timeSize], r.value...)
			r.value = value
		default:
			r.value = r.value[timeSize:]
		}
		converted = appendRecord(converted, view(r.key), r.value, r.deleted)
	}
	return slices.Clone(converted) // without the room that append left
}

// filter checks records, and returns those of some key groups. It copies only if it leaves some out.
func filter(data []byte, e encoding, groups KeyGroups) ([]byte, error) {
	own := func(r record) bool { return groups.contains(checkpoint.KeyGroup(view(r.key), groups.Total)) }
	timed := e == timedEncoding
	size := 0
	for rest := data; len(rest) > 0; {
		r := parseRecord(rest)
		if r.size == 0 || timed && !r.deleted && len(r.value) < timeSize {
			return nil, fmt.Errorf("%w: the record at byte %d is cut short", ErrFormat, headerSize+len(data)-len(rest))
		}
		if own(r) {
			size += r.size
		}
		rest = rest[r.size:]
	}
	if size == len(data) {
		return data, nil
	}
	kept := make([]byte, 0, size)
	for len(kept) < size {
		r := parseRecord(data)
		if own(r) {
			kept = append(kept, data[:r.size]...)
		}
		data = data[r.size:]
	}
	return kept, nil
}

// replay adds records that filter has passed.
func (m *Map) replay(data []byte) {
	at := m.log.adopt(data)
	for int(at.index) < len(data) {
		r := parseRecord(data[at.index:])
		x, hash := m.locate(view(r.key))
		i, old := x.find(&m.log, hash, view(r.key))
		m.live -= int64(old.size)
		switch {
		case r.deleted && i >= 0:
			x.remove(i)
		case r.deleted:
		case i >= 0:
			x.slots[i].at = at
			m.live += int64(r.size)
		default:
			x.insert(slot{hash, at})
			m.live += int64(r.size)
		}
		if m.timed && !r.deleted {
			m.log.enqueue(entry{timeOf(r.value), at})
		}
		at.index += uint32(r.size)
	}
}
