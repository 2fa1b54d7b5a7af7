package pipe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/files/rows"
	filesink "github.com/coordd/coordd/internal/files/sink"
	"github.com/coordd/coordd/internal/pipe/tablesink"
	"github.com/coordd/coordd/worker"
)

// maxRunOutput bounds the output of one run, which waits in memory until the run has succeeded.
const maxRunOutput = 1 << 30

// recordSink writes each line of output to an outside system, as the value of a record.
type recordSink struct {
	pipe    *Pipe
	records worker.Sink[connector.Record]
	// newCheck is nil unless the sink can tell which records do not fit.
	newCheck func(context.Context) (tablesink.Check, error)
	// rejects is nil without --rejects. It has an operator of its own, because its commits are not the system's.
	rejects *fileSink
	// rejectWriters holds that operator's writer for each attempt.
	rejectWriters sync.Map
}

func openRecordSink(ctx context.Context, p *Pipe) (_ *recordSink, err error) {
	s := &recordSink{pipe: p}
	if to := systemOf(p.To); to.tableSink != nil {
		var sink tablesink.Sink
		sink, err = to.tableSink(ctx, p.To, p.describeSource())
		s.records, s.newCheck = p.advisingOnMisfits(sink.Sink), sink.NewCheck
	} else {
		s.records, err = to.sink(ctx, p.To)
	}
	if err != nil {
		return nil, fmt.Errorf("--to: %w", err)
	}
	if p.Rejects != "" {
		s.rejects = &fileSink{pipe: p}
		s.rejects.files, err = filesink.New(ctx,
			filesink.Config{To: p.Rejects, Rejects: p.Rejects, Job: p.job, Log: p.Log})
	}
	return s, err
}

// rejectsOperator is chained beside the sink's. It ignores the deliveries, which the sink's operator calls.
func (s *recordSink) rejectsOperator() worker.Sink[delivery] {
	open := func(ctx context.Context, task *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[delivery], error) {
		w, err := s.rejects.open(ctx, task)
		if err != nil {
			return worker.Handler[delivery]{}, err
		}
		s.rejectWriters.Store(task.AttemptID, w)
		h := w.handler()
		closeWriter := h.Close
		h.Process = func(context.Context, delivery) error { return nil }
		h.Close = func(ctx context.Context) error {
			s.rejectWriters.Delete(task.AttemptID)
			return closeWriter(ctx)
		}
		return h, nil
	}
	return worker.Sink[delivery]{KeyGroups: maxParallelism, Open: open, Commit: s.rejects.commit}
}

func (s *recordSink) open(ctx context.Context, task *worker.Task) (_ writer, err error) {
	w := &recordWriter{sink: s}
	// Without --rejects a misfit fails the job, which the sink sees to without a second look at each record.
	if s.newCheck != nil && s.rejects != nil {
		if w.check, err = s.newCheck(ctx); err != nil {
			return nil, err
		}
	}
	w.records, err = s.records.Open(ctx, task, nil) // A sink emits nothing.
	return w, err
}

func (s *recordSink) commit(ctx context.Context, c *worker.Commit) error {
	return s.records.Commit(ctx, c)
}

func (s *recordSink) progress(context.Context) (int64, error) { return 0, errors.ErrUnsupported }

func (s *recordSink) finish(ctx context.Context) error {
	if s.rejects == nil {
		return nil
	}
	return s.rejects.finish(ctx)
}

type recordWriter struct {
	sink    *recordSink
	records worker.Handler[connector.Record]
	// check is nil if records are not checked beforehand.
	check tablesink.Check
	// output is that of the current run. The system's client may hold on to it, so it is never used again.
	output []byte
}

func (w *recordWriter) Begin(ctx context.Context) error {
	w.output = nil
	return ctx.Err()
}

func (w *recordWriter) Write(p []byte) (int, error) {
	if len(w.output)+len(p) > maxRunOutput {
		return 0, worker.Fatal(errors.New("one run wrote over 1 GiB, which is more than is held in memory for --to"))
	}
	w.output = append(w.output, p...)
	return len(p), nil
}

func (w *recordWriter) admit(ctx context.Context, lines rows.Batch, readAt time.Time) ([]byte, error) {
	if w.check == nil {
		return lines.Data, nil
	}
	for line := range lines.Records() {
		err := w.check(ctx, connector.Record{Value: bytes.TrimSuffix(line, []byte{'\n'})}, readAt)
		if misfit, ok := errors.AsType[*tablesink.Misfit](err); ok {
			return nil, &rows.RecordError{Err: misfit.Err}
		} else if err != nil {
			return nil, fmt.Errorf("%w: %w", filesink.ErrSchemaUnknown, err)
		}
	}
	return lines.Data, nil
}

func (w *recordWriter) handler() worker.Handler[delivery] { return withoutProcess(w.records) }

func (w *recordWriter) keep(ctx context.Context, r *reader, res result) (delivery, error) {
	if res.failed != nil {
		if w.sink.rejects == nil {
			// The user has given a file up, and has no --rejects to list it in.
			return func(context.Context) error { return nil }, nil
		}
		rejects, open := w.sink.rejectWriters.Load(r.task.AttemptID)
		if !open {
			return nil, errAttemptEnded
		}
		res.place.progress = 0
		return rejects.(writer).keep(ctx, r, res)
	}
	p := w.sink.pipe
	var records []connector.Record
	for line := range (rows.Batch{Format: p.outputFormat(), Data: w.output}).Records() {
		records = append(records, connector.Record{Value: bytes.TrimSuffix(line, []byte{'\n'})})
	}
	// A command that gets whole blocks may drop, add or reorder lines, so nothing says which key one has.
	if read := res.place.records; len(read) > 0 && (len(p.Command) == 0 || p.Coprocess) {
		if len(records) != len(read) {
			return nil, p.failJob(fmt.Errorf("%d of the command's %d answers are empty, so the others cannot be given "+
				"their keys; correct it, and give --revision %d", len(read)-len(records), len(read), p.Revision+1))
		}
		for i, from := range read {
			from.Value = records[i].Value
			records[i] = from
		}
	}
	return w.deliveryOf(records), nil
}

func (w *recordWriter) deliveryOf(records []connector.Record) delivery {
	return func(ctx context.Context) error {
		for _, record := range records {
			if err := w.records.Process(ctx, record); err != nil {
				return err
			}
		}
		return nil
	}
}
