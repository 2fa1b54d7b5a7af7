package state

const minSlots = 8

// index finds the newest record of each key of one key group. It is a table with linear probing
// and no pointers, so the garbage collector has nothing to scan however large the state is.
type index struct {
	slots []slot // a power of two, never full
	used  int
	// number is its place among the indexes of its Map.
	number uint32
}

type slot struct {
	hash uint32 // never 0 in a slot that is used
	at   position
}

// find returns the key's slot and record, or -1.
func (x *index) find(log *recordLog, hash uint32, key string) (int, record) {
	if x.used == 0 {
		return -1, record{}
	}
	mask := len(x.slots) - 1
	for i := int(hash) & mask; x.slots[i].hash != 0; i = (i + 1) & mask {
		if x.slots[i].hash == hash {
			if r := parseRecord(log.bytes(x.slots[i].at)); string(r.key) == key {
				return i, r
			}
		}
	}
	return -1, record{}
}

// insert adds a key that is not there.
func (x *index) insert(s slot) {
	if 4*(x.used+1) > 3*len(x.slots) {
		x.resize(max(2*len(x.slots), minSlots))
	}
	x.place(s)
	x.used++
}

func (x *index) place(s slot) {
	mask := len(x.slots) - 1
	i := int(s.hash) & mask
	for x.slots[i].hash != 0 {
		i = (i + 1) & mask
	}
	x.slots[i] = s
}

// remove closes the hole with later slots of the same run, so that no probe ends too early.
func (x *index) remove(hole int) {
	mask := len(x.slots) - 1
	for i := (hole + 1) & mask; x.slots[i].hash != 0; i = (i + 1) & mask {
		if home := int(x.slots[i].hash) & mask; (i-home)&mask >= (i-hole)&mask {
			x.slots[hole], hole = x.slots[i], i
		}
	}
	x.slots[hole] = slot{}
	x.used--
	if len(x.slots) > minSlots && 8*x.used < len(x.slots) {
		x.resize(len(x.slots) / 2)
	}
}

func (x *index) resize(n int) {
	old := x.slots
	x.slots = make([]slot, n)
	for _, s := range old {
		if s.hash != 0 {
			x.place(s)
		}
	}
}

// pointingAt returns the slot that holds a position, or -1. Unlike find, it does not touch the log.
func (x *index) pointingAt(hash uint32, at position) int {
	if x.used == 0 {
		return -1
	}
	mask := len(x.slots) - 1
	for i := int(hash) & mask; x.slots[i].hash != 0; i = (i + 1) & mask {
		if x.slots[i].at == at {
			return i
		}
	}
	return -1
}
