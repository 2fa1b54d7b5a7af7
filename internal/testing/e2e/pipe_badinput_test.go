package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
)

// listedError is a line under the rejects' .errors.
type listedError struct {
	Kind, File, Error, Stderr, Record string
	Offset                            int64
}

func (p *pipeJob) listedErrors() (all []listedError) {
	for _, part := range p.glob(p.path("rejects/.errors/part-*")) {
		data, err := os.ReadFile(part)
		p.must(err)
		for line := range strings.Lines(string(data)) {
			all = append(all, listedError{})
			p.must(json.Unmarshal([]byte(line), &all[len(all)-1]))
		}
	}
	slices.SortFunc(all, func(a, b listedError) int { return int(a.Offset - b.Offset) })
	return all
}

// expectErrors compares the list in the order of its offsets. Each wanted Error is a part of the listed one.
func (p *pipeJob) expectErrors(want ...listedError) {
	p.t.Helper()
	got := p.listedErrors()
	if !slices.EqualFunc(got, want, func(got, want listedError) bool {
		says := strings.Contains(got.Error, want.Error)
		got.Error = want.Error
		return says && got == want
	}) {
		p.t.Fatalf("the errors are %+v, want %+v", got, want)
	}
}

func (p *pipeJob) awaitLines(want string) {
	p.t.Helper()
	p.until("the lines "+want[:min(len(want), 40)], func() bool { return len(p.lines()) >= strings.Count(want, "\n") })
	p.expect(want)
}

func (p *pipeJob) awaitShown(text string) {
	p.t.Helper()
	// Asking the node directly spares starting the command again and again.
	p.await(func(s *api.JobStatus) bool { return strings.Contains(s.String(), text) })
	if shown := p.coordd("job", "show", p.name); !strings.Contains(shown, text) {
		p.t.Fatalf("job show does not say %q:\n%s", text, shown)
	}
}

// drop makes a file appear whole in a directory that is watched.
func (p *pipeJob) drop(name, content string) {
	p.t.Helper()
	p.write("dropping", content)
	p.must(os.Rename(p.path("dropping"), p.in+"/"+name))
}

