package worker

import (
	"context"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/task"
)

// Stream is the records of one operator, or of several after [Merge]. It may be given to [Add]
// more than once, and each reader then gets every record.
type Stream[T any] struct {
	job    *Job
	inputs []input[T]
}

type input[T any] struct {
	job      *Job
	operator string
	side     string     // empty for the operator's main output
	keying   *keying[T] // nil on a chained edge
	// broadcast, if set, makes this an input of [WithBroadcast], whose records are not of type T.
	broadcast *task.Edge
}

func newStream[T any](j *Job, operator string) Stream[T] {
	return Stream[T]{job: j, inputs: []input[T]{{job: j, operator: operator}}}
}

// Merge joins streams of one job. Key each of them, or the result, before you give it to [Add].
func Merge[T any](first Stream[T], others ...Stream[T]) Stream[T] {
	merged := Stream[T]{job: first.job}
	for _, s := range append([]Stream[T]{first}, others...) {
		if s.job == nil {
			panic("worker: Merge needs streams that AddSource or Add returned")
		}
		merged.inputs = append(merged.inputs, s.inputs...)
	}
	return merged
}

// Output takes the records of an operator.
type Output[T any] struct {
	subtask *task.Subtask
	next    func(context.Context, T) error
}

// Emit passes a record on. Call it only from inside the handler's Process, Event or End, a timer's
// callback or that of [OnBroadcast]. It blocks while the operators downstream are behind.
// If it returns an error, the attempt has failed.
func (o *Output[T]) Emit(ctx context.Context, record T) error {
	if !o.subtask.MayEmit() {
		return o.subtask.RefuseEmit()
	}
	o.subtask.CountOut()
	if err := o.next(ctx, record); err != nil {
		return o.subtask.FailRecord(err)
	}
	return nil
}

// fanOut joins what reads an operator's records into one function.
func fanOut[T any](readers []any) func(context.Context, T) error {
	next := make([]func(context.Context, T) error, len(readers))
	for i, r := range readers {
		next[i] = r.(func(context.Context, T) error)
	}
	if len(next) == 1 {
		return next[0]
	}
	return func(ctx context.Context, record T) error {
		for _, process := range next {
			if err := process(ctx, record); err != nil {
				return err
			}
		}
		return nil
	}
}

// connect declares the stream as the input of an operator.
func (s Stream[T]) connect(spec *api.OperatorSpec, op *task.Operator) {
	for _, in := range s.inputs {
		if in.job != s.job {
			s.job.mistake(spec.Name, "it reads streams of different jobs")
		}
		declared := &api.Input{Operator: in.operator, Side: in.side}
		switch {
		case in.broadcast != nil:
			declared.Keyed, declared.Broadcast = true, true
			op.Edges = append(op.Edges, *in.broadcast)
		case in.keying != nil:
			declared.Keyed = true
			edge := in.keying.edge(s.job, spec.Name)
			edge.Key = in.keying.keyOf
			op.Edges = append(op.Edges, edge)
		}
		spec.Inputs = append(spec.Inputs, declared)
	}
}

func (k *keying[T]) keyOf(encoded []byte) (string, error) {
	record, err := k.codec.Decode(encoded)
	if err != nil {
		return "", err
	}
	return k.key(record), nil
}

// jobOf returns the stream's job. It panics if the stream is the zero value, which has no job to report that.
func (s Stream[T]) jobOf(caller string) *Job {
	if s.job == nil {
		panic("worker: " + caller + " needs a stream that AddSource or Add returned")
	}
	return s.job
}
