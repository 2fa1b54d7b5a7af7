package checkpoint

import "github.com/cespare/xxhash/v2"

// KeyGroup returns the key's group: its XXH64 hash with seed 0, modulo groups. Stored state depends
// on this, so it never changes.
func KeyGroup(key string, groups int) int {
	return int(xxhash.Sum64String(key) % uint64(groups))
}

// KeyGroupOwner returns the index of the subtask that owns a key group.
func KeyGroupOwner(group, groups, parallelism int) int {
	return group * parallelism / groups
}

// KeyGroupRange returns the key groups [start, end) that a subtask owns.
func KeyGroupRange(subtask, groups, parallelism int) (start, end int) {
	first := func(subtask int) int { return (subtask*groups + parallelism - 1) / parallelism }
	return first(subtask), first(subtask + 1)
}
