package state

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
	"unsafe"

	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/statekind"
)

const (
	// cleanSlack is the garbage that any Map may hold between checkpoints.
	cleanSlack = 64 << 10
	// cleanPace is the bytes that are cleaned for each byte of new garbage, while there is too much.
	cleanPace = 4
)

// Map is keyed state: bytes under string keys, for one goroutine.
//
// Changes are appended to a log in memory, and a checkpoint is that log, cut into segments that are
// each one piece. A capture therefore copies nothing, and an upload reads only bytes that will never
// change. While more than half of the log is garbage, each change also moves some of the oldest
// records that still count to the head, which in time frees the oldest segment and its file.
type Map struct {
	op   *Operator
	name string
	kind statekind.Kind
	// timed says that each value starts with a time, by which the log's schedule orders the keys.
	timed bool
	// groups are those of the keys that the Map may hold.
	groups KeyGroups

	log     recordLog
	indexes []index // by key group, from the first of groups
	// The index has its own random hash, so that no choice of keys can make it slow.
	seed maphash.Seed
	// lastRead is where Get last found a key, until the next Put.
	lastRead struct {
		x *index
		i int
	}
	// live is the size of the records that the indexes point to.
	live int64

	// segments cover the log from its tail to captured. Records after that may change in place.
	segments []*segment
	captured int64
	cuts     int

	// marks are the checkpoints that the Map can roll back to, oldest first.
	marks []*mark
	// nextAudit is the head of the log at which the Map next tells the budget its size.
	nextAudit int64
}

// Len is the number of keys.
func (m *Map) Len() int {
	n := 0
	for i := range m.indexes {
		n += m.indexes[i].used
	}
	return n
}

// Errorf returns an error that names the Map.
func (m *Map) Errorf(format string, args ...any) error { return m.op.errorf(m.name, format, args...) }

// Get returns a key's value, which is read-only and valid until the Map next changes.
func (m *Map) Get(key string) (value []byte, ok bool, err error) {
	x, hash := m.locate(key)
	if x == nil {
		return nil, false, m.foreign(key)
	}
	i, r := x.find(&m.log, hash, key)
	m.lastRead.x, m.lastRead.i = x, i
	return r.value, i >= 0, nil
}

// findLastRead returns a key's slot and record if Get has just found it, or a nil index. Most keys
// are put just after they are read, and this saves hashing them again. The slot may have changed
// since, so it is the record that decides.
func (m *Map) findLastRead(key string) (*index, int, record) {
	x, i := m.lastRead.x, m.lastRead.i
	if x == nil || i < 0 || i >= len(x.slots) || x.slots[i].hash == 0 {
		return nil, 0, record{}
	}
	m.lastRead.i = -1
	if r := parseRecord(m.log.bytes(x.slots[i].at)); string(r.key) == key {
		return x, i, r
	}
	return nil, 0, record{}
}

// Put stores a copy of the value.
func (m *Map) Put(key string, value []byte) error {
	var hash uint32 // needed only for a new key
	x, i, old := m.findLastRead(key)
	if x == nil {
		if x, hash = m.locate(key); x == nil {
			return m.foreign(key)
		}
		i, old = x.find(&m.log, hash, key)
	}
	if size := len(key) + len(value); size > maxEntry {
		return m.Errorf("key %.80q and its value have %d bytes; the limit is %d", key, size, maxEntry)
	}
	// The schedule notices by itself when a time has become later, but not when it has become earlier.
	if i >= 0 && len(old.value) == len(value) && m.log.offset(x.slots[i].at) >= m.captured &&
		(!m.timed || timeOf(value) >= timeOf(old.value)) {
		copy(old.value, value)
		return nil
	}
	if i >= 0 && string(old.value) == string(value) {
		return nil
	}
	at, size := m.append(key, value, false)
	m.live += int64(size - old.size)
	if m.timed {
		m.log.enqueue(entry{timeOf(value), at})
	}
	if i < 0 {
		x.insert(slot{hash, at})
	} else {
		m.noteDisplaced(x, i)
		x.slots[i].at = at
		m.clean(cleanPace*old.size, cleanSlack)
	}
	if m.log.head >= m.nextAudit {
		return m.audit()
	}
	return nil
}

// Delete removes a key, if it is there.
func (m *Map) Delete(key string) error {
	x, hash := m.locate(key)
	if x == nil {
		return m.foreign(key)
	}
	if i, old := x.find(&m.log, hash, key); i >= 0 {
		m.remove(x, i, old)
	}
	return nil
}

// remove deletes the key in a slot, whose record is old.
func (m *Map) remove(x *index, i int, old record) {
	m.noteDisplaced(x, i)
	x.remove(i)
	m.live -= int64(old.size)
	_, size := m.append(view(old.key), nil, true)
	m.clean(cleanPace*(old.size+size), cleanSlack)
}

// All yields each key with its value as Get returns it, in no set order. The loop may change the
// Map: a key deleted before its turn is skipped, and a new key may or may not be yielded.
func (m *Map) All() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var keys []string
		for group := range m.indexes {
			x := &m.indexes[group]
			keys = keys[:0]
			for _, s := range x.slots {
				if s.hash != 0 {
					keys = append(keys, string(parseRecord(m.log.bytes(s.at)).key))
				}
			}
			for _, key := range keys {
				if i, r := x.find(&m.log, m.hash(key), key); i >= 0 && !yield(key, r.value) {
					return
				}
			}
		}
	}
}

// locate returns the index for a key and its hash there, or nil if the Map may not hold the key.
func (m *Map) locate(key string) (*index, uint32) {
	i := checkpoint.KeyGroup(key, m.groups.Total) - m.groups.Start
	if i < 0 || i >= len(m.indexes) {
		return nil, 0
	}
	return &m.indexes[i], m.hash(key)
}

func (m *Map) hash(key string) uint32 { return uint32(maphash.String(m.seed, key)) | 1<<31 }

// foreign says why locate has refused a key.
func (m *Map) foreign(key string) error {
	if m.indexes == nil {
		return m.Errorf("its attempt has ended; use state only from the callbacks of the attempt that opened it")
	}
	g := m.groups
	return m.Errorf(
		"key %.80q is in key group %d, and this subtask owns [%d, %d); use the key by which the operator's input is keyed",
		key,
		checkpoint.KeyGroup(key, g.Total),
		g.Start,
		g.End,
	)
}

func (m *Map) append(key string, value []byte, deleted bool) (position, int) {
	room := m.log.reserve(2*binary.MaxVarintLen32 + len(key) + len(value))
	size := len(appendRecord(room, key, value, deleted))
	return m.log.commit(size), size
}

// clean advances the tail by about budget bytes, while garbage exceeds the live bytes by more than
// slack. A deletion at the tail can go: the records that it hides are in its segment or in none.
func (m *Map) clean(budget int, slack int64) {
	for budget > 0 && m.log.size() > 2*m.live+slack {
		at := m.log.oldest()
		data := m.log.bytes(at)
		r := parseRecord(data)
		m.log.tail += int64(r.size)
		budget -= r.size
		if r.deleted {
			continue
		}
		x, hash := m.locate(view(r.key))
		if i := x.pointingAt(hash, at); i >= 0 {
			m.noteDisplaced(x, i)
			x.slots[i].at = m.log.commit(len(append(m.log.reserve(r.size), data[:r.size]...)))
			if m.timed {
				m.log.enqueue(entry{timeOf(r.value), x.slots[i].at})
			}
		}
	}
}

// view lends a record's key as a string. Keys are never overwritten.
func view(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) } //nolint:gosec // see above
