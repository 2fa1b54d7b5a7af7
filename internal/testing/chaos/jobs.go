package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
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

// job is one job of one round, and what clients have learnt of it.
type job struct {
	name, dir string
	operators []string
	workers   int
	command   []string
	// checkOutput is for when the job has finished.
	checkOutput func() error
	history     history[view]

	finished   atomic.Bool
	checkpoint atomic.Uint64

	mu sync.Mutex
	// completed says of each checkpoint whether it built on the files of an earlier one.
	completed map[uint64]bool
	// promised is the checkpoint of each savepoint that was reported as written, by directory.
	promised map[string]uint64
}

func newJob(dir, name string) *job {
	return &job{name: name, dir: filepath.Join(dir, name), completed: map[uint64]bool{}, promised: map[string]uint64{}}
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

func newPipe(coordd, dir, name string) (*job, error) {
	j := newJob(dir, name)
	j.operators, j.workers = []string{pipe.Operator}, 2
	j.command = []string{
		coordd, "pipe", "--job", name, "--from", j.input(), "--to", j.output(), "--block", "4K",
		"--parallelism", strconv.Itoa(firstParallelism), "--interval", interval, "--rate", linesPerSecond, "--", "cat",
	}
	j.checkOutput = func() error {
		if err := j.consume(); err != nil {
			return err
		}
		return harness.SameLines(j.input(), j.consumed())
	}
	for i := range inputFiles {
		if err := harness.WriteLines(filepath.Join(j.input(), fmt.Sprint("file", i)), linesPerFile); err != nil {
			return nil, err
		}
	}
	return j, os.MkdirAll(j.consumed(), 0o755)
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

// wordcount is a job with keyed, incremental state.
type wordcount struct {
	*job
	want map[string]int
}

func newWordcount(program, dir, name string, dice *rand.Rand) (wordcount, error) {
	w := wordcount{newJob(dir, name), map[string]int{}}
	w.operators, w.workers = []string{"read", "count"}, workerSeats-2
	w.command = []string{
		program, "-job", name, "-input", w.input(), "-output", w.output(),
		"-parallelism", strconv.Itoa(firstParallelism), "-interval", interval, "-rate", linesPerSecond,
	}
	w.checkOutput = func() error { return checkCounts(w.output(), w.want) }
	if err := os.MkdirAll(w.input(), 0o755); err != nil {
		return w, err
	}
	for i := range inputFiles {
		var text []byte
		for range linesPerFile {
			for range wordsPerLine {
				word := fmt.Sprintf("%0*d", wordSize, dice.IntN(vocabulary))
				w.want[word]++
				text = append(append(text, word...), ' ')
			}
			text = append(text, '\n')
		}
		if err := os.WriteFile(filepath.Join(w.input(), fmt.Sprint("file", i)), text, 0o644); err != nil {
			return w, err
		}
	}
	return w, nil
}
