package flinktest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/harness"
)

func TestTheHistoryShowsAJobThatWentBack(t *testing.T) {
	const before = `1 INFO No checkpoint found during restore.
2 INFO Triggering checkpoint 1 (type
3 INFO Completed checkpoint 1 for job a (9 bytes, checkpointDuration=1 ms, finalizationTime=0 ms).
4 INFO Triggering checkpoint 2 (type
5 INFO Completed checkpoint 2 for job a (9 bytes, checkpointDuration=1 ms, finalizationTime=0 ms).
`
	for line, want := range map[string]string{
		"Restoring job a from Checkpoint 2 @ 0": "<nil>",
		"Restoring job a from Checkpoint 1 @ 0": "restored checkpoint 1",
		"No checkpoint found during restore.":   "restored checkpoint 0",
		"Triggering checkpoint 2 (type":         "triggered twice",
	} {
		p := &harness.Process{LogPath: filepath.Join(t.TempDir(), "log")}
		if err := os.WriteFile(p.LogPath, []byte(before+"6 INFO "+line+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		var h History
		h.follow(p)
		if _, err := h.CheckRestores(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("after %q: got %v, want %q", line, err, want)
		}
	}
}

func TestTheFeedShowsWrongOutput(t *testing.T) {
	for output, want := range map[string]string{
		"7 1 in line 1\n7 2 in line 2\n":                "<nil>",
		"7 1 in line 1\n7 1 in line 2\n":                "none has the number 2",
		"7 1 in line 1\n7 2 in line 1\n":                "lacks 1",
		"7 1 in line 1\n7 2 in line 2\n7 3 in line 2\n": "1 too many",
	} {
		dir := t.TempDir()
		f := &Feed{In: filepath.Join(dir, "in"), Out: filepath.Join(dir, "out"), lines: 2, stop: func() {}}
		if err := errors.Join(harness.WriteLines(f.In, 2), os.MkdirAll(f.Out+"/hour", 0o755),
			os.WriteFile(f.Out+"/hour/part-1", []byte(output), 0o644)); err != nil {
			t.Fatal(err)
		}
		if _, err := f.Check(t.Context()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", output, err, want)
		}
	}
}
