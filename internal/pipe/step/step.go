// Package step is the middle of a pipe. It puts blocks of records through the command, if there is one, checks and
// converts what comes out, and finds the records that are to blame for a failure.
//
// It knows neither where records come from nor where they go: a source gives it a [Block], and a sink an [Output].
// Every record of a block ends up in exactly one [Outcome], in order. Start reading at Step.Run.
package step

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/command"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// maxTries is how often the command gets a whole block.
	maxTries   = 5
	firstRetry = 50 * time.Millisecond
)

// Config says what a step does.
type Config struct {
	// Program has no Argv if records only pass through.
	command.Program
	Coprocess bool
	// Writes is the format of the command's output, and Header says where that gets its header.
	Writes rows.Format
	Header HeaderSource
	// Output is the format that the step's own output has.
	Output rows.Format
	// Admit, if set, returns what the Output is to get for some records of output. It returns an error if the sink
	// would refuse them: a *rows.RecordError if one record is to blame.
	Admit func(rows.Batch) ([]byte, error)
	// Narrow divides a block that fails, so that only the records that are to blame fail.
	Narrow bool

	Log hclog.Logger
	// Warn tells the user of something that does not fail the step.
	Warn func(text string)
}

// Block is records that a source has read.
type Block interface {
	Content() Content
	// Cut returns the first n records and the others.
	Cut(n int) (first, rest Block)
	// Env tells a command where the block is from, as NAME=VALUE.
	Env() []string
	// String tells a person.
	String() string
}

// Content is what a block holds.
type Content struct {
	rows.Batch
	Count int
	// Open is set in place of the batch for one record that is too large for memory, such as a whole file.
	Open func() (io.ReadCloser, error)
}

// Output takes the output of one run at a time, without its header.
type Output interface {
	// Begin starts a run, and drops what earlier runs wrote unless the caller has kept it since.
	Begin(context.Context) error
	io.Writer
}

// Outcome is what became of some records.
type Outcome struct {
	Block Block
	// Header and Written, a number of records, describe what the Output has got since its last Begin.
	Header  []byte
	Written int
	// Failure is set if the records have failed. What the Output has got is then worthless.
	Failure error
	// Tries is how often the command was run on exactly these records, and Stderr is from the last time.
	Tries  int
	Stderr string
}

// Step handles one block at a time. Close it when done.
type Step struct {
	Config
	runner    command.Runner
	coprocess command.Coprocess
	shaper    shaper
	// file is the one whose columns the shaper has, and setAside holds those of other files that have not ended.
	file     string
	setAside map[string]rows.Converter
	// miscounted is set while the step deals with a block for which the coprocess gave a wrong number of answers.
	miscounted bool
}

// New returns a step. It starts no command yet.
func New(cfg Config) *Step {
	s := &Step{Config: cfg, runner: command.Runner{Program: cfg.Program}, setAside: map[string]rows.Converter{}}
	s.coprocess = command.Coprocess{Program: cfg.Program, Separator: cfg.Writes.Separator(), OnStall: s.warnOfStall}
	s.shaper = shaper{writes: cfg.Writes, admit: cfg.Admit, converter: rows.Converter{To: cfg.Output}}
	return s
}

func (s *Step) warnOfStall(silence time.Duration) {
	s.Warn(fmt.Sprintf("the command was silent for %s, and gave its last answers only after its input was closed, so "+
		"it is started again. Unless it is just slow, it buffers: make it flush each line, as with stdbuf -oL, "+
		"python -u, jq --unbuffered, sed -u or fflush() in awk", silence.Round(time.Second)))
}

// Run handles a block, and calls done for each part of it, in order. Without Narrow there is one part.
//
// An error from Run is done's own, or is not the fault of the records: see Hopeless.
func (s *Step) Run(ctx context.Context, b Block, out Output, done func(Outcome) error) error {
	s.miscounted = false
	outcome, err := s.try(ctx, b, out, maxTries)
	if err != nil {
		return err
	}
	if outcome.Failure != nil && b.Content().Unchecked {
		return rows.ErrUnchecked // The source knows best what is wrong with a malformed record, and where it is.
	}
	if outcome.Failure == nil || !s.Narrow || b.Content().Count < 2 {
		return done(outcome)
	}
	s.Log.Warn("looking for the records that fail", "block", b.String(), "cause", outcome.Failure)
	n := narrowing{step: s, out: out, done: done}
	return n.divide(ctx, b)
}

