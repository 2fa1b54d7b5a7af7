package compat

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
)

func TestMain(m *testing.M) { harnesstest.Main(m) }

// A job stores absolute paths. Under this one they lead to wherever the fixture is unpacked, but only on Linux.
const here = "/proc/self/cwd/"

// Each of the input files a and b has so many records.
const pipeRecords = 300

// pipeRun is a run of coordd pipe in a directory of its own, which the fixture holds half done.
type pipeRun struct {
	name  string
	flags string
	// header and record make the input, and result says which line appears for a record, and in which folder or file.
	header string
	record func(n int) string
	result func(n int) string
	// endless runs are ended once their output is whole.
	endless bool
	// crashpoint kills the run that writes the fixture, and holds are patterns for files that it must leave.
	crashpoint string
	holds      []string
}

func numberLine(n int) string { return fmt.Sprint("line ", n) }

func inFolder(n int) string { return "out " + numberLine(n) }

var pipeRuns = []pipeRun{
	{
		name: "staged", flags: "--compress gzip --format csv --output-format jsonl --rejects " + here + "bad",
		header: "id;city\n",
		record: func(n int) string { return fmt.Sprint(n) + map[bool]string{true: ";Köln"}[n%10 > 0] },
		result: func(n int) string {
			if n%10 == 0 {
				return fmt.Sprint("bad ", n)
			}
			return fmt.Sprintf(`out {"id":%d,"city":"Köln"}`, n)
		},
		crashpoint: "before-commit:3",
		holds:      []string{"out/part-*", "out/.coordd-*/staged-*", "out/.coordd-*/committed-*"},
	},
	{
		name: "kept", flags: "--format jsonl --partition-by k --roll-size 1M",
		record:     func(n int) string { return fmt.Sprintf(`{"k":"a/%d","n":%d}`, n%2, n) },
		result:     func(n int) string { return fmt.Sprintf(`out/k=a%%2F%d {"k":"a/%[1]d","n":%d}`, n%2, n) },
		crashpoint: "after-notify:6",
		holds:      []string{"state/storage/*/*/*/*"},
	},
	{
		name: "mirror", flags: "--mirror", record: numberLine,
		result:     func(n int) string { return fmt.Sprintf("out/%c %s", 'a'+n/pipeRecords, numberLine(n)) },
		crashpoint: "after-notify:6",
		holds:      []string{"out/.coordd-*.pieces/*"},
	},
	{
		name: "watch", flags: "--watch", record: numberLine, result: inFolder, endless: true,
		crashpoint: "before-commit:3",
		holds:      []string{"out/part-*", "out/.coordd-*/taken-*"},
	},
	{
		name: "follow", flags: "--follow", record: numberLine, result: inFolder, endless: true,
		crashpoint: "before-commit:3",
		holds:      []string{"out/part-*"},
	},
}

// writeInput gives the files the same version each time, so the fixture need not hold them.
func (r pipeRun) writeInput(t *testing.T, dir string) {
	must(t, os.MkdirAll(filepath.Join(dir, "in"), 0o755))
	modified := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	for i, name := range []string{"a", "b"} {
		text, path := r.header, filepath.Join(dir, "in", name)
		for n := range pipeRecords {
			text += r.record(i*pipeRecords+n) + "\n"
		}
		must(t, os.WriteFile(path, []byte(text), 0o644))
		must(t, os.Chtimes(path, modified, modified))
	}
}

func (r pipeRun) command(ctx context.Context, coordd, dir string, more ...string) *exec.Cmd {
	flags := fmt.Sprintf("pipe --standalone %[1]sstate --from %[1]sin --to %[1]sout --block 1K --parallelism 2 "+
		"--interval 50ms %s", here, r.flags)
	cmd := exec.CommandContext(ctx, coordd, append(strings.Fields(flags), more...)...)
	cmd.Dir, cmd.Env = dir, []string{"COORDD_WORKER_NAME=worker", "AWS_EC2_METADATA_DISABLED=true"}
	return cmd
}

// published returns each line of the output after its folder, or after its file if that has a name of its own.
func published(t *testing.T, dir string) (lines []string) {
	files := os.DirFS(dir)
	must(t, fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case d.IsDir() && (name == "in" || name == "state" || d.Name()[0] == '.'):
			return fs.SkipDir
		case d.IsDir():
			return nil
		}
		data, err := fs.ReadFile(files, name)
		if err == nil && strings.HasSuffix(name, ".gz") {
			var text io.Reader
			if text, err = gzip.NewReader(strings.NewReader(string(data))); err == nil {
				data, err = io.ReadAll(text)
			}
		}
		place, _, _ := strings.Cut(name, "/part-")
		for line := range strings.Lines(string(data)) {
			lines = append(lines, place+" "+strings.TrimSuffix(line, "\n"))
		}
		return err
	}))
	slices.Sort(lines)
	return lines
}

func TestEveryKilledPipeGoesOnAndGivesEachRecordOnce(t *testing.T) {
	for _, fixture := range fixtures(t, "testdata/pipe-v*.zip") {
		root := unpack(t, fixture)
		for _, r := range pipeRuns {
			t.Run(filepath.Base(fixture)+" "+r.name, func(t *testing.T) { r.finish(t, filepath.Join(root, r.name)) })
		}
	}
}

func (r pipeRun) finish(t *testing.T, dir string) {
	var want []string
	for n := range 2 * pipeRecords {
		want = append(want, r.result(n))
	}
	r.writeInput(t, dir)
	coordd := harnesstest.Coordd(t)
	ctx := patient(t)
	var said strings.Builder
	cmd := r.command(ctx, coordd, dir)
	cmd.Stderr = &said
	must(t, cmd.Start())
	if r.endless {
		// If that never comes, the checks below say what is missing.
		_ = harness.Until(ctx, "the output", func() (bool, error) {
			return len(slices.Compact(published(t, dir))) >= len(want), nil
		})
		_ = cmd.Process.Signal(syscall.SIGTERM)
	}
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v:\n%s", err, &said)
	}
	// Each file of rejects starts with a header.
	got := slices.DeleteFunc(published(t, dir), func(line string) bool { return line == "bad id,city" })
	wantLines(t, got, want)
}

func TestWritePipeFixture(t *testing.T) {
	if *write == "" {
		t.Skip("runs with -write")
	}
	root, coordd := t.TempDir(), harnesstest.Build(t, "cmd/coordd", "crashpoints")
	for _, r := range pipeRuns {
		dir := filepath.Join(root, r.name)
		r.writeInput(t, dir)
		cmd := r.command(patient(t), coordd, dir, "--rate", "100")
		cmd.Env = append(cmd.Env, "COORDD_CRASHPOINT="+r.crashpoint)
		if said, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != -1 ||
			len(published(t, dir)) >= 2*pipeRecords {
			t.Fatalf("%s was not killed half way: %v\n%s", r.name, err, said)
		}
		for _, pattern := range r.holds {
			if found, _ := fs.Glob(os.DirFS(dir), pattern); len(found) == 0 {
				t.Fatalf("%s has left no %s", r.name, pattern)
			}
		}
		must(t, os.RemoveAll(filepath.Join(dir, "in")))
	}
	pack(t, root)
}
