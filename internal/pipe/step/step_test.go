package step

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/command"
)

// block is records in memory.
type block struct{ rows.Batch }

func blockOf(f rows.Format, header, data string) block {
	b := block{rows.Batch{Format: f, Data: []byte(data)}}
	if header != "" {
		b.Header = []byte(header)
	}
	return b
}

func (b block) Env() []string  { return nil }
func (b block) String() string { return "the block" }

func (b block) Content() Content {
	return Content{Batch: b.Batch, Count: len(slices.Collect(b.Records()))}
}

func (b block) Cut(n int) (first, rest Block) {
	size := len(bytes.Join(slices.Collect(b.Records())[:n], nil))
	head, tail := b, b
	head.Data, tail.Data = b.Data[:size], b.Data[size:]
	return head, tail
}

type buffer struct{ bytes.Buffer }

func (b *buffer) Begin(context.Context) error { b.Reset(); return nil }

// result is what a sink would hold.
type result struct {
	header, data string
	written      int
	rejected     []string
	causes       []string
}

func shell(script string, args ...string) command.Program {
	return command.Program{Argv: append([]string{"sh", "-c", script}, args...), OKExit: []int{0}}
}

func runStep(t *testing.T, cfg Config, b block) (r result, err error) {
	cfg.Log, cfg.Warn = hclog.NewNullLogger(), func(string) {}
	s := New(cfg)
	defer s.Close()
	var out buffer
	err = s.Run(t.Context(), b, &out, func(o Outcome) error {
		if o.Failure != nil {
			r.rejected, r.causes = append(r.rejected,
				string(o.Block.Content().Data)), append(r.causes, o.Failure.Error())
		} else if r.data, r.written = r.data+out.String(), r.written+o.Written; o.Header != nil {
			r.header = string(o.Header)
		}
		return nil
	})
	return r, errors.Join(err, s.End(t.Context()))
}

func TestTheHeaderOfACommandsOutput(t *testing.T) {
	const header, data = "id,name\n", "2,bob\n1,ann\n3,name\n"
	for _, c := range []struct {
		script       string
		source       HeaderSource
		header, data string
		unclear      bool
	}{
		{script: "cat", header: header, data: data},
		{script: "grep ann", header: header, data: "1,ann\n"},
		{script: "grep n", header: header, data: "1,ann\n3,name\n"},
		{script: "sort", header: header, data: "1,ann\n2,bob\n3,name\n"},
		{script: "sed 1d", header: header, data: data},
		{script: "cut -d, -f1", header: "id\n", data: "2\n1\n3\n"},
		{script: "tr a-z A-Z", header: "ID,NAME\n", data: "2,BOB\n1,ANN\n3,NAME\n"},
		{script: `sed 's/$/\r/'`, header: header, data: data},
		{script: "true"},
		{script: "grep ann | cut -d, -f2", unclear: true},
		{script: "grep 3 | cut -d, -f2", unclear: true}, // The value is also a column's name.
		{script: "wc -l", unclear: true},
		{script: `echo '{"id": "2", "name": "bob"}'`, unclear: true},
		{script: "echo count; wc -l", source: HeaderCommand, header: "count\n", data: "4\n"},
		{script: "grep ann | tr a-z A-Z", source: HeaderInput, header: header, data: "1,ANN\n"},
		{script: "cat", source: HeaderInput, header: header, data: data},
		{script: "grep ann | cut -d, -f2", source: HeaderNone, data: "ann\n"},
	} {
		cfg := Config{Program: shell(c.script), Writes: rows.CSV, Output: rows.CSV, Header: c.source}
		got, err := runStep(t, cfg, blockOf(rows.CSV, header, data))
		if errors.Is(err, ErrHeaderUnclear) != c.unclear || err != nil && !Hopeless(err) || got.causes != nil ||
			got.header != c.header || got.data != c.data || got.written != strings.Count(c.data, "\n") {
			t.Errorf("%s: got %+v and %v", c.script, got, err)
		}
	}
}

func TestARecordThatEqualsTheHeaderIsKept(t *testing.T) {
	for _, script := range []string{"cat", "sort", "sed 1d"} {
		cfg := Config{Program: shell(script), Writes: rows.CSV, Output: rows.CSV}
		if got, err := runStep(t, cfg, blockOf(rows.CSV, "b\n", "a\nb\n")); err != nil || got.data != "a\nb\n" {
			t.Errorf("%s: got %+v and %v", script, got, err)
		}
	}
}

func TestOutputThatAReaderWouldMisreadFailsTheRun(t *testing.T) {
	table, objects := blockOf(rows.CSV, "id,note\n", "1,\"two\nlines\"\n"), blockOf(rows.JSONL, "", "{\"a\":1}\n")
	for _, c := range []struct {
		script, cause string
		input         block
	}{
		{"head -n 2", "never closed", table},
		{"cat; echo 2", "and it has 1", table},
		{"echo '{'; echo '}'", "which is not jsonl", objects},
		{"echo junk; exit 3", "exit code 3", table},
	} {
		s := New(Config{Program: shell(c.script), Writes: c.input.Format, Output: c.input.Format})
		outcome, err := s.runOnce(t.Context(), c.input, new(buffer))
		if s.Close(); err != nil || outcome.Failure == nil || !strings.Contains(outcome.Failure.Error(), c.cause) {
			t.Errorf("%s: got %v and %v", c.script, outcome.Failure, err)
		}
	}
}

