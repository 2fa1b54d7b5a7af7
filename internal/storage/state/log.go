package state

const (
	minChunk = 4 << 10
	maxChunk = 1 << 20
)

// recordLog is a Map's records in the order of their writing. It grows at the head and is given up
// at the tail. Its bytes never move, so an upload can read them while the log goes on.
type recordLog struct {
	// Offsets count from the start of the Map's life. The records are in [tail, head).
	tail, head int64
	chunks     []chunk
	// first is the number of chunks[0]. Chunk numbers wrap.
	first uint32
	// schedule orders the records by time. It is empty unless the Map is timed.
	schedule schedule
}

// chunk holds whole records. Only the last chunk grows, and never past its capacity.
type chunk struct {
	offset int64
	data   []byte
	// queue is the chunk's part of the schedule, or nil.
	queue *queue
}

// position locates a record: a chunk's number and an index into it.
type position struct{ chunk, index uint32 }

func (l *recordLog) size() int64 { return l.head - l.tail }

// bytes returns the bytes from a position to the end of its chunk.
func (l *recordLog) bytes(p position) []byte { return l.chunks[p.chunk-l.first].data[p.index:] }

func (l *recordLog) offset(p position) int64 {
	return l.chunks[p.chunk-l.first].offset + int64(p.index)
}

// holds reports whether a position is in one of the chunks. On a copy of a log, it tells the records that
// were there when the copy was made.
func (l *recordLog) holds(p position) bool {
	i := p.chunk - l.first
	return i < uint32(len(l.chunks)) && p.index < uint32(len(l.chunks[i].data))
}

// reserve returns room for up to n bytes at the head. The caller appends to it and calls commit.
func (l *recordLog) reserve(n int) []byte {
	if len(l.chunks) > 0 {
		if data := l.chunks[len(l.chunks)-1].data; cap(data)-len(data) >= n {
			return data[len(data):]
		}
	}
	// A chunk is in proportion to the log, so a small Map stays small. Records too large to pack well
	// get a chunk of their own.
	size := int(min(max(l.size()/4, minChunk), maxChunk))
	if n > size/8 {
		size = n
	}
	data := make([]byte, 0, size)
	l.chunks = append(l.chunks, chunk{offset: l.head, data: data})
	return data
}

func (l *recordLog) commit(n int) position {
	last := len(l.chunks) - 1
	c := &l.chunks[last]
	p := position{l.first + uint32(last), uint32(len(c.data))}
	c.data = c.data[:len(c.data)+n]
	l.head += int64(n)
	return p
}

// adopt makes restored records the head of the log, without copying them or ever writing to them.
func (l *recordLog) adopt(data []byte) position {
	l.chunks = append(l.chunks, chunk{offset: l.head, data: data[:0:len(data)]})
	return l.commit(len(data))
}

// oldest returns the position of the tail, and frees the chunks before it. The log is not empty.
func (l *recordLog) oldest() position {
	for c := l.chunks[0]; c.offset+int64(len(c.data)) <= l.tail; c = l.chunks[0] {
		l.schedule.drop(c.queue)
		l.chunks[0] = chunk{}
		l.chunks = l.chunks[1:]
		l.first++
	}
	return position{l.first, uint32(l.tail - l.chunks[0].offset)}
}

// slice returns the bytes in [from, to), one part for each chunk.
func (l *recordLog) slice(from, to int64) [][]byte {
	var parts [][]byte
	for _, c := range l.chunks {
		start, end := max(from-c.offset, 0), min(to-c.offset, int64(len(c.data)))
		if start < end {
			parts = append(parts, c.data[start:end:end])
		}
	}
	return parts
}
