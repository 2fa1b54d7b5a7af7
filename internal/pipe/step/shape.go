package step

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/command"
)

const (
	// flushSize is how many bytes of records are converted at a time.
	flushSize = 256 << 10
	// maxHeld bounds what must be in memory at once: one record, or a run's JSON lines that become a table.
	maxHeld = 256 << 20
)

// ErrUnacceptable means that the sink would refuse any record with the output's columns.
var ErrUnacceptable = errors.New("the output cannot be written")

// shaper turns the output of one run at a time into records of the step's format, and takes their header off.
//
// Lines pass byte for byte. Other formats are checked, because a record with an open quote or a field too few would
// make a reader misread the records that other runs put after it.
type shaper struct {
	writes    rows.Format
	admit     func(rows.Batch) ([]byte, error)
	converter rows.Converter

	run
	// partial is the start of a record, and clean is records that wait for the converter. Runs share their memory.
	partial, clean []byte
}

// run is what a shaper knows of one run.
type run struct {
	out     io.Writer
	input   rows.Batch
	source  HeaderSource
	scanner rows.Scanner
	cleaner rows.Cleaner
	// header is that of the command's output, and outHeader is the same after conversion.
	header, outHeader []byte
	// started is set once the first record has come.
	started bool
	// headerCopies is how many of the input's records equal its header, and have not come out yet.
	headerCopies int
	written      int
	// fault is what is wrong with the output. It is kept until the run has ended, since the exit code of a command
	// that fails says more than its broken output.
	fault error
}

func (s *shaper) begin(out io.Writer, input rows.Batch, source HeaderSource) {
	separator := s.writes.Separator()
	s.run = run{
		out: out, input: input, source: source,
		scanner: rows.Scanner{Separator: separator}, cleaner: rows.Cleaner{Format: s.writes, Separator: separator},
	}
	s.partial, s.clean = s.partial[:0], s.clean[:0]
}

// Write takes the command's output. It returns only the errors of the step's Output.
func (s *shaper) Write(p []byte) (int, error) {
	if s.writes.IsLines() {
		s.written += bytes.Count(p, []byte{'\n'})
		return s.out.Write(p)
	}
	for rest := p; len(rest) > 0 && s.fault == nil; {
		n := s.scanner.End(rest)
		switch {
		case n < 0:
			s.partial, n = append(s.partial, rest...), len(rest)
		case len(s.partial) > 0:
			s.partial = append(s.partial, rest[:n]...)
			s.fault, s.partial = s.take(s.partial), s.partial[:0]
		default:
			s.fault = s.take(rest[:n])
		}
		rest = rest[n:]
	}
	if s.fault == nil && len(s.clean) >= flushSize && !s.widens() {
		err := s.flush()
		if _, failed := errors.AsType[*command.Failure](err); err != nil && !failed && !Hopeless(err) {
			return 0, err
		}
		s.fault = err
	}
	if s.fault == nil && len(s.partial)+len(s.clean) > maxHeld {
		s.fault = &command.Failure{Reason: "a record of its output, or all that is to become a table, is over 256 MiB"}
	}
	return len(p), nil
}

// widens reports whether a run must be converted in one piece. A table that is made of JSON gets a column for each new
// key, and all of a run's rows must have one header.
func (s *shaper) widens() bool { return s.writes == rows.JSONL && s.converter.To.HasColumns() }

// end is called after a command has succeeded.
func (s *shaper) end() error {
	if s.fault == nil && len(s.partial) > 0 {
		s.fault = s.take(s.partial)
	}
	if s.fault != nil || !s.started {
		return s.fault
	}
	return s.flush()
}

// take checks one record of the command's output, and keeps it as the header or as data.
func (s *shaper) take(record []byte) error {
	if !s.started {
		record = bytes.TrimPrefix(record, []byte(rows.BOM))
	}
	before := len(s.clean)
	clean, err := s.cleaner.Append(s.clean, record)
	switch {
	case err != nil && !s.started && s.source == HeaderAuto && opensJSON(record):
		return unclear(record)
	case err != nil:
		return s.malformed(record, err)
	case len(clean) == before:
		return nil // an empty row
	}
	record = clean[before:]
	if !s.started {
		if err := s.chooseHeader(record); err != nil {
			return err
		}
		if s.started = true; s.source == HeaderCommand {
			return nil
		}
	}
	// A command such as sort takes the header for a record, and writes it among the others.
	if s.source == HeaderInput && bytes.Equal(record, s.header) {
		if s.headerCopies--; s.headerCopies < 0 {
			return nil
		}
	}
	s.clean = clean
	s.written++
	return nil
}

// opensJSON reports whether a record looks like the start of JSON, and so is no broken row of a table.
func opensJSON(record []byte) bool { return record[0] == '{' || record[0] == '[' }

func (s *shaper) chooseHeader(first []byte) (err error) {
	if s.source == HeaderAuto {
		if s.source, err = findHeader(s.input, s.writes, first); err != nil {
			return err
		}
	}
	switch s.source {
	case HeaderCommand:
		s.header = bytes.Clone(first)
	case HeaderInput:
		converter := rows.Converter{To: s.writes}
		columns, err := converter.Convert(rows.Batch{Format: s.input.Format, Header: s.input.Header})
		if err != nil {
			return err
		}
		s.header, s.headerCopies = columns.Header, countRecord(s.input, s.input.Header)
	default:
		return nil
	}
	s.cleaner.Width = len(s.writes.Values(s.header))
	if _, err := s.cleaner.Append(nil, first); err != nil {
		return s.malformed(first, err)
	}
	return nil
}

func (s *shaper) malformed(record []byte, cause error) error {
	const reason = "it wrote %.200q, which is not %s (%v); if it writes another format, give --command-format"
	return &command.Failure{Reason: fmt.Sprintf(reason, bytes.TrimRight(record, "\r\n"), s.writes, cause)}
}

func (s *shaper) flush() error {
	batch := rows.Batch{Format: s.writes, Header: s.header, Data: s.clean}
	s.clean = s.clean[:0]
	return s.pass(batch)
}

// passInPieces is pass for a whole block, whose converted form would take several times its memory.
func (s *shaper) passInPieces(b rows.Batch) error {
	for rest := b.Data; len(rest) > 0; rest = rest[len(b.Data):] {
		if b.Data = rest; len(rest) > flushSize && s.writes != s.converter.To && !s.widens() {
			if b.Data = rest[:rows.Whole(rest[:flushSize], b.Format.Separator())]; len(b.Data) == 0 {
				b.Data, _ = b.Format.Cut(rest)
			}
		}
		if err := s.pass(b); err != nil {
			return err
		}
	}
	return nil
}

// pass converts clean records and writes them.
func (s *shaper) pass(b rows.Batch) (err error) {
	if !b.Format.IsLines() {
		b, err = s.converter.Convert(b)
	}
	if err == nil && s.admit != nil && len(b.Data) > 0 {
		if b.Data, err = s.admit(b); err != nil && !errors.As(err, new(*rows.RecordError)) {
			return fmt.Errorf("%w: %w", ErrUnacceptable, err)
		}
	}
	if fault, ok := errors.AsType[*rows.RecordError](err); ok {
		err = fault.Err // Its index is in this batch, which the user does not know.
	}
	if err != nil {
		return &command.Failure{Reason: "the output cannot hold a record: " + err.Error()}
	}
	s.outHeader = bytes.Clone(b.Header)
	if _, err := s.out.Write(b.Data); err != nil {
		return fmt.Errorf("keep the output: %w", err)
	}
	return nil
}
