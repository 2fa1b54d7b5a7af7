package flinktest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/wait"
)

// The classes in Jars.Jobs. FilesJob takes Feed's two directories as its arguments.
const (
	FilesJob   = "io.coordd.flink.jobs.FilesJob"
	CounterJob = "io.coordd.flink.jobs.CounterJob"
)

const linesPerFile = 200

// Feed keeps adding to the input of FilesJob, so that every fault meets records on their way, and checks its output.
type Feed struct {
	In, Out string

	stop   context.CancelFunc
	writer sync.WaitGroup
	lines  int
	err    error
}

// StartFeed writes to dir/in until ctx ends or Check is called.
func StartFeed(ctx context.Context, dir string) (*Feed, error) {
	f := &Feed{In: filepath.Join(dir, "in"), Out: filepath.Join(dir, "out")}
	if err := f.addFile(); err != nil {
		return nil, err
	}
	ctx, f.stop = context.WithCancel(ctx)
	f.writer.Go(func() {
		for f.err == nil && wait.Sleep(ctx, 200*time.Millisecond) == nil {
			f.err = f.addFile()
		}
	})
	return f, nil
}

func (f *Feed) addFile() error {
	f.lines += linesPerFile
	return harness.WriteLines(filepath.Join(f.In, fmt.Sprint(f.lines)), linesPerFile)
}

// Stop ends the input.
func (f *Feed) Stop() {
	f.stop()
	f.writer.Wait()
}

// Check ends the input, and waits until the committed output has as many lines, which it counts. It returns an error
// unless these are the input's lines, each once, and each key's numbers count from 1 with no gap or repeat.
func (f *Feed) Check(ctx context.Context) (lines int, err error) {
	if f.Stop(); f.err != nil {
		return 0, f.err
	}
	var output []string
	err = Until(ctx, "the whole output", func() (ok bool, err error) {
		output, err = f.committed()
		return len(output) >= f.lines, err
	})
	if err != nil {
		return 0, fmt.Errorf("with %d of %d lines: %w", len(output), f.lines, err)
	}
	var bare strings.Builder
	counts, numbers := map[string]int{}, map[string]bool{}
	for _, line := range output {
		fields := strings.SplitN(line, " ", 3)
		if len(fields) < 3 {
			return 0, fmt.Errorf("the output has the line %q", line)
		}
		counts[fields[0]]++
		numbers[fields[0]+" "+fields[1]] = true
		bare.WriteString(fields[2])
	}
	for key, count := range counts {
		for n := 1; n <= count; n++ {
			if !numbers[fmt.Sprint(key, " ", n)] {
				return 0, fmt.Errorf("key %s has %d lines, and none has the number %d", key, count, n)
			}
		}
	}
	if err := os.WriteFile(f.Out+".bare", []byte(bare.String()), 0o644); err != nil {
		return 0, err
	}
	return len(output), harness.SameLines(f.In, f.Out+".bare")
}

// committed leaves out the files in progress, whose names start with a dot.
func (f *Feed) committed() (lines []string, err error) {
	files, err := filepath.Glob(filepath.Join(f.Out, "*", "part-*"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		lines = slices.AppendSeq(lines, strings.Lines(string(text)))
	}
	return lines, err
}
