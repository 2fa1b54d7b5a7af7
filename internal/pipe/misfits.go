package pipe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/tablesink"
	"github.com/coordd/coordd/worker"
)

// sift passes records on untouched, and rejects those that the sink's table cannot hold. They do not go through the
// step, which takes only lines, so that a tombstone still deletes its row.
func (t *subtask) sift(ctx context.Context, r *reader, at place) error {
	w := t.writer.(*recordWriter)
	fitting := make([]connector.Record, 0, len(at.records))
	for _, record := range at.records {
		if t.limiter != nil {
			if err := t.limiter.Wait(ctx); err != nil {
				return err
			}
		}
		err := w.check(ctx, record, t.readAt)
		if misfit, ok := errors.AsType[*tablesink.Misfit](err); ok {
			f := &fault{count: 1, err: misfit.Err}
			if len(record.Value) > 0 && !bytes.ContainsRune(record.Value, '\n') {
				f.records = rows.Batch{Format: rows.JSONL, Data: append(slices.Clip(record.Value), '\n')}
			}
			err = t.emitFault(ctx, r, place{url: at.url, records: []connector.Record{record}}, f)
		} else {
			fitting = append(fitting, record)
		}
		if err != nil {
			return err
		}
	}
	count := uint64(len(fitting))
	return t.emitCounted(ctx, r, at.position, w.deliveryOf(fitting), Counts{Read: count, Written: count})
}

// advisingOnMisfits names --rejects in the error with which a record that does not fit fails the job.
func (p *Pipe) advisingOnMisfits(sink worker.Sink[connector.Record]) worker.Sink[connector.Record] {
	if p.Rejects != "" {
		return sink
	}
	open := sink.Open
	sink.Open = func(
		ctx context.Context, task *worker.Task, out *worker.Output[struct{}],
	) (worker.Handler[connector.Record], error) {
		h, err := open(ctx, task, out)
		process := h.Process
		h.Process = func(ctx context.Context, record connector.Record) error {
			err := process(ctx, record)
			if err != nil && errors.As(err, new(*tablesink.Misfit)) {
				return p.failJob(fmt.Errorf("%w\nTo go on, change the table and %s, or %s",
					err, p.howToResume(), p.howToReject()))
			}
			return err
		}
		return h, err
	}
	return sink
}
