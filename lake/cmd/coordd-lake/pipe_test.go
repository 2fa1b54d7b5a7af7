package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/testing/harnesstest"
)

func TestMain(m *testing.M) { harnesstest.Main(m) }

func lake(t testing.TB) string { return harnesstest.Build(t, "cmd/coordd-lake") }

// place is a directory in which a test runs pipes.
type place struct {
	testing.TB
	dir string
}

func newPlace(t testing.TB) place { return place{t, t.TempDir()} }

func (p place) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p place) write(name, text string) {
	p.must(os.MkdirAll(filepath.Dir(filepath.Join(p.dir, name)), 0o700))
	p.must(os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600))
}

// run requires an exit code, and some texts in what the program prints.
func (p place) run(code int, argv []string, texts ...string) string {
	p.Helper()
	cmd := exec.CommandContext(harnesstest.Context(p), argv[0], argv[1:]...)
	cmd.Dir = p.dir
	out, err := cmd.CombinedOutput()
	missing := slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(string(out), text) })
	if cmd.ProcessState.ExitCode() != code || missing {
		p.Fatalf("%q: %v; want exit code %d and %q, and it printed:\n%s", argv, err, code, texts, out)
	}
	return string(out)
}

func (p place) pipe(from, to string, flags ...string) []string {
	return append([]string{lake(p), "pipe", "--standalone", to + ".state", "--from", from, "--to", to}, flags...)
}

