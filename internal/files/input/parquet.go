package input

import (
	"context"
	"fmt"
	"io"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/table"
)

// parquetReader reads the row groups that start in a span, as JSON lines. Its offsets and positions count the file's
// rows, and the position after the last block is noEnd.
type parquetReader struct {
	*spanReader
	bytes *randomAccess
	// block collects records, and row is the number of the next.
	block Block
	row   int64
	// end is the number of the row after the span's last, or 0 if that is unknown.
	end int64
	// stopped is the error that has ended ReadGroup from outside the decoder.
	stopped error
}

func (r *spanReader) runParquet() error {
	if r.from == noEnd {
		return nil
	}
	p := &parquetReader{spanReader: r, bytes: &randomAccess{open: r.in.rawOf(r.ctx, r.span.File)}}
	p.block, r.done = r.in.newBlock(r.span.File), r.from
	return r.settle(p.read(), p.abandon)
}

func (p *parquetReader) read() error {
	if err := p.checkReadable(); err != nil {
		return err
	}
	file, err := table.Parquet.NewReader(io.NewSectionReader(p.bytes, 0, p.span.Size))
	if err != nil {
		err = p.bytes.explain(err)
		if p.span.Start > 0 && isProblem(err) && p.bytes.err == nil && p.unchanged() == nil {
			return nil // Every span meets this, and the first reports it for all.
		}
		return err
	}
	p.block.Schema = file.Schema()
	type ownGroup struct {
		index    int
		firstRow int64
	}
	var groups []ownGroup
	rowsBefore := int64(0)
	for i, g := range file.Groups() {
		if p.span.Start <= g.Offset && g.Offset < p.span.End && rowsBefore+g.Records > p.from {
			groups, p.end = append(groups, ownGroup{i, rowsBefore}), rowsBefore+g.Records
		}
		rowsBefore += g.Records
	}
	for _, g := range groups {
		p.row, p.done = g.firstRow, max(p.from, g.firstRow)
		if err := file.ReadGroup(g.index, p.add); p.stopped != nil {
			return p.stopped
		} else if err != nil {
			return p.bytes.explain(err)
		}
		// The span's next group need not follow this one in the file's order.
		if err := p.flush(); err != nil {
			return err
		}
	}
	if err := p.emitLast(); err != nil {
		return callerError{err}
	}
	return nil
}

func (p *parquetReader) add(batch *table.Batch, records int) error {
	b := &p.block
	for range records {
		before := len(b.Data)
		data, fault := batch.AppendNext(b.Data)
		if len(data) == before {
			return fault
		} else if p.row < p.from {
			p.row++
			continue
		}
		if len(data)-before > p.in.maxRecord {
			data, fault = data[:before], fmt.Errorf("as JSON it is %w of %d MiB", ErrTooLong, p.in.maxRecord>>20)
		}
		if fault != nil {
			p.stopped = p.reject(data[before:], fault)
		} else {
			b.Data, b.Count, b.starts, p.row = data, b.Count+1, append(b.starts, p.row), p.row+1
			if int64(len(data)) >= p.in.config.BlockSize {
				p.stopped = p.flush()
			}
		}
		if p.stopped != nil {
			return p.stopped
		}
	}
	return nil
}

// flush emits the records that were collected.
func (p *parquetReader) flush() error {
	b := p.block
	p.block.Data, p.block.Count, p.block.starts = b.Data[:0], 0, b.starts[:0]
	if b.Count == 0 {
		return nil
	}
	return p.emit(b)
}

func (p *parquetReader) reject(record []byte, cause error) error {
	if err := p.flush(); err != nil {
		return err
	}
	b := p.block
	b.Problem = &Problem{URL: b.URL, Offset: p.row, End: p.row + 1, Record: record}
	b.Problem.Err = fmt.Errorf("%w: %w", rows.ErrRecord, cause)
	p.row++
	return p.emit(b)
}

func (p *parquetReader) emit(b Block) error {
	if err := p.unchanged(); err != nil {
		return err
	}
	b.Offset, b.next = p.done, p.row
	if err := p.each(b); err != nil {
		return callerError{err}
	}
	p.done = p.row
	return nil
}

// emitLast emits a block without records, which stands for all the span's bytes.
func (p *parquetReader) emitLast() error {
	b := p.block
	b.Data, b.Count, b.Offset, b.next = nil, 0, p.done, noEnd
	b.Read, b.Last = min(p.span.End, p.span.Size)-p.span.Start, p.span.End >= p.span.Size
	return p.each(b)
}

func (p *parquetReader) abandon(cause error) error {
	p.block.Problem = p.problemOfFile(cause)
	p.block.Problem.End = p.end
	return p.emitLast()
}

// randomAccess keeps its first error, so that a failed read is not taken for damage to the file.
type randomAccess struct {
	open opener
	err  error
}

func (a *randomAccess) ReadAt(p []byte, offset int64) (int, error) {
	body := a.open(offset, offset+int64(len(p)))
	defer body.Close()
	n, err := io.ReadFull(body, p)
	if a.err == nil {
		a.err = err
	}
	return n, err
}

func (a *randomAccess) explain(err error) error {
	if a.err != nil {
		return a.err
	}
	return fmt.Errorf("%w, or is not Parquet that coordd reads: %w", ErrDamaged, err)
}

// schemaSample and schemaFiles bound what FindSchema looks at.
const (
	schemaSample = 4 << 20
	schemaFiles  = 100
)

// FindSchema returns the schema of the first Parquet file, or one that it infers from the first records. It returns
// nil if it finds none.
func (in *Input) FindSchema(ctx context.Context) (table.Schema, error) {
	files, err := in.List(ctx)
	if err != nil || in.config.Follow {
		return nil, nil // Discovery deals with a listing that fails.
	}
	var schema table.Schema
	var sample rows.Batch
	enough := func() bool { return schema != nil || len(sample.Data) >= schemaSample }
	each := func(b Block) error {
		if b.Unchecked {
			return rows.ErrUnchecked
		}
		if schema = b.Schema; len(sample.Data) == 0 {
			sample.Format, sample.Header = b.Format, append([]byte(nil), b.Header...)
		}
		if string(b.Header) == string(sample.Header) {
			for record := range b.Records() {
				if !enough() {
					sample.Data = append(sample.Data, record...)
				}
			}
		}
		if enough() {
			return io.EOF
		}
		return nil
	}
	for _, f := range files[:min(len(files), schemaFiles)] {
		r := &spanReader{in: in, ctx: ctx, span: span{File: f, End: noEnd}, notifier: silent{}, each: each}
		if err := r.run(); enough() {
			break
		} else if err != nil {
			return nil, err
		}
	}
	if schema == nil && len(sample.Data) > 0 {
		if schema, err = table.Infer(sample); err != nil {
			return nil, nil // The records that are to blame are refused when they are read.
		}
	}
	return schema, nil
}

// silent drops warnings that the job's own reading repeats.
type silent struct{}

func (silent) Post(string, string) {}
func (silent) Clear(string)        {}
