package state

import (
	"container/heap"
	"slices"
)

// schedule orders the records of a timed Map by the time that their values start with.
//
// Each chunk of the log has a queue of its records, and the schedule is a heap of those queues. A
// change to a key leaves its old entry where it is: the entry is dropped when its turn comes, or with
// its whole queue when the cleaning frees the chunk. So no step ever visits or copies all entries.
//
// Invariant: each record that an index points to has an entry, whose time is not later than its own.
type schedule []*queue

// queue is a heap of the entries of one chunk.
type queue struct {
	entries []entry
	// place is its index in the schedule, where it is while it has entries.
	place int
}

// entry stands for the record at a position.
type entry struct {
	time int64
	at   position
}

// before orders entries by time, and those of one time as they are in the log.
func (e entry) before(other entry) bool {
	switch {
	case e.time != other.time:
		return e.time < other.time
	case e.at.chunk != other.at.chunk:
		return int32(e.at.chunk-other.at.chunk) < 0
	}
	return e.at.index < other.at.index
}

// enqueue adds an entry to the queue of its chunk.
func (l *recordLog) enqueue(e entry) {
	c := &l.chunks[e.at.chunk-l.first]
	if c.queue == nil {
		c.queue = &queue{}
	}
	q := c.queue
	q.entries = append(q.entries, e)
	heap.Fix(q, len(q.entries)-1)
	if len(q.entries) == 1 {
		heap.Push(&l.schedule, q)
	} else if q.entries[0] == e {
		heap.Fix(&l.schedule, q.place)
	}
}

// earliest returns the first entry.
func (s schedule) earliest() (entry, bool) {
	if len(s) == 0 {
		return entry{}, false
	}
	return s[0].entries[0], true
}

// postponeEarliest gives the first entry a later time.
func (s *schedule) postponeEarliest(time int64) {
	q := (*s)[0]
	q.entries[0].time = time
	heap.Fix(q, 0)
	heap.Fix(s, 0)
}

// dropEarliest removes the first entry.
func (s *schedule) dropEarliest() {
	q := (*s)[0]
	last := len(q.entries) - 1
	if last == 0 {
		heap.Pop(s)
		q.entries = nil
		return
	}
	q.entries[0], q.entries = q.entries[last], q.entries[:last]
	heap.Fix(q, 0)
	heap.Fix(s, 0)
}

// drop removes a queue, which may be nil. The queue keeps its entries, for a rollback.
func (s *schedule) drop(q *queue) {
	if q != nil && len(q.entries) > 0 {
		heap.Remove(s, q.place)
	}
}

// reschedule makes the schedule anew from the chunks' queues, after the log has been cut back.
func (l *recordLog) reschedule() {
	l.schedule = nil
	for i, c := range l.chunks {
		q := c.queue
		if q == nil {
			continue
		}
		if i == len(l.chunks)-1 { // only the last chunk can have lost records
			q.entries = slices.DeleteFunc(q.entries, func(e entry) bool { return !l.holds(e.at) })
			heap.Init(q)
		}
		if len(q.entries) > 0 {
			heap.Push(&l.schedule, q)
		}
	}
}

// takeEarliest handles the first entry of the schedule, which must have one. If that still stands for
// its key, it deletes the key and returns it, as a view of the log.
func (m *Map) takeEarliest() (key string, ok bool) {
	e, _ := m.log.schedule.earliest()
	r := parseRecord(m.log.bytes(e.at))
	x, hash := m.locate(view(r.key))
	i := x.pointingAt(hash, e.at)
	if i >= 0 && timeOf(r.value) > e.time {
		m.log.schedule.postponeEarliest(timeOf(r.value))
		return "", false
	}
	m.noteDequeued(e)
	m.log.schedule.dropEarliest()
	if i < 0 {
		return "", false
	}
	m.remove(x, i, r)
	return view(r.key), true
}

// The methods of heap.Interface.

func (s *schedule) Len() int           { return len(*s) }
func (s *schedule) Less(i, j int) bool { return (*s)[i].entries[0].before((*s)[j].entries[0]) }

func (s *schedule) Swap(i, j int) {
	queues := *s
	queues[i], queues[j] = queues[j], queues[i]
	queues[i].place, queues[j].place = i, j
}

func (s *schedule) Push(q any) {
	q.(*queue).place = len(*s)
	*s = append(*s, q.(*queue))
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	q := (*s)[last]
	*s = slices.Delete(*s, last, last+1)
	return q
}

func (q *queue) Len() int           { return len(q.entries) }
func (q *queue) Less(i, j int) bool { return q.entries[i].before(q.entries[j]) }
func (q *queue) Swap(i, j int)      { q.entries[i], q.entries[j] = q.entries[j], q.entries[i] }

// Push and Pop would allocate for each entry, so a queue is changed with heap.Fix alone.
func (q *queue) Push(any) { panic("state: heap.Push on a queue") }
func (q *queue) Pop() any { panic("state: heap.Pop on a queue") }
