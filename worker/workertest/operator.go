package workertest

import (
	"testing"

	"github.com/coordd/coordd/worker"
)

// Operator is a running job of an [Input] named "input", the operators under test, and an [Output] named "output".
type Operator[I, O any] struct {
	*Harness
	*Input[I]
	*Output[O]
}

// StartOperator starts such a job. Add appends the operators under test to the input's stream.
func StartOperator[I, O any](t testing.TB, add func(worker.Stream[I]) worker.Stream[O]) *Operator[I, O] {
	t.Helper()
	h, job := New(t), worker.NewJob(worker.JobSpec{Name: "test"})
	in, stream := AddInput[I](h, job, "input")
	out := AddOutput(add(stream), "output")
	h.Start(job)
	return &Operator[I, O]{h, in, out}
}
