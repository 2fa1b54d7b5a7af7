package worker

import (
	"context"

	"github.com/coordd/coordd/internal/runtime/task"
)

// AddMap adds an operator that emits f of each record.
func AddMap[I, O any](in Stream[I], name string, f func(I) O) Stream[O] {
	return addStep(in, name, f == nil, func(ctx context.Context, record I, out *Output[O]) error {
		return out.Emit(ctx, f(record))
	})
}

// AddFilter adds an operator that passes on the records for which keep is true.
func AddFilter[T any](in Stream[T], name string, keep func(T) bool) Stream[T] {
	return addStep(in, name, keep == nil, func(ctx context.Context, record T, out *Output[T]) error {
		if !keep(record) {
			return nil
		}
		return out.Emit(ctx, record)
	})
}

// AddFlatMap adds an operator that emits each element of f of each record.
func AddFlatMap[I, O any](in Stream[I], name string, f func(I) []O) Stream[O] {
	return addStep(in, name, f == nil, func(ctx context.Context, record I, out *Output[O]) error {
		for _, result := range f(record) {
			if err := out.Emit(ctx, result); err != nil {
				return err
			}
		}
		return nil
	})
}

// Rejected is a record for which the function of [AddTryMap] returned an error.
type Rejected[T any] struct {
	Record T
	// Error is the error's text.
	Error string
	// Split and Position are those of the record's Emit, if the operator is in a source's chain.
	Split    string
	Position []byte
	// Key is the record's key, if the operator is behind a keyed edge.
	Key string
}

// AddTryMap adds an operator that emits f of each record. A record for which f returns an error goes
// to the second stream, which is a [SideOutput], and the job goes on. A [Fatal] error fails the job.
func AddTryMap[I, O any](in Stream[I], name string, f func(I) (O, error)) (Stream[O], Stream[Rejected[I]]) {
	const side = "rejected"
	if f == nil {
		in.jobOf("AddTryMap").mistake(name, "it needs a function")
	}
	good := Add(in, name, Operator[I, O]{Open: func(_ context.Context, t *Task, out *Output[O]) (Handler[I], error) {
		bad, err := OpenSide[Rejected[I]](t, side)
		return Handler[I]{Process: func(ctx context.Context, record I) error {
			result, err := f(record)
			switch {
			case err == nil:
				return out.Emit(ctx, result)
			case task.IsFatal(err):
				return err
			}
			o := t.subtask.Origin()
			return bad.Emit(ctx,
				Rejected[I]{Record: record, Error: err.Error(), Split: o.Split, Position: o.Position, Key: o.Key})
		}}, err
	}})
	return good, SideOutput[Rejected[I]](good, side)
}

// addStep adds an operator without state.
func addStep[I, O any](
	in Stream[I], name string, lacksFunction bool, step func(context.Context, I, *Output[O]) error,
) Stream[O] {
	if lacksFunction {
		in.jobOf("Add").mistake(name, "it needs a function")
	}
	return Add(in, name, Operator[I, O]{Open: func(_ context.Context, _ *Task, out *Output[O]) (Handler[I], error) {
		return Handler[I]{Process: func(ctx context.Context, record I) error { return step(ctx, record, out) }}, nil
	}})
}
