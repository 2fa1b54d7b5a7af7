package filekey

import (
	"io/fs"
	"testing"
)

func FuzzAKeyHasOneSpellingAndStaysInItsDirectory(f *testing.F) {
	for _, seed := range []string{"c/1/2/name.x", "c/01/2/n", "c/1/2/..", "c/1//n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if k, ok := Parse(text); ok && (Prefix(k.Cluster, k.Job, k.Checkpoint)+k.Name != text || !fs.ValidPath(text)) {
			t.Fatalf("it is taken for %+v", k)
		}
	})
}
