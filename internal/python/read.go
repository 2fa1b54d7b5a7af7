package python

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe"
	"github.com/coordd/coordd/worker"
)

// problem is a record that cannot be read, as the rejects list it.
type problem struct {
	Error  string `json:"error"`
	File   string `json:"file,omitempty"`
	Offset *int64 `json:"offset,omitempty"`
	// Key and Value are base64 in JSON, since they may be anything.
	Key   []byte `json:"key,omitempty"`
	Value []byte `json:"value,omitempty"`
}

// batchEncoder turns a connector's records into a column, and leaves out those that have a problem.
type batchEncoder[T any] func([]T) (column, []problem)

var errNotFiles = errors.New("it was given an argument for files, and its URL does not name files")

func (j *job) connectorSource(ctx context.Context, stage *stagePlan) (none worker.Source[record], _ error) {
	read := stage.Read
	system, isSystem := pipe.SystemAt(read.URL)
	if !isSystem {
		return j.fileSource(ctx, stage)
	}
	if err := checkSystemFormat(read.Format, read.Files != nil); err != nil {
		return none, err
	}
	source, err := system.Source(ctx, j.plan.Name)
	if err != nil {
		return none, err
	}
	j.properties = append(
		j.properties,
		worker.Property{Name: stage.Name + " url", Value: system.Identity(), Fixed: true},
	)
	return throughPython(j, stage, source, encodeMessages(read.Format)), nil
}

func checkSystemFormat(format string, withFileSettings bool) error {
	switch {
	case withFileSettings:
		return errNotFiles
	case format != "lines" && format != "bytes" && format != "jsonl" && format != "messages":
		return fmt.Errorf("its format is %q; for this URL use lines, bytes, jsonl or messages", format)
	}
	return nil
}

func (j *job) fileSource(ctx context.Context, stage *stagePlan) (none worker.Source[record], _ error) {
	var config file.SourceConfig
	if stage.Read.Files != nil {
		config = *stage.Read.Files
	}
	config.URL, config.EmitProblems = stage.Read.URL, true
	layout := byte(jsonArray)
	switch format := stage.Read.Format; format {
	case "lines":
		config.Format, layout = "lines", lineFeeds
	case "bytes":
		config.Format, layout = "lines", withSizes
	case "files":
		config.WholeFiles, layout = true, withSizes
	case "csv", "tsv":
		config.Format, config.ConvertTo = format, "jsonl"
	case "jsonl", "parquet":
		config.Format = format
	default:
		return none, fmt.Errorf(
			"its format is %q; for files use lines, bytes, jsonl, csv, tsv, parquet or files",
			format,
		)
	}
	source, err := file.OpenSource(ctx, config)
	if err != nil {
		return none, err
	}
	j.properties = append(j.properties, config.Property(stage.Name))
	return throughPython(j, stage, source, func(records []file.Record) (c column, problems []problem) {
		size := len(records) + 1
		for i := range records {
			size += len(records[i].Data)
		}
		c = column{layout: layout, data: make([]byte, 0, size)}
		for i := range records {
			switch r := &records[i]; {
			case r.Problem != "":
				problems = append(problems, problem{Error: r.Problem, File: r.File, Offset: &r.Offset, Value: r.Data})
			case config.WholeFiles:
				c.add(appendMessage(nil, connector.Record{Key: []byte(r.File), Value: append([]byte{}, r.Data...)}))
			default:
				c.add(r.Data)
			}
		}
		return c, problems
	}), nil
}

func encodeMessages(format string) batchEncoder[connector.Record] {
	return func(records []connector.Record) (c column, problems []problem) {
		c.layout = withSizes
		if format == "jsonl" {
			c.layout = jsonArray
		} else if format == "lines" && !anyLineFeed(records) {
			c.layout = lineFeeds
		}
		var scratch []byte
		for _, r := range records {
			switch {
			case format == "messages":
				scratch = appendMessage(scratch[:0], r)
				c.add(scratch)
			case r.Value == nil:
				problems = append(problems, problem{Error: `a tombstone needs format="messages"`, Key: r.Key})
			case format == "jsonl" && !rows.ValidJSON(r.Value):
				problems = append(problems, problem{Error: "a value is not JSON", Key: r.Key, Value: r.Value})
			default:
				c.add(r.Value)
			}
		}
		return c, problems
	}
}

func anyLineFeed(records []connector.Record) bool {
	for _, r := range records {
		if bytes.IndexByte(r.Value, '\n') >= 0 {
			return true
		}
	}
	return false
}

// throughPython puts the records of each Emit through the stage's steps, with the chain unlocked. They go in batches of
// the size that Python asks for, because a checkpoint's call to a Python sink waits behind a batch in that process.
func throughPython[T any](
	j *job, stage *stagePlan, source worker.Source[T], encode batchEncoder[T],
) worker.Source[record] {
	open := func(_ context.Context, t *worker.Task) (worker.Transformer[T, record], error) {
		p, leave, err := j.pool.join(t)
		var want atomic.Int64 // shared by the subtask's splits
		apply := func(ctx context.Context, b *worker.Batch[T]) (records []record, err error) {
			if err := j.hold.wait(ctx); err != nil {
				return nil, err
			}
			defer j.hold.passed(len(b.Records))
			records = make([]record, 0, len(b.Records))
			for rest := b.Records; len(rest) > 0; {
				size := min(int(cmp.Or(want.Load(), stage.FirstBatch, 1)), len(rest))
				c, problems := encode(rest[:size])
				rest = rest[size:]
				if records, err = stage.appendProblems(records, problems); err != nil {
					return nil, err
				} else if c.count == 0 {
					continue
				}
				r, err := p.call(ctx, request{Op: "apply", Operator: stage.Name}, c.take())
				if err != nil {
					return nil, err
				}
				want.Store(int64(r.Want))
				r.count(t, b.Count)
				if records, err = stage.appendRecords(records, r); err != nil {
					return nil, err
				}
			}
			return records, nil
		}
		return worker.Transformer[T, record]{Apply: apply, Close: leave}, err
	}
	return j.hold.beforeFinish(worker.Transform(source, open))
}

// appendProblems makes records for the stage's rejects, or fails the job if it has none.
func (s *stagePlan) appendProblems(records []record, problems []problem) ([]record, error) {
	for _, p := range problems {
		if s.Rejects == nil {
			const advice = "to list such records and go on, give read() a directory as rejects=..., and raise the revision"
			if p.File == "" {
				p.Error += fmt.Sprintf(" (key %.80q, value %.80q)", p.Key, p.Value)
			}
			return nil, worker.Fatal(fmt.Errorf("%s; %s", strings.TrimSpace(p.Error), advice))
		}
		line, err := json.Marshal(p)
		if err != nil {
			return nil, err
		}
		records = append(records, record{exit: len(s.Exits), data: line})
	}
	return records, nil
}
