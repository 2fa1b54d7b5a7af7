package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/pipe"
)

// Each job has about twelve seconds of work, at a rate that costs little CPU.
const (
	firstParallelism, mostParallelism = 2, 4

	inputFiles, linesPerFile = 12, 500
	linesPerSecond           = "200"
	interval                 = "200ms"
	// Long words make the counts far larger than a checkpoint may hold inline.
	vocabulary, wordSize, wordsPerLine = 20000, 40, 8
)

// kind is a kind of job. Its name begins those of its jobs, and what is how the report counts them.
type kind struct {
	name, what string
	setUp      func(*round, context.Context, *job) error
	needs      option
}

// Each round has a pipe and a word count, which the old release can run too, and the next two of these.
var otherKinds = []kind{
	{"follow", "jobs that follow logs", (*round).setUpFollow, always},
	{"sessions", "jobs with timers", (*round).setUpSessions, always},
	{"capture", "jobs from PostgreSQL to Kafka", (*round).setUpCapture, withConnectors},
	{"lake", "jobs from Kafka to Iceberg", (*round).setUpLake, withConnectors},
	{"load", "jobs from files to PostgreSQL", (*round).setUpLoad, withConnectors},
	{"python", "jobs in Python", (*round).setUpPython, withPython},
}

func otherKindsOf(with Options) []kind {
	return slices.DeleteFunc(slices.Clone(otherKinds), func(k kind) bool { return !with.has(k.needs) })
}

// job is one job of one round, and what clients have learnt of it.
type job struct {
	kind      kind
	name, dir string
	// operators are those that clients rescale.
	operators []string
	workers   int
	command   []string
	// forks is set if a worker consists of several processes.
	forks, usesBroker, usesDatabase bool
	// feed, if set, adds a little input. Such a job never finishes, and is stopped once its output is complete.
	feed func(context.Context) error
	// checkOutput returns nil if the output is exactly that of all the input.
	checkOutput func(context.Context) error
	// tidy, if set, removes what the job has left in a server.
	tidy    func(context.Context) error
	history history[view]

	finished   atomic.Bool
	checkpoint atomic.Uint64

	mu sync.Mutex
	// completed says of each checkpoint whether it built on the files of an earlier one.
	completed map[uint64]bool
	// promised is the checkpoint of each savepoint that was reported as written, by directory.
	promised map[string]uint64
}

func (r *round) addJob(ctx context.Context, k kind) (*job, error) {
	name := fmt.Sprint(k.name, r.number)
	j := &job{
		kind: k, name: name, dir: filepath.Join(r.dir, name), workers: 2,
		completed: map[uint64]bool{}, promised: map[string]uint64{},
	}
	r.jobs = append(r.jobs, j)
	if err := errors.Join(os.MkdirAll(j.input(), 0o755), os.MkdirAll(j.consumed(), 0o755)); err != nil {
		return nil, err
	}
	return j, k.setUp(r, ctx, j)
}

func (j *job) input() string      { return filepath.Join(j.dir, "in") }
func (j *job) output() string     { return filepath.Join(j.dir, "out") }
func (j *job) consumed() string   { return filepath.Join(j.dir, "consumed") }
func (j *job) savepoints() string { return filepath.Join(j.dir, "savepoints") }

func (j *job) observe(status *api.JobStatus) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, c := range status.History {
		j.completed[c.Id] = c.Files > 0 && c.NewBytes < c.SizeBytes
		j.checkpoint.Store(max(j.checkpoint.Load(), c.Id))
	}
	if status.Summary.State == api.JobState_JOB_STATE_FINISHED {
		j.finished.Store(true)
	}
}

func (j *job) promise(dir string, checkpoint uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.promised[dir] = checkpoint
}

// runPipe makes the job's workers those of a pipe.
func (r *round) runPipe(j *job, from, to string, flags ...string) {
	j.operators = []string{pipe.Operator}
	j.command = append([]string{
		r.programs.path("coordd"), "pipe", "--job", j.name, "--from", from, "--to", to,
		"--parallelism", strconv.Itoa(firstParallelism), "--interval", interval,
	}, flags...)
}

func (r *round) setUpPipe(_ context.Context, j *job) error {
	r.runPipe(j, j.input(), j.output(), "--block", "4K", "--rate", linesPerSecond, "--", "cat")
	j.checkOutput = func(context.Context) error {
		if err := j.consume(); err != nil {
			return err
		}
		return harness.SameLines(j.input(), j.consumed())
	}
	for i := range inputFiles {
		if err := harness.WriteLines(filepath.Join(j.input(), fmt.Sprint("file", i)), linesPerFile); err != nil {
			return err
		}
	}
	return nil
}

// consume moves published parts away, as a reader of the output may. A part that is published twice
// under one name then counts twice, and one that is taken back still counts.
func (j *job) consume() error {
	entries, err := os.ReadDir(j.output())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		if err == nil && strings.HasPrefix(e.Name(), "part-") {
			err = os.Rename(filepath.Join(j.output(), e.Name()),
				filepath.Join(j.consumed(), fmt.Sprintf("%s.%x", e.Name(), rand.Uint64())))
		}
	}
	return err
}

// eachOutputLine goes through all that the job has published so far.
func (j *job) eachOutputLine(each func([]byte) error) error {
	err := j.consume()
	parts, _ := filepath.Glob(filepath.Join(j.consumed(), "part-*")) // The pattern is valid.
	for _, part := range parts {
		text, readErr := os.ReadFile(part)
		err = errors.Join(err, readErr)
		for line := range bytes.Lines(text) {
			err = errors.Join(err, each(line))
		}
	}
	return err
}

// setUpWordcount runs a job with keyed, incremental state.
func (r *round) setUpWordcount(_ context.Context, j *job) error {
	r.words = map[string]int{}
	j.operators, j.workers = []string{"read", "count"}, 3
	j.command = []string{
		r.programs.path("wordcount"), "-job", j.name, "-input", j.input(), "-output", j.output(),
		"-parallelism", strconv.Itoa(firstParallelism), "-interval", interval, "-rate", linesPerSecond,
	}
	j.checkOutput = func(context.Context) error { return checkCounts(j.output(), r.words) }
	dice := r.fork()
	for i := range inputFiles {
		var text []byte
		for range linesPerFile {
			for range wordsPerLine {
				word := fmt.Sprintf("%0*d", wordSize, dice.IntN(vocabulary))
				r.words[word]++
				text = append(append(text, word...), ' ')
			}
			text = append(text, '\n')
		}
		if err := os.WriteFile(filepath.Join(j.input(), fmt.Sprint("file", i)), text, 0o644); err != nil {
			return err
		}
	}
	return nil
}
