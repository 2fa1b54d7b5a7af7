package chaos

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage/archive"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func TestWrongCountsFail(t *testing.T) {
	check := func(table string) error {
		return checkCounts(filepath.Dir(write(t, filepath.Join(t.TempDir(), "counts.tsv"), table)),
			map[string]int{"a": 2, "b": 1})
	}
	must(t, check("b\t1\na\t2\n"))
	wantError(t, check("a\t3\nb\t1\n"), "occurs 2 times")
	wantError(t, check("a\t2\nc\t0\n"), "occurs 0 times")
	wantError(t, check("a\t2\n"), "missing")
	wantError(t, check("a\t2\nb\t1\na\t2\n"), "twice")
}

func TestAPartThatIsMissingOrPublishedAgainFails(t *testing.T) {
	r := &round{run: &run{}, dir: t.TempDir()}
	j, err := r.addJob(t.Context(), kind{name: "pipe", setUp: (*round).setUpPipe})
	must(t, err)
	wantError(t, j.checkOutput(t.Context()), "lacks 6000")
	inputs, err := os.ReadDir(j.input())
	must(t, err)
	must(t, os.Mkdir(j.output(), 0o755))
	publish := func(name string) {
		must(t, os.Link(filepath.Join(j.input(), name), filepath.Join(j.output(), "part-"+name)))
	}
	for _, input := range inputs {
		publish(input.Name())
	}
	must(t, j.checkOutput(t.Context()))
	publish(inputs[0].Name())
	wantError(t, j.checkOutput(t.Context()), "500 too many")
}

func TestAChangeThatIsLostOrRepeatedFails(t *testing.T) {
	check := func(rows []string, events ...string) error {
		var texts [][]byte
		for _, e := range events {
			texts = append(texts, fmt.Appendf(nil, `{"op":%q,"after":{"id":7,"version":%s}}`, e[:1], e[1:]))
		}
		return checkChanges(texts, rows)
	}
	must(t, check([]string{"7 3"}, "r1", "u2", "u3"))
	wantError(t, check([]string{"7 3"}, "r1", "u3"), "does not follow on version 1")
	wantError(t, check([]string{"7 2"}, "r1", "u2", "u2"), "does not follow on version 2")
	wantError(t, check([]string{"7 1"}, "r1", "r1"), "does not follow on version 1")
	wantError(t, check([]string{"7 3"}, "r1", "u2"), `"7 2" counts 1 times`)
	wantError(t, check([]string{"7 1", "8 0"}, "r1"), `"8 0" counts 0 times`)
}

func TestARowThatIsLostOrRepeatedFails(t *testing.T) {
	must(t, checkNumbered([]string{numbered(1), numbered(0)}, 2))
	wantError(t, checkNumbered([]string{numbered(0)}, 2), "counts 0 times")
	wantError(t, checkNumbered([]string{numbered(0), numbered(0)}, 1), "counts 2 times")
}

func TestASavepointThatIsAbsentWrongOrDamagedFails(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "saved")
	must(t, os.CopyFS(dir, os.DirFS("../../../checkpoint/savepoint/testdata/v1")))
	m, err := archive.Inspect(t.Context(), dir)
	must(t, err)
	write(t, filepath.Join(root, "unfinished", "state-0"), "no metadata yet")

	must(t, checkSavepoints(t.Context(), root, map[string]uint64{dir: m.Checkpoint.Id}))
	wantError(t, checkSavepoints(t.Context(), root, map[string]uint64{dir: m.Checkpoint.Id + 1}), "was told")
	wantError(t, checkSavepoints(t.Context(), root, map[string]uint64{filepath.Join(root, "unfinished"): 1}),
		"does not verify")
	write(t, filepath.Join(dir, "state-0"), "damaged")
	wantError(t, checkSavepoints(t.Context(), root, nil), "does not verify")
}

func TestAnyFindingOfTheAuditFails(t *testing.T) {
	must(t, checkAudit(&api.AuditStorageResponse{Files: 3, Swept: 2}))
	for _, found := range []*api.AuditStorageResponse{{MissingCount: 1}, {DamagedCount: 1}, {OrphanedCount: 1}} {
		wantError(t, checkAudit(found), "not clean")
	}
}

func TestAFileLeftInStorageFails(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "cluster", "mark"), "")
	must(t, checkEmpty(t.Context(), dir))
	write(t, filepath.Join(dir, "cluster", "1", "7", "state"), "")
	wantError(t, checkEmpty(t.Context(), dir), "state is left")
}

func TestReplicasThatDifferFail(t *testing.T) {
	// The last line is still being written.
	const agreed = "5 aa n1\n5 aa n2\n5 aa n1\n6 bb n1\n6 b"
	h := &hashes{lines: tail{path: write(t, filepath.Join(t.TempDir(), "hashes"), agreed)}}
	if compared, err := h.check(); compared != 1 || err != nil {
		t.Fatalf("compared %d: %v", compared, err)
	}
	write(t, h.lines.path, agreed+"c n2\n")
	_, err := h.check()
	wantError(t, err, "index 6: n1 has state bb, and n2 has bc")
}

func TestAPanicOrAnInternalErrorInALogFails(t *testing.T) {
	check := func(text string) error {
		return checkLog(&tail{path: write(t, filepath.Join(t.TempDir(), "log"), text)})
	}
	must(t, check("[WARN] a member is out of reach\ncrashpoint: before-commit\n"))
	for _, line := range []string{"panic: index out of range", "fatal error: concurrent map writes", "[ERROR] internal error; restoring the job"} {
		wantError(t, check("[INFO] leading\n"+line+"\n"), line)
	}
}

func TestAnExitNeedsAReason(t *testing.T) {
	const removed, broken = "coordd: node n1 was removed from its cluster", "coordd: mkdir out: input/output error"
	for _, c := range []struct {
		code                     int
		last                     string
		worker, leaving, excused bool
	}{
		{-1, "", false, false, true},
		{1, removed, false, true, true},
		{1, removed, false, false, false},
		{1, broken, true, false, true},
		{1, broken, false, false, false},
		{2, broken, true, false, false},
		{1, "coordd: staged output is lost", true, false, false},
	} {
		if excused(c.code, c.last, c.worker, c.leaving) != c.excused {
			t.Errorf("%+v is judged wrongly", c)
		}
	}
}

func TestARunThatDidTooLittleFails(t *testing.T) {
	hour := func(eachFault int, without string) error {
		r := newReport(io.Discard, nil)
		for _, name := range r.faults {
			r.add(name, eachFault)
		}
		for _, what := range r.features {
			r.add(what, 1)
		}
		for _, l := range load {
			r.add(l.what, l.perHour)
		}
		delete(r.counts, without)
		return r.enough(time.Hour)
	}
	must(t, hour(30, ""))
	wantError(t, hour(20, ""), "faults of the 1000 needed")
	wantError(t, hour(30, "crash after-snapshot"), "never came up: crash after-snapshot")
	wantError(t, hour(30, "jobs with timers"), "never came up: jobs with timers")
	for _, l := range load {
		wantError(t, hour(30, l.what), "0 "+l.what)
	}
}
