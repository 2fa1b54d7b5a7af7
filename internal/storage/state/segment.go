package state

import (
	"slices"
	"strconv"

	"github.com/coordd/coordd/api"
)

const (
	// Segments grow by merging toward an eighth of the live bytes, within these bounds.
	minSegment = 1 << 20
	maxSegment = 64 << 20
	// Segments merge once they are this many times as large as the oldest of them, so a byte is
	// uploaded again only when its segment grows that much.
	mergeFactor = 8
	// Segments that together are this small cost less to merge than to keep apart.
	tinySegments = 16 << 10
	// maxSegments bounds a Map's pieces, apart from those that a very large one needs.
	maxSegments = 64
)

// segment is the part [from, to) of a Map's log, as one piece. It never changes.
type segment struct {
	id       string
	from, to int64
	parts    [][]byte
	// start and end are its key groups. A restored file may hold records of others too.
	start, end uint32
}

func (s *segment) size() int64 { return s.to - s.from }

// capture returns the pieces that hold the Map as it is now, and marks that point for a rollback.
func (m *Map) capture(checkpoint uint64) []*blob {
	if m.live <= cleanSlack {
		// A small Map tends to travel inline, where garbage costs on every checkpoint.
		m.clean(8*cleanSlack, 0)
	}
	m.trim()
	m.cutNew()
	m.merge()
	m.limit()

	blobs := make([]*blob, len(m.segments))
	pieces := make([]*api.Piece, len(m.segments))
	for i, s := range m.segments {
		pieces[i] = &api.Piece{Name: m.name, Keyed: true, Start: s.start, End: s.end, Meta: []byte(m.kind)}
		blobs[i] = &blob{
			id:     m.op.content(m.name, s.id),
			piece:  pieces[i],
			header: encodingOf(m.kind).header(),
			parts:  s.parts,
			ofMap:  true,
		}
	}
	m.forgetMarks()
	m.mark(checkpoint, pieces, m.segments)
	_ = m.audit() // the Account has ended the attempt if this fails
	return blobs
}

// cut makes a new segment of the log up to an offset, without what has been cleaned.
func (m *Map) cut(from, to int64) *segment {
	from = max(from, m.log.tail)
	return &segment{
		id: m.newSegmentID(), from: from, to: to, parts: m.log.slice(from, to),
		start: uint32(m.op.groups.Start), end: uint32(m.op.groups.End),
	}
}

func (m *Map) newSegmentID() string {
	m.cuts++
	return "s" + strconv.Itoa(m.cuts)
}

// trim drops the segments that have been cleaned. One that is partly cleaned keeps its file, unless
// that part outweighs the whole Map.
func (m *Map) trim() {
	m.segments = slices.DeleteFunc(m.segments, func(s *segment) bool { return s.to <= m.log.tail })
	if len(m.segments) > 0 && m.log.tail-m.segments[0].from > m.live {
		m.join(0, 1)
	}
}

// cutNew makes segments of the records since the last capture.
func (m *Map) cutNew() {
	from := max(m.captured, m.log.tail)
	to := from
	for _, part := range m.log.slice(from, m.log.head) {
		if to += int64(len(part)); to-from >= m.targetSize() || to == m.log.head {
			m.segments = append(m.segments, m.cut(from, to))
			from = to
		}
	}
	m.captured = m.log.head
}

func (m *Map) targetSize() int64 { return min(max(m.live/8, minSegment), maxSegment) }

// merge joins runs of small segments. One of half the target size is left alone for good.
func (m *Map) merge() {
	target := m.targetSize()
	for i := 0; i < len(m.segments); i++ {
		end, sum := i, int64(0)
		for end < len(m.segments) && m.segments[end].size() < target/2 && sum < target {
			sum += m.segments[end].size()
			end++
		}
		if end-i > 1 && (sum >= target || sum >= mergeFactor*m.segments[i].size() || sum <= tinySegments) {
			m.join(i, end)
		}
	}
}

// limit joins the smallest neighbours while there are too many segments. That takes an unusual mix
// of sizes, or a rescale from many subtasks to few.
func (m *Map) limit() {
	for len(m.segments) > maxSegments+int(2*m.log.size()/maxSegment) {
		pair := func(i int) int64 { return m.segments[i].size() + m.segments[i+1].size() }
		best := 0
		for i := range len(m.segments) - 1 {
			if pair(i) < pair(best) {
				best = i
			}
		}
		m.join(best, best+2)
	}
}

// join replaces the segments [i, end) by a new one.
func (m *Map) join(i, end int) {
	m.segments = slices.Replace(m.segments, i, end, m.cut(m.segments[i].from, m.segments[end-1].to))
}
