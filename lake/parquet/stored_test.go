package parquet_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/coordd/coordd/internal/files/input"
	"github.com/coordd/coordd/internal/files/rows"
)

// A stored position counts the rows of the whole file, and 2^63-1 is the end.
func TestAStoredPositionKeepsItsMeaning(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "in.parquet"), numbered(t, 0, 12), 0o600))
	in, err := input.Open(t.Context(), input.Config{URL: dir, Format: rows.Parquet, BlockSize: 1 << 20})
	must(t, err)
	splits, err := in.Discover(t.Context(), noNotices{})
	must(t, err)
	for position, want := range map[string]string{"9": "[9 10 11]", "9223372036854775807": "[]"} {
		var got []int
		must(t, in.Read(t.Context(), splits[0], []byte(position), noNotices{}, func(b input.Block) error {
			got = append(got, numbersIn(b.Data)...)
			return nil
		}))
		if fmt.Sprint(got) != want {
			t.Errorf("from %s it reads the rows %v", position, got)
		}
	}
}
