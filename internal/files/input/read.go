package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/worker"
)

// Read calls each for every block of a split, from a position that an earlier block has given, or from
// the split's beginning. It returns each's error as it is.
func (in *Input) Read(ctx context.Context, split worker.Split, start []byte, n Notifier, each func(Block) error) error {
	want, err := decodeColumns(split.Data)
	if err != nil {
		return worker.Fatal(err)
	}
	if in.config.Follow {
		s, err := in.newShard(split.ID, start, want, n, each)
		if err != nil {
			return worker.Fatal(err)
		}
		return s.run(ctx)
	}
	r := &spanReader{in: in, ctx: ctx, columns: want, notifier: n, each: each}
	if r.span, err = parseSpan(split.ID); err == nil && len(start) > 0 {
		r.from, err = strconv.ParseInt(string(start), 10, 64)
	}
	if err != nil {
		return worker.Fatal(err)
	}
	r.idSuffix = strings.TrimPrefix(split.ID, r.span.id())
	return r.run()
}

// spanReader reads one span. A position is the offset of the first record that is not done, or 0.
type spanReader struct {
	in       *Input
	ctx      context.Context
	span     span
	idSuffix string
	columns  columns
	notifier Notifier
	each     func(Block) error

	from int64
	// done is the offset up to which blocks have been emitted.
	done   int64
	header []byte
}

// callerError carries an error of the function that takes the blocks, so that it is not taken for the file's.
type callerError struct{ error }

func (e callerError) Is(target error) bool {
	return target == rows.ErrUnchecked && errors.Is(e.error, target)
}

func (r *spanReader) run() error {
	if r.in.config.Format == rows.Parquet {
		return r.runParquet()
	} else if r.from >= r.span.End {
		return nil
	}
	r.done = max(r.from, r.span.Start)
	return r.settle(r.read(), r.abandon)
}

// settle decides what an error of reading means. If it is the file's fault, abandon emits the problem.
func (r *spanReader) settle(err error, abandon func(cause error) error) error {
	if own, ok := errors.AsType[callerError](err); ok {
		return own.error
	}
	if err == nil {
		return nil
	}
	// A change to the file explains any other error.
	if !errors.Is(err, ErrGivenUp) && !r.span.isFolder() {
		if changed := r.unchanged(); errors.Is(changed, ErrChanged) || errors.Is(changed, ErrVanished) {
			err = changed
		}
	}
	if isProblem(err) {
		return abandon(err)
	}
	err = fmt.Errorf("read %s: %w", r.in.URL(r.span.File), err)
	if errors.Is(err, ErrMissing) || storage.Lasting(err) {
		return worker.Fatal(err)
	}
	return err
}

func (r *spanReader) unchanged() error { return r.in.unchanged(r.ctx, r.span.File) }

func (r *spanReader) checkReadable() error {
	switch {
	case r.in.givenUp(r.span.File):
		return ErrGivenUp
	case r.span.isFolder():
		return fmt.Errorf("%w: the folder's files could not be listed", ErrUnreadable)
	}
	return r.unchanged()
}

func (r *spanReader) read() error {
	if err := r.checkReadable(); err != nil {
		return err
	}
	if r.in.config.WholeFiles {
		return r.passWhole()
	}
	if r.span.Size > 0 {
		if err := r.readRecords(); err != nil {
			return err
		}
	}
	if r.span.End != noEnd {
		return nil
	}
	// The text's length is known only now, so the last block is an empty one.
	if err := r.emitLast(r.in.newBlock(r.span.File)); err != nil {
		return callerError{err}
	}
	return nil
}

func (r *spanReader) passWhole() error {
	b := r.in.newBlock(r.span.File)
	b.Count = 1
	b.Open = func() (io.ReadCloser, error) {
		// Opening is left to the first read, so try one now: a command should not start on a closed file.
		if _, err := r.in.rawOf(r.ctx, r.span.File).readRange(0, 1); err != nil {
			return nil, wholeFileError{err}
		}
		return wholeFile{&stream{ctx: r.ctx, backend: r.in.backend, file: r.span.File, end: noEnd}, r.in}, nil
	}
	err := r.emitLast(b)
	if own, ok := errors.AsType[wholeFileError](err); ok {
		return own.error
	} else if err != nil {
		return callerError{err}
	}
	return nil
}

// rawOf returns an opener of a file's bytes.
func (in *Input) rawOf(ctx context.Context, f File) opener {
	return func(offset, end int64) io.ReadCloser {
		return &stream{ctx: ctx, backend: in.backend, file: f, offset: offset, end: end}
	}
}

