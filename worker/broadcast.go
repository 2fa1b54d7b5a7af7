package worker

import (
	"context"
	"slices"

	"github.com/coordd/coordd/internal/runtime/task"
)

// WithBroadcast adds a second input to a keyed stream, for rules or settings. Every subtask of the
// operator that reads the result gets every record of all, and its Open must call [OnBroadcast] for
// them. The codec carries those records. It needs a cluster of format 2.
//
// The two inputs are not ordered against each other, so a keyed record may come before the first rule.
func WithBroadcast[T, B any](keyed Stream[T], all Stream[B], codec Codec[B]) Stream[T] {
	j := keyed.jobOf("WithBroadcast")
	all.jobOf("WithBroadcast")
	carrier := &keying[B]{key: func(B) string { return "" }, codec: codec}
	edge := &task.Edge{Sender: carrier.sender, Receiver: carrier.receiver, Fits: func(process any) bool {
		_, fits := process.(func(context.Context, B) error)
		return fits
	}}
	joined := Stream[T]{job: j, inputs: slices.Clone(keyed.inputs)}
	for _, in := range all.inputs {
		switch {
		case codec.Append == nil || codec.Decode == nil:
			j.mistake(in.operator, "the WithBroadcast of its records needs a codec")
		case in.keying != nil || in.broadcast != nil:
			j.mistake(in.operator, "its records cannot be broadcast after KeyBy or WithBroadcast")
		}
		joined.inputs = append(
			joined.inputs,
			input[T]{job: in.job, operator: in.operator, side: in.side, broadcast: edge},
		)
	}
	return joined
}

// OnBroadcast has process take the operator's broadcast records of type B. Call it from Open. Like the
// handler's callbacks, process runs one at a time, and it may emit.
//
// Keep what it learns in a broadcast map. The records are not sent again after a restore or a rescale.
func OnBroadcast[B any](t *Task, process func(context.Context, B) error) error {
	return t.subtask.OnBroadcast(process)
}
