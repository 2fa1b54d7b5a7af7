package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
)

// checkCounts compares a word count's output with the true counts.
func checkCounts(output string, want map[string]int) error {
	table, err := os.ReadFile(filepath.Join(output, "counts.tsv"))
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		word, count, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		if seen[word] {
			return fmt.Errorf("the word %q is listed twice", word)
		}
		if seen[word] = true; want[word] == 0 || count != strconv.Itoa(want[word]) {
			return fmt.Errorf("the word %q occurs %d times, and its count is %s", word, want[word], count)
		}
	}
	if len(seen) != len(want) {
		return fmt.Errorf("%d of %d words are missing", len(want)-len(seen), len(want))
	}
	return nil
}

// compareCounts returns an error unless each thing is in the output as often as it should be.
func compareCounts(thing string, got, want map[string]int) error {
	for _, counts := range []map[string]int{got, want} {
		for key := range counts {
			if got[key] != want[key] {
				return fmt.Errorf("the %s %q counts %d times, and should %d times", thing, key, got[key], want[key])
			}
		}
	}
	return nil
}

func checkAudit(found *api.AuditStorageResponse) error {
	if found.MissingCount+found.DamagedCount+found.OrphanedCount > 0 {
		return fmt.Errorf("the audit is not clean: %v", found)
	}
	return nil
}

// checkEmpty does not rely on the audit, which shares its idea of garbage with the sweep. Only the cluster's mark
// may stay.
func checkEmpty(ctx context.Context, url string) error {
	store, err := storage.Open(ctx, url)
	if err != nil {
		return err
	}
	return store.List(ctx, "", func(file storage.Info) error {
		if file.Key != storage.MarkKey(path.Dir(file.Key)) {
			return fmt.Errorf("%s is left", file.Key)
		}
		return nil
	})
}

// tail reads a file that grows.
type tail struct {
	path   string
	offset int64
}

// next returns the whole lines that are new.
func (t *tail) next() ([]byte, error) {
	f, err := os.Open(t.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.NewSectionReader(f, t.offset, math.MaxInt64-t.offset))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	t.offset += int64(len(text))
	return text, err
}

// alarming includes panics that were recovered, which cost a restore and would otherwise go unnoticed.
var alarming = regexp.MustCompile(`panic|fatal error: |internal error|DATA RACE`)

func checkLog(log *tail) error {
	text, err := log.next()
	for line := range bytes.Lines(text) {
		if alarming.Match(line) {
			return fmt.Errorf("%s says: %s", log.path, bytes.TrimSpace(line))
		}
	}
	return err
}

// hashes compares the state that each replica had after each log entry with a command. A node that
// starts again reports the entries that it replays, so it is also compared with its former self.
type hashes struct {
	lines tail
	first map[uint64]replicaHash
}

type replicaHash struct{ hash, node string }

// check reads the new reports, and returns how many it could compare with another node's.
func (h *hashes) check() (compared int, err error) {
	if h.first == nil {
		h.first = map[uint64]replicaHash{}
	}
	text, err := h.lines.next()
	for line := range strings.Lines(string(text)) {
		var index uint64
		var got replicaHash
		if _, err := fmt.Sscan(line, &index, &got.hash, &got.node); err != nil {
			return compared, fmt.Errorf("read %q in %s: %w", line, h.lines.path, err)
		}
		switch first, ok := h.first[index]; {
		case !ok:
			h.first[index] = got
		case first.hash != got.hash:
			return compared, fmt.Errorf("replicas differ at log index %d: %s has state %s, and %s has %s", index,
				first.node, first.hash, got.node, got.hash)
		case first.node != got.node:
			compared++
		}
	}
	return compared, err
}