func numbers(from, to int) string {
	var text strings.Builder
	for i := from; i <= to; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

func TestPipeRejects(t *testing.T) {
	run := onePipeCluster(t)

	run("only the record that fails, with its place and its error", func(p *pipeJob) {
		p.write("in/a", numbers(1, 500)+"bad\n"+numbers(501, 1000))
		script := `/^bad/ { print "no good" >"/dev/stderr"; exit 3 } 1`
		p.exits(p.start("--rejects", p.path("rejects"), "--", "awk", script), 0,
			"1,001 records read, 1,000 written, 1 rejected; 0 files given up.", "rejects/.errors")
		p.expect(numbers(1, 1000))
		p.expectErrors(listedError{
			Kind: "record", File: p.in + "/a", Offset: int64(len(numbers(1, 500))),
			Error: "exit code 3", Stderr: "no good", Record: "bad",
		})
		p.awaitShown("records_rejected")
		p.seen = p.path("rejects")
		p.expect("bad\n")
	})

	run("a malformed row, under the header", func(p *pipeJob) {
		p.write("in/a.csv", "id,note\n1,a\n2\n3,c\n")
		p.exits(p.start("--format", "csv"), 1, "at offset 12", "--revision 1 --rejects")
		p.exits(p.start("--format", "csv", "--revision", "1", "--rejects", p.path("rejects")), 0,
			"2 written, 1 rejected")
		p.expectTable("id,note\n1,a\n3,c\n")
		p.expectErrors(listedError{Kind: "record", File: p.in + "/a.csv", Offset: 12, Error: "it has 1", Record: "2"})
		p.out, p.seen = p.path("rejects"), p.path("seen")
		p.expect("id,note\n2\n")
	})
}

func TestPipeGoesOnAfterBadFiles(t *testing.T) {
	run := onePipeCluster(t)

	run("a gzip that is cut short is listed with how far it was read", func(p *pipeJob) {
		p.write("in/b.gz", gzipped(numbers(1000, 20000))[:20000])
		p.start("--watch", "--rejects", p.path("rejects"), "--block", "4K", "--", "cat")
		p.until("the file to be listed", func() bool { return len(p.listedErrors()) > 0 })
		read := p.listedErrors()[0].Offset
		p.expectErrors(listedError{Kind: "file", File: p.in + "/b.gz", Offset: read, Error: "cut short"})
		p.drop("c", "c\n")
		if p.awaitLines(numbers(1000, 20000)[:read] + "c\n"); read == 0 {
			p.t.Fatal("nothing of the file was read")
		}
	})

	run("a file that is deleted before its turn counts once", func(p *pipeJob) {
		p.write("in/a", "a\n")
		p.write("in/b", numbers(1, 100))
		p.exits(p.start("--parallelism", "1", "--block", "100", "--rejects", p.path("rejects"),
			"--", "sh", "-c", `rm -f "$0"; cat`, p.in+"/b"), 0, "1 file given up")
		p.expect("a\n")
		if listed := p.listedErrors(); len(listed) == 0 || !strings.Contains(listed[0].Error, "vanished") {
			p.t.Fatalf("the errors are %+v", listed)
		}
	})

	run("a line over the limit is passed over", func(p *pipeJob) {
		p.write("in/a", "a\n")
		p.write("in/long", "ok\n")
		p.must(os.Truncate(p.in+"/long", 70<<20))
		p.exits(p.start("--rejects", p.path("rejects"), "--", "cat"), 0, "1 rejected")
		p.expect("a\nok\n")
		p.expectErrors(listedError{Kind: "record", File: p.in + "/long", Offset: 3, Error: "64 MiB"})
	})

	run("without rejects the job fails, and the command that it names keeps what is published", func(p *pipeJob) {
		p.write("in/a", "a\n")
		p.write("in/it's.gz", "not gzip")
		w := p.start("--parallelism", "1")
		word := `'` + p.in + `/it'\''s.gz'`
		p.exits(w, 1, "--give-up "+word)
		again := slices.Concat([]string{"sh", "-c", `exec "$@" --give-up ` + word, "sh", p.Config.Binary}, p.args())
		p.exits(p.spawn(again...), 0, "is finished", "1 file given up")
		p.expect("a\n")
	})

	run("one flipped bit in a gzip publishes no wrong line", func(p *pipeJob) {
		packed := []byte(gzipped(numbers(1, 50000)))
		packed[len(packed)/2] ^= 4
		p.write("in/a.gz", string(packed))
		p.exits(p.start("--block", "4K", "--rejects", p.path("rejects")), 0, "1 file given up")
		if got := p.lines(); !slices.Equal(got, slices.Sorted(strings.Lines(numbers(1, len(got))))) {
			p.t.Fatal("the output is not a beginning of the input")
		}
	})

	run("a gzip that is padded with zeros is read", func(p *pipeJob) {
		p.write("in/a.gz", gzipped("a\n")+strings.Repeat("\x00", 512))
		p.exits(p.start(), 0, "0 files given up")
		p.expect("a\n")
	})

	run("a folder that the glob cannot match is not opened", func(p *pipeJob) {
		p.write("in/app/a.log", "a\n")
		p.must(os.Mkdir(p.in+"/lost+found", 0))
		argv := []string{p.Config.Binary}
		if os.Getuid() == 0 {
			// Root reads anything, unless it is in a user namespace of its own.
			if argv = []string{
				"unshare",
				"--user",
				p.Config.Binary,
			}; exec.Command(
				"unshare",
				"--user",
				"true",
			).Run() != nil {
				p.t.Skip("root cannot give up its rights here")
			}
		}
		p.exits(p.spawn(slices.Concat(argv, p.args())...), 1, "lost+found", "--exclude")
		p.exits(p.spawn(slices.Concat(argv, p.args("--glob", "app/*.log"))...), 0)
		p.expect("a\n")
	})

	run("a file and a link to it get a warning", func(p *pipeJob) {
		p.write("in/a", "a\n")
		p.must(os.Symlink("a", p.in+"/b"))
		p.exits(p.start(), 0, "links to one file", "--exclude")
	})

	run("UTF-16 takes --encoding", func(p *pipeJob) {
		p.write("in/a", "\xff\xfe\x0a\x01\n\x00b\x00\n\x00") // The first character holds the byte of LF.
		p.exits(p.start("--job", p.name+"-raw", "--to", p.path("raw")), 0, "--encoding")
		p.exits(p.start("--encoding", "utf-16", "--block", "1"), 0)
		p.expect("Ċ\nb\n")
	})

	run("a packed file reaches its own tool whole under --each-file", func(p *pipeJob) {
		p.write("in/a.gz", gzipped("a\n"))
		p.exits(p.start("--each-file", "--", "gzip", "-dc"), 0)
		p.expect("a\n")
	})
}

// A watch looks once a second, so these run side by side.
func TestPipeWatchesFilesThatComeAndGo(t *testing.T) {
	c := onePipeCluster(t)
	run := func(name string, test func(*pipeJob)) { c(name, func(p *pipeJob) { p.t.Parallel(); test(p) }) }

	run("a rename gets a warning, and a temporary name is excluded", func(p *pipeJob) {
		p.write("in/up._COPYING_", "up\n")
		p.write("in/a", "a\n")
		p.start("--watch", "--exclude", "*._COPYING_")
		p.awaitLines("a\n")
		p.must(os.Rename(p.in+"/up._COPYING_", p.in+"/up"))
		p.awaitLines("a\nup\n")
		p.must(os.Rename(p.in+"/a", p.in+"/b"))
		p.awaitShown("read twice")
	})

	run("follow reads a file once through a rename and a gzip", func(p *pipeJob) {
		p.write("in/app.log", "1\n2\n")
		p.start("--follow")
		p.awaitLines("1\n2\n")
		p.must(os.Rename(p.in+"/app.log", p.in+"/app.log.1"))
		p.drop("app.log", "3\n")
		p.awaitLines("1\n2\n3\n")
		p.drop("app.log.1.gz", gzipped("1\n2\nlate\n"))
		p.must(os.Remove(p.in + "/app.log.1"))
		p.awaitLines("1\n2\n3\nlate\n")
	})

	run("a file that is replaced shows in job show", func(p *pipeJob) {
		p.write("in/a", "a\n")
		p.start("--watch")
		p.awaitLines("a\n")
		p.drop("a", "other\n")
		p.awaitShown("changed after it was taken")
	})

	run("other bytes under a deleted file's name, size and time are read", func(p *pipeJob) {
		then := time.Now().Add(-time.Hour)
		put := func(content string) {
			p.write("dropping", content)
			p.must(os.Chtimes(p.path("dropping"), then, then))
			p.must(os.Rename(p.path("dropping"), p.in+"/a"))
		}
		put("1\n")
		p.start("--watch")
		p.awaitLines("1\n")
		p.must(os.Remove(p.in + "/a"))
		// Each file that is taken shows that the watch has looked twice more.
		want := "1\n"
		for i := range 3 {
			p.drop(fmt.Sprint("later", i), "x\n")
			want += "x\n"
			p.awaitLines(want)
		}
		put("2\n")
		p.awaitLines(want + "2\n")
	})

	run("the checkpoint stays flat", func(p *pipeJob) {
		p.start("--watch")
		size := func(s *api.JobStatus) uint64 { return s.GetSummary().GetLastCheckpoint().GetSizeBytes() }
		var want string
		var sizes []uint64
		for round := range 4 {
			for i := range 200 {
				p.drop(fmt.Sprint(round, "-", i), "x\n")
			}
			want += strings.Repeat("x\n", 200)
			p.awaitLines(want)
			sizes = append(sizes, size(p.await(func(*api.JobStatus) bool { return true })))
			for _, name := range p.glob(p.in + "/*") {
				p.must(os.Remove(name))
			}
		}
		p.await(func(s *api.JobStatus) bool { return size(s) < sizes[0] })
	})
}
