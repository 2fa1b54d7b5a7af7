package worker

import (
	"fmt"
	"reflect"

	"github.com/coordd/coordd/internal/model/graph"
)

// SideOutput declares a further output of the operator whose stream is given, and returns its records.
// The operator gets it from [OpenSide]. A job that reads a side output needs a cluster of format 2.
//
//	worker.Add(worker.SideOutput[string](rows, "bad"), "rejects", sink)
func SideOutput[S, T any](of Stream[T], name string) Stream[S] {
	side := Stream[S]{job: of.jobOf("SideOutput")}
	for _, in := range of.inputs {
		op := in.job.operators[in.operator]
		_, sameType := op.Sides[name].(*S)
		switch err := graph.CheckName("side output", name); {
		case err != nil:
			side.job.mistake(in.operator, err.Error())
		case op.Source != nil:
			side.job.mistake(in.operator, "a source has no side outputs; add an operator behind it")
		case op.Sides[name] != nil && !sameType:
			side.job.mistake(in.operator, fmt.Sprintf("its side output %q is declared with two types", name))
		default:
			op.Sides[name] = (*S)(nil)
		}
		side.inputs = append(side.inputs, input[S]{job: in.job, operator: in.operator, side: name})
	}
	return side
}

// OpenSide returns the operator's side output of that name, which [SideOutput] must have declared
// with the same type. Call it from Open. If nothing reads the side output, its records are dropped.
func OpenSide[S any](t *Task, name string) (*Output[S], error) {
	readers, declared := t.subtask.Side(name)
	if declared == nil {
		return nil, Fatal(fmt.Errorf("it opens the side output %q, which no call of SideOutput declares", name))
	}
	if _, ok := declared.(*S); !ok {
		return nil, Fatal(fmt.Errorf("it opens the side output %q for %v, and SideOutput declares it for %v",
			name, reflect.TypeFor[S](), reflect.TypeOf(declared).Elem()))
	}
	return &Output[S]{subtask: t.subtask, next: fanOut[S](readers)}, nil
}