// lines returns the sorted lines of the files that match a pattern.
func (p place) lines(pattern string) string {
	names, err := filepath.Glob(filepath.Join(p.dir, pattern))
	p.must(err)
	var lines []string
	for _, name := range names {
		data, err := os.ReadFile(name)
		p.must(err)
		lines = slices.AppendSeq(lines, strings.Lines(string(data)))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// expect reads a directory of Parquet.
func (p place) expect(dir string, records ...string) {
	p.Helper()
	back := filepath.Base(dir) + ".back"
	p.run(0, p.pipe(dir, back, "--format", "parquet", "--output-format", "jsonl"))
	if got := p.lines(back + "/*.jsonl"); got != strings.Join(records, "\n")+"\n" {
		p.Errorf("%s holds\n%swant %q", dir, got, records)
	}
}

func TestCoorddRunsThisProgramOrNamesIt(t *testing.T) {
	p, coordd := newPlace(t), harnesstest.Build(t, "../cmd/coordd")
	p.write("in", `{"a":1}`)
	argv := p.pipe("in", "out", "--format", "jsonl", "--output-format", "parquet")
	argv[0] = coordd
	t.Setenv("PATH", p.dir+"/nowhere")
	p.run(1, argv, "needs the program coordd-lake")
	t.Setenv("PATH", filepath.Dir(lake(t)))
	p.run(0, argv, "1 written")
	p.expect("out", `{"a":1}`)
}

func TestMisfitsAreRejectedByField(t *testing.T) {
	p := newPlace(t)
	p.write("in", "id,price,day\n1,1.50,2030-01-31\n2,1.505,2030-01-31\n,2,2030-01-31\n4,,2030-02-01\n")
	p.write("schema", "id int64 not null,\nprice decimal(5,2),\nday date\n")
	p.run(0, p.pipe("in", "out", "--format", "csv", "--output-format", "parquet", "--schema", "@schema",
		"--partition-by", "day", "--rejects", "bad"), "2 written, 2 rejected")
	p.expect("out/day=2030-01-31", `{"id":1,"price":1.50,"day":"2030-01-31"}`)
	p.expect("out/day=2030-02-01", `{"id":4,"price":null,"day":"2030-02-01"}`)
	causes := p.lines("bad/.errors/part-*")
	if !strings.Contains(causes, "field price") || !strings.Contains(causes, "field id") {
		t.Errorf("the causes are %s", causes)
	}
}

func TestARevisionGivesAnotherSchema(t *testing.T) {
	p := newPlace(t)
	p.write("in", "{\"a\":1}\n{\"a\":2,\"b\":true}\n")
	argv := p.pipe("in", "out", "--format", "jsonl", "--output-format", "parquet")
	p.run(1, append(argv, "--schema", "a int64"), "field b: the schema has no such field", "--revision", "a int64")
	p.run(0, append(argv, "--schema", "a int64, b boolean", "--revision", "1"))
	p.expect("out", `{"a":1,"b":null}`, `{"a":2,"b":true}`)
}

func TestTheSchemaComesFromTheFirstRecordsOrTheSource(t *testing.T) {
	p := newPlace(t)
	p.write("in/1", `{"a":1,"t":"2030-01-31 00:00:00+01"}`)
	p.write("in/2", `{"a":1.5,"l":[1]}`)
	p.run(0, p.pipe("in", "inferred", "--format", "jsonl", "--output-format", "parquet"))
	p.expect("inferred", `{"a":1.0,"t":"2030-01-31 00:00:00+01","l":null}`, `{"a":1.5,"t":null,"l":[1]}`)

	p.run(0, p.pipe("inferred", "typed", "--format", "parquet", "--mirror",
		"--schema", "a decimal(4,3), t timestamptz, l list<int32>"))
	p.run(0, p.pipe("typed", "copy", "--format", "parquet"))
	p.expect("copy", `{"a":1.000,"t":"2030-01-30T23:00:00Z","l":null}`, `{"a":1.500,"t":null,"l":[1]}`)

	p.run(0, p.pipe("copy", "edited", "--format", "parquet", "--output-format", "parquet", "--", "sed", `s/,.*/}/`))
	p.expect("edited", `{"a":1.0}`, `{"a":1.5}`)
}

func TestFilesThatAreNotParquetAreGivenUp(t *testing.T) {
	p := newPlace(t)
	p.write("text", `{"a":1}`)
	p.run(0, p.pipe("text", "in", "--format", "jsonl", "--output-format", "parquet"))
	p.write("in/_SUCCESS", "")
	p.write("in/notes", strings.Repeat("no table\n", 1000))
	p.run(1, p.pipe("in", "failed", "--format", "parquet"), "in/notes", "is not Parquet")
	p.run(0, p.pipe("in", "out", "--format", "parquet", "--block", "1K", "--rejects", "bad"), "1 file given up")
	p.expect("out", `{"a":1}`)
}

func TestRefusals(t *testing.T) {
	p := newPlace(t)
	for flags, text := range map[string]string{
		"--output-format parquet":                                             "lines have no fields",
		"--format parquet --compress gzip":                                    "--compress: Parquet is always compressed",
		"--format parquet --mirror":                                           "--schema: mirroring",
		"--format parquet --to kafka://127.0.0.1:1/t --output-format parquet": "--output-format parquet",
		"--format parquet --follow":                                           "Parquet is not text",
		"--format jsonl --schema a\tint64":                                    "--schema: only Parquet",
		"--format parquet --schema a\tnumber":                                 "want a type",
		"--format parquet --command-format parquet -- /bin/true":              "--command-format",
	} {
		p.run(2, p.pipe("in", "out", strings.Split(flags, " ")...), text)
	}
}

// Most blocks of JSON lines are not checked before they become columns. That must change neither rows nor rejects.
func TestParquetGetsTheRecordsAndRejectsThatTextGets(t *testing.T) {
	p := newPlace(t)
	var in strings.Builder
	odd := []string{
		"",
		" ",
		"\ufeff" + `{"a":-1,"j":1}`,
		`{"a":-2,"j":1}` + "\r",
		`{"a":1,"j":1`,
		`{"a":1,"j":1}}`,
		`{"a":01,"j":1}`,
		`{"a":1,"j":"` + "\xff" + `"}`,
		`{"a":1,"j":1` + "\f}",
		`{"a":1,"j":1` + "\u00a0}",
		`{"a":1,"j":[1,]}`,
	}
	for n := range 200 * len(odd) {
		if fmt.Fprintf(&in, `{"a":%d,"j":[%[1]d]}`+"\n", n); n%200 == 150 {
			in.WriteString(odd[n/200] + "\n")
		}
	}
	p.write("in", in.String()+`{"a":-3,"j":1}`)
	flags := []string{"--format", "jsonl", "--block", "1K", "--parallelism", "1", "--rejects"}
	p.run(0, p.pipe("in", "text", append(flags, "text.bad")...), "7 rejected")
	p.run(0, p.pipe("in", "out", append(flags, "out.bad", "--output-format", "parquet")...), "7 rejected")
	p.expect("out", strings.Split(strings.TrimSpace(p.lines("text/*.jsonl")), "\n")...)
	for _, list := range []string{".bad/part-*", ".bad/.errors/part-*"} {
		if got, want := p.lines("out"+list), p.lines("text"+list); got != want {
			t.Errorf("out%s has\n%swant\n%s", list, got, want)
		}
	}
}

func TestMisfitsOfAnIcebergTableAreRejectedByField(t *testing.T) {
	p := newPlace(t)
	t.Setenv("PYICEBERG_CATALOG__LAKE__URI", "sqlite:///"+filepath.Join(p.dir, "catalog.db"))
	t.Setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", "file://"+filepath.Join(p.dir, "lake"))
	p.write("in", "id,day\n1,2030-01-31\n2,2030-02-31\n3,2030-02-01\n")
	argv := []string{
		lake(t), "pipe", "--standalone", "state", "--from", "in", "--format", "csv",
		"--to", "iceberg://lake/db.t?create=true&schema=id+int64,day+date",
	}
	p.run(1, argv, "field day", "--revision 1 --rejects DIR")
	p.run(0, append(argv, "--revision", "1", "--rejects", "bad"), "2 written, 1 rejected")
	if got := p.lines("bad/part-*"); got != "2,2030-02-31\nid,day\n" {
		t.Errorf("the rejects are %q", got)
	}
	if causes := p.lines("bad/.errors/part-*"); !strings.Contains(causes, `"offset":20,"count":1,"error":`) ||
		!strings.Contains(causes, "field day") {
		t.Errorf("the causes are %s", causes)
	}
	tables, err := filepath.Glob(filepath.Join(p.dir, "lake/*/t/data"))
	p.must(err)
	p.run(0, p.pipe(tables[0], "back", "--format", "parquet", "--glob", "*.parquet", "--output-format", "csv"))
	if got := p.lines("back/*.csv"); !strings.HasPrefix(got, "1,2030-01-31\n3,2030-02-01\nid,") {
		t.Errorf("the table holds %q", got)
	}
}