func TestOutputIsTheSameHoweverItIsCutIntoWrites(t *testing.T) {
	const output = "\ufeffid,note\r\n1,\"a\r\nb\"\r\n\r\n2,c"
	for size := 1; size <= len(output); size++ {
		s := shaper{writes: rows.CSV, converter: rows.Converter{To: rows.JSONL}}
		var out bytes.Buffer
		s.begin(&out, rows.Batch{}, HeaderCommand)
		for piece := range slices.Chunk([]byte(output), size) {
			_, _ = s.Write(piece)
		}
		if err := s.end(); err != nil || out.String() != `{"id":1,"note":"a\nb"}`+"\n"+`{"id":2,"note":"c"}`+"\n" {
			t.Fatalf("in pieces of %d: %q and %v", size, out.String(), err)
		}
	}
}

func TestALateKeyIsAColumnOfAllRowsOfItsRun(t *testing.T) {
	const early = 100_000
	cfg := Config{Program: shell("cat"), Writes: rows.JSONL, Output: rows.CSV}
	got, err := runStep(t, cfg, blockOf(rows.JSONL, "", strings.Repeat("{\"a\":1}\n", early)+"{\"b\":2}\n"))
	if err != nil || got.header != "a,b\n" || got.data != strings.Repeat("1,\n", early)+",2\n" {
		t.Fatalf("got %q, %.40q and %v", got.header, got.data, err)
	}
}

func TestALargeBlockIsConvertedWhole(t *testing.T) {
	long := strings.Repeat("x", 2*flushSize)
	data := strings.Repeat("\"a\nb\"\n", flushSize/2) + long + "\nc\n"
	got, err := runStep(t, Config{Writes: rows.CSV, Output: rows.JSONL}, blockOf(rows.CSV, "k\n", data))
	want := strings.Repeat(`{"k":"a\nb"}`+"\n", flushSize/2) + `{"k":"` + long + `"}` + "\n" + `{"k":"c"}` + "\n"
	if err != nil || got.data != want || got.written != flushSize/2+2 {
		t.Fatalf("%d records and %v", got.written, err)
	}
}

// numbered returns lines of which some are bad, and the good ones alone.
func numbered(n int, isBad func(int) bool) (all, good string, bad []string) {
	for i := range n {
		if line := fmt.Sprintln(i); isBad(i) {
			all, bad = all+"bad "+line, append(bad, "bad "+line)
		} else {
			all, good = all+line, good+line
		}
	}
	return all, good, bad
}

func TestNarrowingRejectsOnlyTheRecordsThatFail(t *testing.T) {
	all, good, bad := numbered(200, func(i int) bool { return i == 0 || i == 77 || i == 199 })
	const eachLine = `while read -r line; do case $line in bad*) %s;; *) echo "$line";; esac; done`
	for name, cfg := range map[string]Config{
		"a command":                        {Program: shell(fmt.Sprintf(eachLine, "exit 1"))},
		"a coprocess that dies":            {Program: shell(fmt.Sprintf(eachLine, "exit 1")), Coprocess: true},
		"a coprocess with a line too many": {Program: shell(fmt.Sprintf(eachLine, "yes | head -n 500")), Coprocess: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg.Narrow = true
			got, err := runStep(t, cfg, blockOf(rows.Lines, "", all))
			if err != nil || got.data != good || !slices.Equal(got.rejected, bad) {
				t.Fatalf("rejected %q, kept %d lines, %v", got.rejected, got.written, err)
			}
		})
	}
}

func TestNarrowingFindsRecordsThatCannotBeConverted(t *testing.T) {
	cfg := Config{Writes: rows.JSONL, Output: rows.CSV, Narrow: true}
	got, err := runStep(t, cfg, blockOf(rows.JSONL, "", "{\"a\":1}\n[2]\n{\"a\":3}\n"))
	if err != nil || got.data != "1\n3\n" || !slices.Equal(got.rejected, []string{"[2]\n"}) {
		t.Fatalf("got %+v and %v", got, err)
	}
}

func TestNarrowingIsBoundedAndLosesNothing(t *testing.T) {
	all, _, _ := numbered(3000, func(int) bool { return true })
	runs := filepath.Join(t.TempDir(), "runs")
	got, err := runStep(t, Config{Program: shell(`echo >>"$0"; exit 1`, runs), Narrow: true}, blockOf("", "", all))
	if err != nil || strings.Join(got.rejected, "") != all {
		t.Fatalf("%d parts were rejected: %v", len(got.rejected), err)
	}
	const partsLeft = 12 // one for each halving of 3,000
	if log, _ := os.ReadFile(runs); len(log) > maxTries+MaxRunsWithoutSuccess+recordTries*partsLeft {
		t.Fatalf("%d runs", len(log))
	}
}

func TestAFileKeepsItsColumnsWhileAnotherIsRead(t *testing.T) {
	s := New(Config{Writes: rows.JSONL, Output: rows.CSV, Log: hclog.NewNullLogger()})
	defer s.Close()
	var headers string
	for _, read := range [][2]string{{"a", `{"x":1,"y":2}`}, {"b", `{"z":3}`}, {"a", `{"y":4}`}} {
		s.UseColumnsOf(read[0])
		err := s.Run(t.Context(), blockOf(rows.JSONL, "", read[1]+"\n"), &buffer{}, func(o Outcome) error {
			headers += string(o.Header)
			return o.Failure
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if headers != "x,y\nz\nx,y\n" {
		t.Errorf("the headers are %q", headers)
	}
}
