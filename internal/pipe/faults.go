package pipe

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/coordd/coordd/internal/pipe/command"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

const (
	// maxLoggedFaults keeps a file of bad records from flooding the log. The list of errors has them all.
	maxLoggedFaults = 10
	// maxListedRecord is how much of a record the list of errors repeats. The rejects have all of it.
	maxListedRecord = 64 << 10
	// maxRememberedFiles bounds what an attempt remembers of the files that it has given up.
	maxRememberedFiles = 1024
)

// listedError is a line of the list of errors, which users read.
type listedError struct {
	// Kind is "record", "records" for several that were not told apart, or "file".
	Kind   string `json:"kind"`
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	End    int64  `json:"end,omitempty"`
	Count  int    `json:"count,omitempty"`
	Error  string `json:"error"`
	Advice string `json:"advice,omitempty"`
	Stderr string `json:"stderr,omitempty"`
	Record string `json:"record,omitempty"`
	// Key and Value, in base64, are those of a record from an outside system.
	Key   []byte `json:"key,omitempty"`
	Value []byte `json:"value,omitempty"`
}

// faultOf describes records on which the step has failed.
func (p *Pipe) faultOf(o step.Outcome) *fault {
	content := o.Block.Content()
	f := &fault{err: o.Failure, stderr: o.Stderr, records: content.Batch, count: content.Count}
	if content.Open != nil {
		f.ofFile, f.count = true, 0
	}
	switch {
	case p.Rejects != "":
	case len(p.Command) == 0:
		f.err = fmt.Errorf("the block of %s: %w", o.Block, o.Failure)
	default:
		stderr := o.Stderr
		if stderr == "" {
			stderr = "(empty)"
		}
		f.err = fmt.Errorf("the command failed %d times on %s: %w\nIts stderr: %s", o.Tries, o.Block, o.Failure, stderr)
		f.advice = fmt.Sprintf("run coordd pipe with --revision %d and a corrected command or --ok-exit", p.Revision+1)
	}
	return f
}

// emitFault records input that gives no output and moves past it, or fails the job if the user allows neither.
func (t *subtask) emitFault(ctx context.Context, r *reader, at place, f *fault) error {
	p := t.pipe
	if p.Rejects == "" && !f.wanted {
		return p.failJob(p.adviseOnFault(at, f))
	}
	t.logFault(at, f)
	counts := Counts{Read: uint64(f.count), Rejected: uint64(f.count)}
	if f.ofFile && t.isFirstToGiveUp(at.url) {
		counts.FilesGivenUp = 1
	}
	res := result{place: at, failed: f}
	if p.Rejects != "" {
		res.cause = listError(at, f)
	}
	return t.emit(ctx, r, res, counts)
}

func (t *subtask) logFault(at place, f *fault) {
	what := "records are rejected"
	if f.ofFile {
		what = "a file is given up"
	}
	details := []any{"file", at.url, "offset", at.offset, "cause", f.err}
	if f.stderr != "" {
		details = append(details, "stderr", f.stderr)
	}
	if t.faults++; t.faults <= maxLoggedFaults {
		t.log.Warn(what, details...)
	} else if t.faults == maxLoggedFaults+1 {
		t.log.Warn("more input is rejected, and is no longer logged")
	}
}

// isFirstToGiveUp keeps a large file, of which each split is given up apart, from counting more than once in this
// worker. What an attempt remembers ends with it, as its counts since the last checkpoint do.
func (t *subtask) isFirstToGiveUp(url string) bool {
	t.pipe.mu.Lock()
	defer t.pipe.mu.Unlock()
	for _, other := range t.pipe.subtasks {
		if other.givenUp[url] {
			return false
		}
	}
	if len(t.givenUp) == maxRememberedFiles {
		clear(t.givenUp)
	}
	t.givenUp[url] = true
	return true
}

func listError(at place, f *fault) []byte {
	entry := listedError{
		Kind: "records", File: at.url, Offset: at.offset, End: f.end, Count: f.count,
		Error: f.err.Error(), Advice: f.advice, Stderr: f.stderr,
	}
	if f.ofFile {
		entry.Kind = "file"
	} else if f.count == 1 {
		record := bytes.TrimSuffix(f.records.Data, []byte{'\n'})
		entry.Kind, entry.Record = "record", string(record[:min(len(record), maxListedRecord)])
	}
	if len(at.records) == 1 {
		entry.Key, entry.Value = at.records[0].Key, at.records[0].Value
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(entry) // Strings and numbers always encode.
	return line.Bytes()
}

// failJob returns the error that fails the job, and remembers the cause for this worker's last message.
func (p *Pipe) failJob(cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ownCauses = append(p.ownCauses[max(len(p.ownCauses)-p.Parallelism, 0):], cause.Error())
	return worker.Fatal(cause)
}

// plainFailure takes the names of the task and the split, which a user of pipe never chose, out of the error of a job
// that this worker has failed. Then the file and the cause come first.
func (p *Pipe) plainFailure(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, advice, _ := strings.Cut(err.Error(), p.status.Cause)
	for _, cause := range p.ownCauses {
		if strings.HasSuffix(p.status.Cause, cause) {
			return fmt.Errorf("%w: %s%s", worker.ErrFailed, cause, advice)
		}
	}
	return err
}

// adviseOnFault returns the job's cause of failure, with every way on.
func (c *Config) adviseOnFault(at place, f *fault) error {
	ways := []string{c.howToReject()}
	if systemOf(c.From) == nil {
		ways = append(ways,
			fmt.Sprintf("add --give-up %s to this command, to read no more of that file", shellWord(at.url)))
	}
	if f.advice != "" {
		ways = append([]string{f.advice}, ways...)
	}
	return fmt.Errorf("%w\nTo go on:\n- %s\nSetting input aside, or giving it up, keeps all that is published",
		f.err, strings.Join(ways, "\n- or "))
}

func (c *Config) adviseOnStep(err error) error {
	switch {
	case errors.Is(err, command.ErrShifted):
		return fmt.Errorf("%w, so output that is published may belong to other records. Under --coprocess the command "+
			"must write exactly one line for each record, and all else to standard error. Correct it, and %s",
			err, c.howToStartAnew())
	case errors.Is(err, step.ErrHeaderUnclear):
		return fmt.Errorf("%w. Either takes --revision %d", err, c.Revision+1)
	case errors.As(err, new(*table.FieldError)):
		return fmt.Errorf("%w. Give a --schema that has these columns, and --revision %d", err, c.Revision+1)
	case errors.Is(err, step.ErrUnacceptable):
		return fmt.Errorf("--partition-by: %w. To name another field, %s", err, c.howToStartAnew())
	}
	return err
}

// HowToForget returns what a user does so that the same command line makes a new job.
func (c *Config) HowToForget() string {
	if c.Standalone != "" {
		return "remove " + shellWord(c.Standalone)
	}
	return "coordd job delete " + c.Job
}

func (c *Config) howToStartAnew() string {
	return fmt.Sprintf("start anew (%s, and empty the output)", c.HowToForget())
}

func (c *Config) howToReject() string {
	return fmt.Sprintf("add --revision %d --rejects DIR to this command, to set bad input aside", c.Revision+1)
}

func (c *Config) howToResume() string {
	if c.Standalone != "" {
		return "run this command again"
	}
	return "resume the job"
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:=@%+,-]+$`)

// shellWord quotes text, so that advice can be pasted into a shell whatever a file is called.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
