package harness

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDiffCountsLostAndRepeatedLines(t *testing.T) {
	count := func(files map[string]string) *Tally {
		dir := t.TempDir()
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		tally, err := Count(dir)
		if err != nil {
			t.Fatal(err)
		}
		return tally
	}
	in := count(map[string]string{"1": "a\na\n", "2": "\nb", ".hidden": "c\n"})
	for output, want := range map[string][2]int{
		"b\na\n\na\n":    {0, 0},
		"b\na\n\n":       {1, 0},
		"b\na\n\na\na\n": {0, 1},
		"b\nb\n\na\n":    {1, 1},
		"b\r\na\n\na\n":  {1, 1},
		"":               {4, 0},
	} {
		if missing, extra := in.Diff(count(map[string]string{"out": output})); [2]int{missing, extra} != want {
			t.Errorf("%q: %d missing and %d extra, want %v", output, missing, extra, want)
		}
	}
}
