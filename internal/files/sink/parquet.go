package sink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

const (
	// rowGroupSize bounds the memory for one file that is being encoded, whatever the file's size.
	rowGroupSize = 32 << 20
	// checkSize keeps the columns of records that are only checked in the processor's cache.
	checkSize = 256 << 10
	// checkSizePerColumn makes the lots of a wide schema long, since a packed lot has some bytes for each column.
	checkSizePerColumn = 1 << 10
)

// ErrSchemaUnknown marks a failure to learn the job's schema, which is not the fault of any record.
var ErrSchemaUnknown = errors.New("cannot learn the job's schema")

// parquetOutput is what an attempt needs to write Parquet. Under partitions, rolling and mirroring, which know
// nothing of columns, records stay text until they are staged. Otherwise they may be packed.
//
// Without Config.Schema, the first subtask that has records proposes a schema, and the job's staging keeps only the
// first proposal. Otherwise two subtasks could write files with different types for one column. Each subtask also
// keeps the schema in its state, because a job that starts from a savepoint has a new staging.
type parquetOutput struct {
	writer *Writer
	state  *worker.List[string]
	schema atomic.Pointer[table.Schema]
	// batches are reused, since their columns take long to grow. checked is only for Admit.
	batches sync.Pool
	checked *table.Batch
	// packs says that the scratch files hold packed records. packed is what Pack has last returned.
	packs  bool
	packed []byte
}

func openParquet(ctx context.Context, w *Writer) (_ *parquetOutput, err error) {
	p := &parquetOutput{writer: w}
	if given := w.sink.cfg.Schema; given != nil {
		p.schema.Store(&given)
		return p, nil
	}
	if p.state, err = worker.OpenList(ctx, w.task, "schema", worker.JSONCodec[string]()); err != nil {
		return nil, err
	}
	if len(p.state.Items) == 0 {
		return p, nil
	}
	saved := p.state.Items[0]
	agreed, err := p.agree(ctx, saved)
	if err == nil && agreed.String() != saved {
		err = worker.Fatal(fmt.Errorf("the checkpoint has the schema %s, and the job has begun with %s", saved, agreed))
	}
	return p, err
}

// agree returns the job's schema, or nil if there is none and the proposal is empty.
func (p *parquetOutput) agree(ctx context.Context, proposal string) (table.Schema, error) {
	if known := p.schema.Load(); known != nil {
		return *known, nil
	}
	text, err := p.writer.sink.Dir().AgreeOnSchema(ctx, p.writer.job, proposal)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSchemaUnknown, err)
	} else if text == "" {
		return nil, nil
	}
	schema, err := table.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("the schema in the job's staging is damaged: %w", err)
	}
	p.schema.Store(&schema)
	return schema, nil
}

// snapshot puts the schema into the state, also if only other subtasks have had records.
func (p *parquetOutput) snapshot(ctx context.Context) error {
	if p.state == nil {
		return nil
	}
	schema, err := p.agree(ctx, "")
	if schema != nil {
		p.state.Items = []string{schema.String()}
	}
	return err
}

// Schema returns the schema of Parquet output, or nil if the attempt knows of none.
func (w *Writer) Schema() table.Schema {
	if w.parquet == nil || w.parquet.schema.Load() == nil {
		return nil
	}
	return *w.parquet.schema.Load()
}

// Admit reports what would keep records from being written, as Config.CheckRecords does. All records for Parquet
// must pass it before they are added, and the first of them may fix the schema. It is for one goroutine at a time.
func (w *Writer) Admit(ctx context.Context, records rows.Batch) error {
	if err := w.sink.cfg.CheckRecords(records); err != nil || w.parquet == nil || len(records.Data) == 0 {
		return err
	}
	return w.parquet.fill(ctx, records, func(*table.Batch) error { return nil })
}

// fill makes columns of records, and calls each for one lot of them after the other.
func (p *parquetOutput) fill(ctx context.Context, records rows.Batch, each func(*table.Batch) error) error {
	if p.checked == nil {
		schema, err := p.schemaFor(ctx, records)
		if err != nil {
			return err
		}
		p.checked = table.NewBatch(schema)
	}
	defer p.checked.Reset()
	if err := p.checked.Fill(records, max(checkSize, checkSizePerColumn*len(p.checked.Columns)), each); err != nil {
		return err
	}
	return each(p.checked)
}

func (p *parquetOutput) schemaFor(ctx context.Context, records rows.Batch) (table.Schema, error) {
	p.writer.sink.proposing.Lock()
	defer p.writer.sink.proposing.Unlock()
	schema, err := p.agree(ctx, "")
	if schema != nil || err != nil {
		return schema, err
	}
	if suggest := p.writer.sink.cfg.SuggestSchema; suggest != nil {
		if schema, err = suggest(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrSchemaUnknown, err)
		}
	}
	if schema == nil {
		if schema, err = table.Infer(records); err != nil && records.Format == rows.JSONL {
			return nil, &rows.RecordError{Err: err}
		} else if err != nil {
			return nil, err
		}
	}
	return p.agree(ctx, schema.String())
}

// encoding returns how files are made of records.
func (p *parquetOutput) encoding(ctx context.Context) encoding {
	return encoding{encode: func(dst io.Writer, header []byte, records io.Reader) error {
		schema, err := p.agree(ctx, "")
		if err != nil {
			return err
		} else if schema == nil {
			return ErrSchemaUnknown // The subtask that has restored it has yet to open.
		}
		err = p.encode(dst, schema, header, records)
		if errors.As(err, new(*rows.RecordError)) || errors.As(err, new(*table.FieldError)) {
			return worker.Fatal(
				fmt.Errorf("output that was held back under another schema does not fit this one: %w", err))
		}
		return err
	}}
}

func (p *parquetOutput) encode(dst io.Writer, schema table.Schema, header []byte, records io.Reader) error {
	file, err := table.Parquet.NewWriter(dst, schema)
	if err != nil {
		return err
	}
	batch, reused := p.batches.Get().(*table.Batch)
	if !reused {
		batch = table.NewBatch(schema)
	}
	defer func() { batch.Reset(); p.batches.Put(batch) }()
	if format := p.writer.sink.cfg.Format; p.packs {
		err = unpack(records, batch, file)
	} else {
		err = eachLot(records, format, new([]byte), func(lot []byte) error {
			return batch.Fill(rows.Batch{Format: format, Header: header, Data: lot}, rowGroupSize, file.WriteGroup)
		})
	}
	if err == nil {
		err = file.WriteGroup(batch)
	}
	if err != nil {
		return err
	}
	return file.Close()
}
