package pipe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/worker"
)

// Why a record's value cannot be a line.
var (
	errTombstone = errors.New("it is a tombstone, which has no value to make a line of")
	errLineBreak = errors.New("its value holds a line break, so it would become several lines")
	errBlank     = errors.New("its value is empty, which is not JSON")
)

// recordSource reads an outside system, and makes a line of each record's value.
type recordSource struct {
	records worker.Source[connector.Record]
	// url names the system in messages.
	url    string
	format rows.Format
	// untouched makes one block of each batch, without lines.
	untouched bool
}

func openRecordSource(ctx context.Context, cfg *Config) (*recordSource, error) {
	records, err := systemOf(cfg.From).source(ctx, cfg.From, cfg.Job)
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	return &recordSource{
		records: records, url: cfg.From, format: cmp.Or(cfg.Input.Format, rows.Lines), untouched: cfg.untouched,
	}, nil
}

func (s *recordSource) size() int64 { return -1 }

// operator handles each of the connector's batches as a whole, since only the end of one has a position.
func (s *recordSource) operator(handle func(context.Context, *reader, block) error) worker.Source[delivery] {
	type transformer = worker.Transformer[connector.Record, delivery]
	return worker.Transform(s.records, func(_ context.Context, task *worker.Task) (transformer, error) {
		apply := func(ctx context.Context, batch *worker.Batch[connector.Record]) (all []delivery, err error) {
			r := &reader{task: task, emit: func(_ context.Context, _ []byte, d delivery) error {
				all = append(all, d)
				return nil
			}}
			for rest := batch.Records; len(rest) > 0 && err == nil; {
				b := s.nextBlock(rest)
				rest, err = rest[len(b.records):], handle(ctx, r, b)
			}
			return all, err
		}
		return transformer{Apply: apply}, nil
	})
}

// nextBlock takes the records up to one that cannot be a line, or that one alone if it comes first.
func (s *recordSource) nextBlock(records []connector.Record) recordBlock {
	if s.untouched {
		return recordBlock{source: s, records: records}
	}
	b, cleaner := recordBlock{source: s}, rows.Cleaner{Format: s.format}
	for i, record := range records {
		lines, err := appendLine(b.lines, &cleaner, record.Value)
		if err != nil && i == 0 {
			return recordBlock{source: s, records: records[:1], err: err}
		} else if err != nil {
			break
		}
		if b.lines, b.records = lines, records[:i+1]; len(lines) >= DefaultBlock {
			break
		}
	}
	return b
}

func appendLine(lines []byte, cleaner *rows.Cleaner, value []byte) ([]byte, error) {
	switch {
	case value == nil:
		return nil, errTombstone
	case bytes.IndexByte(value, '\n') >= 0:
		return nil, errLineBreak
	}
	longer, err := cleaner.Append(lines, value)
	if err == nil && len(longer) == len(lines) {
		err = errBlank
	}
	return longer, err
}

// recordBlock is records and their lines, or one record and why it has none.
type recordBlock struct {
	source  *recordSource
	records []connector.Record
	lines   []byte
	err     error
}

func (b recordBlock) Content() step.Content {
	return step.Content{Batch: rows.Batch{Format: b.source.format, Data: b.lines}, Count: len(b.records)}
}

func (b recordBlock) Cut(n int) (first, rest step.Block) {
	head, tail := b, b
	for range n {
		_, tail.lines = b.source.format.Cut(tail.lines)
	}
	head.lines, head.records, tail.records = b.lines[:len(b.lines)-len(tail.lines)], b.records[:n], b.records[n:]
	return head, tail
}

func (b recordBlock) Env() []string { return nil }

func (b recordBlock) String() string {
	return fmt.Sprintf("records of %s, from the one with the key %.100q", b.source.url, b.records[0].Key)
}

func (b recordBlock) place() place {
	return place{url: b.source.url, progress: int64(len(b.lines)), records: b.records}
}

func (b recordBlock) fault() *fault {
	if b.err == nil {
		return nil
	}
	return &fault{count: 1, err: fmt.Errorf("the record with the key %.100q: %w", b.records[0].Key, b.err)}
}
