package python

import (
	"bytes"
	"context"
	"fmt"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe"
	"github.com/coordd/coordd/worker"
)

func (j *job) connectorSink(ctx context.Context, exit exitPlan) (none worker.Sink[record], _ error) {
	write := exit.Write
	system, isSystem := pipe.SystemAt(write.URL)
	if !isSystem {
		return j.fileSink(ctx, exit)
	}
	if err := checkSystemFormat(write.Format, write.Files != nil); err != nil {
		return none, err
	}
	sink, err := system.Sink(ctx)
	if err != nil {
		return none, err
	}
	j.properties = append(
		j.properties,
		worker.Property{Name: exit.Name + " url", Value: system.Identity(), Fixed: true},
	)
	convert := func(data []byte) (connector.Record, error) { return connector.Record{Value: data}, nil }
	if write.Format == "messages" {
		convert = parseMessage
	}
	return adapt(sink, func() converter[connector.Record] { return convert }), nil
}

func (j *job) fileSink(ctx context.Context, exit exitPlan) (none worker.Sink[record], _ error) {
	var config file.SinkConfig
	if exit.Write.Files != nil {
		config = *exit.Write.Files
	}
	config.URL = exit.Write.URL
	newConverter := func() converter[file.Record] {
		return func(data []byte) (file.Record, error) { return file.Record{Data: data}, nil }
	}
	switch format := exit.Write.Format; format {
	case "lines", "bytes":
		config.Format = "lines"
	case "jsonl", "parquet":
		config.Format = "jsonl"
	case "csv", "tsv":
		config.Format = format
		newConverter = func() converter[file.Record] { return rowsFromJSON(rows.Format(format)) }
	default:
		return none, fmt.Errorf("its format is %q; for files use lines, bytes, jsonl, csv, tsv or parquet", format)
	}
	sink, err := file.OpenSink(ctx, config)
	if err != nil {
		return none, err
	}
	j.properties, j.fileSinks = append(j.properties, config.Property(exit.Name)), append(j.fileSinks, sink)
	return adapt(sink.Records(), newConverter), nil
}

// converter makes a connector's record of the bytes that Python has sent.
type converter[T any] func([]byte) (T, error)

func rowsFromJSON(format rows.Format) converter[file.Record] {
	c := rows.Converter{To: format}
	var line []byte
	return func(data []byte) (file.Record, error) {
		line = append(append(line[:0], data...), '\n')
		row, err := c.Convert(rows.Batch{Format: rows.JSONL, Data: line})
		if err != nil {
			return file.Record{Data: data, Problem: err.Error()}, nil
		}
		lineFeed := []byte{'\n'}
		return file.Record{
			Header: bytes.TrimSuffix(row.Header, lineFeed),
			Data:   bytes.TrimSuffix(row.Data, lineFeed),
		}, nil
	}
}

// adapt returns a connector's sink as one that takes a stage's records. Each attempt gets a converter of its own.
func adapt[T any](sink worker.Sink[T], newConverter func() converter[T]) worker.Sink[record] {
	open := func(ctx context.Context, t *worker.Task, out *worker.Output[struct{}]) (worker.Handler[record], error) {
		h, err := sink.Open(ctx, t, out)
		convert := newConverter()
		process := func(ctx context.Context, r record) error {
			converted, err := convert(r.data)
			if err != nil {
				return err
			}
			return h.Process(ctx, converted)
		}
		return worker.Handler[record]{
			Process: process, Flush: h.Flush, Snapshot: h.Snapshot, Completed: h.Completed, Aborted: h.Aborted,
			CleanUp: h.CleanUp, Event: h.Event, End: h.End, Close: h.Close,
		}, err
	}
	return worker.Sink[record]{Open: open, Commit: sink.Commit, Coordinator: sink.Coordinator}
}
