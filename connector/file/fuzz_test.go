package file

import (
	"fmt"
	"testing"
)

// Load picks the last of the sorted keys, and Store deletes all that it took for versions.
func FuzzKeysOfTheWatchStateSortAsTheirVersions(f *testing.F) {
	f.Add("taken-00000000000000000009", uint64(10))
	f.Add("taken-9", uint64(1<<63))
	f.Add("taken-00000000000000000009.tmp", uint64(9))
	f.Fuzz(func(t *testing.T, key string, n uint64) {
		own := fmt.Sprintf(versionKey, n)
		if got, ok := versionOf(own); !ok || got != n {
			t.Fatalf("%s is version %d, %v", own, got, ok)
		}
		if version, ok := versionOf(key); ok && ((version < n) != (key < own) || (version == n) != (key == own)) {
			t.Fatalf("%q is taken for version %d", key, version)
		}
	})
}
