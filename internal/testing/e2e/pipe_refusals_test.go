package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestPipeRefuses(t *testing.T) {
	run := onePipeCluster(t)

	run("mistakes before it creates a job", func(p *pipeJob) {
		p.write("in/a", "a\n")
		p.write("file", "")
		p.must(os.Symlink(p.in, p.path("link")))
		for _, c := range []struct {
			code int
			says string
			args []string
		}{
			{1, "no such file", []string{"--from", p.path("missing")}},
			{1, "not a file or a directory", []string{"--from", "/dev/null"}},
			{1, "is inside --from", []string{"--to", p.in + "/out"}},
			{1, "is inside --from", []string{"--to", p.path("link/out")}},
			{1, "is inside --from", []string{"--rejects", p.in}},
			{1, "are both", []string{"--rejects", p.out}},
			{1, "not a directory", []string{"--to", p.path("file")}},
			{1, "sh -c", []string{"--", "sort | uniq"}},
			{1, "savepoint", []string{"--from-savepoint", p.path("missing")}},
			{2, "are required", []string{"--to", ""}},
			{2, "standard input", []string{"--from", "-"}},
			{2, "goes after --", []string{"cat"}},
			{2, "name", []string{"--job", "a/b"}},
			{2, "--block", []string{"--block", "0"}},
			{2, "--block", []string{"--block", "big"}},
			{2, "--glob", []string{"--glob", "[a"}},
			{2, "--ok-exit", []string{"--ok-exit", "300"}},
			{2, "--rate", []string{"--rate", "-1"}},
			{2, "--parallelism", []string{"--parallelism", "0"}},
			{2, "--parallelism", []string{"--parallelism", "5000"}},
			{2, "--standalone", []string{"--job", ""}},
			{2, "--format", []string{"--format", "xml"}},
			{2, "--output-format", []string{"--output-format", "xml"}},
			{2, "--no-header", []string{"--no-header"}},
			{2, "--separator", []string{"--format", "csv", "--separator", "ab"}},
			{2, "--skip-lines", []string{"--skip-lines", "-1"}},
			{2, "--encoding", []string{"--encoding", "klingon"}},
			{2, "--exclude", []string{"--exclude", "[a"}},
			{2, "--compress", []string{"--compress", "zip"}},
			{2, "--commit-timeout", []string{"--commit-timeout", "-1s"}},
			{2, "--worker-timeout", []string{"--worker-timeout", "1ms"}},
			{2, "--roll-time", []string{"--roll-time", "-1s"}},
			{2, "--follow", []string{"--follow", "--watch"}},
			{2, "--follow", []string{"--follow", "--mirror"}},
			{2, "--mirror", []string{"--mirror", "--roll-size", "1M"}},
			{2, "--partition-by", []string{"--partition-by", "day"}},
			{2, "lines have no fields", []string{"--output-format", "csv"}},
			{2, "need a command", []string{"--coprocess"}},
			{2, "drop one", []string{"--coprocess", "--each-file", "--", "cat"}},
			{2, "--each-file", []string{"--each-file", "--format", "csv", "--", "cat"}},
			{2, "--output-header none", []string{"--format", "jsonl", "--command-format", "csv", "--", "cat"}},
			{2, "--output-header is for", []string{"--output-header", "none", "--", "cat"}},
		} {
			p.exits(p.start(c.args...), c.code, c.says)
		}
		if jobs := p.coordd("job", "list"); strings.Contains(jobs, p.name) || len(p.glob(p.out)) > 0 {
			p.t.Fatalf("a job or its output was created: %s", jobs)
		}
	})

	run("a cluster that does not answer in time", func(p *pipeJob) {
		addr, err := p.FreeAddr()
		p.must(err)
		p.exits(p.start("--addr", addr, "--timeout", "200ms"), 1, "cannot reach", addr)
	})

	run("a worker that differs from the job", func(p *pipeJob) {
		args, open := p.gated("cat")
		flags, command := args[:4], args[4:]
		w := p.start(args...)
		p.awaitOutput()
		p.exits(p.start(slices.Concat(flags, []string{"--", "tac"})...), 1, "command is", "tac")
		others := [][]string{
			{"--from", p.in + "/lines"},
			{"--to", p.path("other")},
			{"--glob", "l*"},
			{"--block", "1K"},
		}
		for _, other := range others {
			for _, revision := range []string{"0", "1"} {
				differing := p.start(slices.Concat(flags, other, []string{"--revision", revision}, command)...)
				p.exits(differing, 1, other[0]+" is")
			}
		}
		// No revision may add what changes how files are read or laid out.
		for _, added := range [][]string{{"--format", "jsonl"}, {"--follow"}, {"--mirror"}, {"--compress", "gzip"}} {
			p.exits(p.start(slices.Concat(flags, added, []string{"--revision", "1"}, command)...), 1, added[0])
		}
		for _, added := range [][]string{{"--coprocess"}, {"--exclude", "x"}, {"--roll-time", "1m"}} {
			p.exits(p.start(slices.Concat(flags, added, command)...), 1, added[0]+" is")
		}
		open()
		p.exits(w, 0)
		p.expectInput()
	})

	changes := map[string]string{"changed while in use": `echo more >>"$0"`, "vanished while in use": `rm "$0"`}
	for says, change := range changes {
		run("a file that "+says, func(p *pipeJob) {
			p.write("in/a", "1\n2\n")
			w := p.start("--parallelism", "1", "--block", "1", "--", "sh", "-c", change, p.in+"/a")
			p.exits(w, 1, p.in+"/a", says)
		})
	}

	run("a line over the limit", func(p *pipeJob) {
		p.write("in/a", "ok\n")
		p.must(os.Truncate(p.in+"/a", 65<<20))
		p.exits(p.start(), 1, p.in+"/a", "offset 3", "64 MiB")
	})

	run("a damaged gz file", func(p *pipeJob) {
		p.write("in/a.gz", gzipped("a line\n")[:15])
		p.exits(p.start(), 1, p.in+"/a.gz", "gzip -t")
	})

	run("an output that the workers do not share", func(p *pipeJob) {
		if _, err := os.Stat("/proc/self/cwd"); err != nil {
			p.t.Skip("it takes /proc for one path to mean two directories")
		}
		args, open := p.gated("cat")
		startIn := func(dir string) []string {
			p.must(os.MkdirAll(dir, 0o700))
			return slices.Concat([]string{"env", "-C", dir, p.Config.Binary}, p.args("--to", "/proc/self/cwd/out"),
				args)
		}
		w := p.spawn(startIn(p.path(""))...)
		p.awaitOutput()
		p.exits(p.spawn(startIn(p.path("elsewhere"))...), 1, "does not see the job's staging", "share --to")
		open()
		p.exits(w, 0)
		p.expectInput()
	})
}