// Hopeless reports whether an error of Run or End would come again in every attempt.
func Hopeless(err error) bool {
	causes := []error{command.ErrCannotStart, command.ErrShifted, ErrHeaderUnclear, ErrUnacceptable}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// UseColumnsOf gives each file its own columns for a table that comes from JSON. Those of the file before are set
// aside, since it may be read on later.
func (s *Step) UseColumnsOf(file string) {
	if file == s.file {
		return
	}
	if s.file != "" {
		s.setAside[s.file] = s.shaper.converter
	}
	converter, known := s.setAside[file]
	if !known {
		converter = rows.Converter{To: s.Output}
	}
	delete(s.setAside, file)
	s.file, s.shaper.converter = file, converter
}

// ForgetColumns drops the columns of the present file, which has ended.
func (s *Step) ForgetColumns() { s.file = "" }

// try runs a block until it succeeds, at most so many times.
func (s *Step) try(ctx context.Context, b Block, out Output, tries int) (Outcome, error) {
	for try := 1; ; try++ {
		outcome, err := s.runOnce(ctx, b, out)
		outcome.Block, outcome.Tries = b, try
		if err == nil && outcome.Failure == nil && outcome.Stderr != "" {
			s.Log.Info("the command wrote to standard error", "block", b.String(), "stderr", outcome.Stderr)
		}
		// A conversion fails the same way every time.
		if err != nil || outcome.Failure == nil || try == tries || len(s.Argv) == 0 {
			return outcome, err
		}
		if tries == maxTries {
			s.Log.Warn("the command failed; trying again", "block", b.String(), "try", try, "cause", outcome.Failure)
			if err := wait.Sleep(ctx, firstRetry<<(try-1)); err != nil {
				return Outcome{}, err
			}
		}
	}
}

func (s *Step) runOnce(ctx context.Context, b Block, out Output) (outcome Outcome, err error) {
	if err := out.Begin(ctx); err != nil {
		return outcome, err
	}
	content := b.Content()
	s.shaper.begin(out, content.Batch, s.headerSource(content))
	switch {
	case content.Count == 0:
		// A file without records still has columns.
		if len(s.Argv) == 0 {
			err = s.shaper.pass(content.Batch)
		}
	case len(s.Argv) == 0:
		err = s.shaper.passInPieces(content.Batch)
		s.shaper.written = content.Count
	default:
		if outcome.Stderr, err = s.runCommand(ctx, b, content); err == nil {
			err = s.shaper.end()
		}
	}
	outcome.Header, outcome.Written = s.shaper.outHeader, s.shaper.written
	if failure, ok := errors.AsType[*command.Failure](err); ok {
		s.miscounted = s.miscounted || failure.Miscount
		outcome.Failure, err = failure, nil
	}
	return outcome, err
}

// headerSource resolves HeaderAuto where the command's output need not be looked at.
func (s *Step) headerSource(c Content) HeaderSource {
	switch {
	case !s.Writes.HasColumns():
		return HeaderNone
	case s.Header != HeaderAuto:
		return s.Header
	case c.Header == nil:
		return HeaderNone
	case s.Coprocess:
		// If it writes none, one answer is missing, and that is noticed.
		return HeaderCommand
	}
	return HeaderAuto
}

func (s *Step) runCommand(ctx context.Context, b Block, c Content) (stderr string, err error) {
	switch {
	case s.Coprocess:
		s.coprocess.WritesHeader = s.headerSource(c) == HeaderCommand
		// Closing the input makes the count certain, and spares the wait for answers that will not come.
		req := command.Request{Header: c.Header, Data: c.Data, Count: c.Count, Last: s.miscounted}
		return s.coprocess.Run(ctx, req, &s.shaper)
	case c.Open != nil:
		whole, err := c.Open()
		if err != nil {
			return "", err
		}
		defer whole.Close()
		return s.runner.Run(ctx, b.Env(), whole, &s.shaper)
	}
	return s.runner.Run(ctx, b.Env(), io.MultiReader(bytes.NewReader(c.Header), bytes.NewReader(c.Data)), &s.shaper)
}

// End is called after the last block. It fails if a coprocess has answers left over.
func (s *Step) End(ctx context.Context) error { return s.coprocess.End(ctx) }

// Close kills whatever the step has left running.
func (s *Step) Close() {
	s.runner.Close()
	s.coprocess.Close()
}