func (r *spanReader) readRecords() error {
	in, f := r.in, r.span.File
	text := in.textOf(f, in.rawOf(r.ctx, f))
	p, err := in.readPreamble(text, false)
	var maker *blockMaker
	if err == nil {
		maker, err = in.newBlockMaker(f, p, r.columns, r.emit)
	}
	if err != nil {
		return r.refuseFile(err)
	}
	r.header = maker.template.Header

	buf := buffers.Get().(*[]byte)
	c := in.newCutter(p, *buf)
	defer func() { *buf = c.buf; buffers.Put(buf) }()
	if c.offset, c.end = max(r.done, p.start), r.span.End; r.span.Start > 0 {
		r.done = c.offset // The first span stands for the preamble.
	}
	scanner, inRecord := rows.Scanner{}, r.from == 0 && r.span.Start > p.start
	if inRecord {
		// The record that holds the byte before the span belongs to an earlier span.
		if c.offset--; p.Separator != 0 {
			scan := in.scans.of(scannedFile{f, r.idSuffix}, p)
			if scanner, err = scan.scannerAt(c.offset, in.spanSize(f), text, r.unchanged); err != nil {
				return err
			}
		}
	}
	body := text(c.offset, r.span.End)
	defer body.Close()
	if c.r = body; inRecord {
		if err := c.skipRecord(scanner, c.end); err != nil {
			return err
		}
		r.done = c.offset
	}
	if err := r.readChunks(c, maker, text); err != nil {
		return err
	}
	if r.done == 0 && r.span.End != noEnd {
		// The span has only the preamble.
		maker.template.Offset, maker.template.next = p.start, p.start
		return r.emit(maker.template)
	}
	return nil
}

func (in *Input) newCutter(p preamble, buf []byte) *cutter {
	return &cutter{separator: p.Separator, size: in.config.BlockSize, maxRecord: in.maxRecord, end: noEnd, buf: buf[:0]}
}

// refuseFile handles a fault in the preamble. Every span meets it, and the first reports it for all.
func (r *spanReader) refuseFile(err error) error {
	if !isProblem(err) || errors.Is(err, ErrUnreadable) || r.unchanged() != nil {
		return err
	}
	if r.span.Start > 0 {
		return nil
	}
	r.span.End = max(r.span.End, r.span.Size)
	return err
}

func (r *spanReader) readChunks(c *cutter, maker *blockMaker, text opener) error {
	for first := true; ; first = false {
		next, err := c.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && first {
			r.in.warnOfMisreading(r.notifier, r.span.File, next, c)
			err = r.verifyPacked(c, text)
		}
		if err == nil {
			err = r.unchanged()
		}
		if err == nil {
			err = maker.add(next)
		}
		if err != nil {
			return err
		}
	}
}

// verifyPacked reads a packed file to its end before any of it is emitted, unless the cutter already has.
// The checksum comes last, and without this one flipped bit would publish wrong records.
func (r *spanReader) verifyPacked(c *cutter, text opener) error {
	if r.in.packing(r.span.File) == nil {
		return nil
	}
	err := c.err
	if err == nil {
		whole := text(0, noEnd)
		defer whole.Close()
		_, err = io.Copy(io.Discard, whole)
	}
	if errors.Is(err, io.EOF) || leavesTextIntact(err) {
		return nil
	}
	return err
}

func (r *spanReader) emit(b Block) error {
	if r.span.End != noEnd {
		b.Read, b.Last = b.next-r.done, b.next >= r.span.Size
	}
	if err := r.each(b); err != nil {
		return callerError{err}
	}
	r.done = b.next
	return nil
}

// emitLast emits a block that stands for all that is left of the span.
func (r *spanReader) emitLast(b Block) error {
	b.Header, b.Offset, b.next, b.Last = r.header, r.done, r.span.End, r.span.End >= r.span.Size
	if b.Read = max(r.span.End-r.done, 0); r.span.End == noEnd {
		b.Read = r.span.Size
	}
	return r.each(b)
}

func (r *spanReader) problemOfFile(cause error) *Problem {
	url := r.in.URL(r.span.File)
	return &Problem{URL: url, Offset: r.done, OfFile: true, GivenUp: errors.Is(cause, ErrGivenUp), Err: cause}
}

// abandon emits the problem that keeps the rest of the span from being read.
func (r *spanReader) abandon(cause error) error {
	if r.done >= r.span.End {
		return nil
	}
	b := r.in.newBlock(r.span.File)
	b.Problem = r.problemOfFile(cause)
	if r.span.End != noEnd {
		b.Problem.End = r.span.End
	}
	return r.emitLast(b)
}
