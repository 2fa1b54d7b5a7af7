// Package workertest runs one operator or a whole job inside a unit test, with a clock that the test moves.
//
//	h := workertest.StartOperator(t, func(in worker.Stream[Click]) worker.Stream[Session] {
//		return worker.Add(in.KeyBy(user, codec), "sessions", sessions)
//	})
//	h.Send(Click{User: "ann"})
//	h.Checkpoint()
//	h.Crash()
//	h.Advance(time.Hour)
//	got := h.Records()
//
// The job runs on the real runtime, under a private node that opens no port. It takes a checkpoint after each start
// or restore, before an [Input] goes on, and otherwise only when the test asks.
//
// Each method returns when the job is at rest: all that was sent is handled, and all due timers have fired. It does not
// wait for a source of your own, or for the calls of [worker.AddCalls]: use [Harness.Await] for those.
//
// If the job fails, so does the test, unless [Harness.Failure] expects that. Call all methods from the test's
// goroutine. For leader changes and coordinators of your own, use package servertest.
package workertest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/inprocess"
	"github.com/coordd/coordd/internal/runtime/clock"
	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

// Harness runs one job until the test ends.
type Harness struct {
	t      testing.TB
	clock  *clock.Manual
	inputs []feed

	// Set by Start.
	job    *worker.Job
	addr   string
	client *client.Client
	worker *process

	expectsFailure bool
}

// New returns a harness whose clock shows the first moment of the year 2000, in UTC. Give it to [AddInput] if the job
// needs that, and then call [Harness.Start].
func New(t testing.TB) *Harness {
	return &Harness{t: t, clock: clock.NewManual(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC))}
}

// Start runs the job.
func (h *Harness) Start(job *worker.Job) {
	h.t.Helper()
	if h.job != nil {
		h.t.Fatal("workertest: Start was called twice; a harness runs one job")
	}
	node, err := server.Start(server.Config{
		Dev: true, Data: h.t.TempDir(), Listen: inprocess.AnyPort, Log: hclog.NewNullLogger(),
	})
	if err != nil {
		h.t.Fatalf("workertest: start the node: %v", err)
	}
	h.t.Cleanup(func() {
		if err := node.Close(); err != nil {
			h.t.Errorf("workertest: close the node: %v", err)
		}
	})
	if h.client, err = client.New(client.Config{Addrs: []string{node.Addr()}}); err != nil {
		h.t.Fatalf("workertest: reach the node: %v", err)
	}
	h.t.Cleanup(h.client.Close)
	h.job, h.addr = job, node.Addr()
	h.worker = h.startProcess()
	h.t.Cleanup(func() { h.worker.kill() })
	h.settle()
}

// Now is the time that [worker.Task.Now] gives.
func (h *Harness) Now() time.Time { return h.clock.Now() }

// Advance moves the clock forward. It stops at each timer on the way, so a callback sees its timer's own time.
func (h *Harness) Advance(d time.Duration) {
	h.t.Helper()
	if d < 0 {
		h.t.Fatalf("workertest: cannot advance the clock by %v", d)
	}
	h.settle()
	for until := h.Now().Add(d); h.Now().Before(until); {
		h.clock.Step(until)
		h.settle()
	}
}

// Checkpoint takes a checkpoint, and waits for its commits.
func (h *Harness) Checkpoint() {
	h.t.Helper()
	h.settle()
	h.ask("take a checkpoint", h.checkpoint)
	h.settle()
}

func (h *Harness) checkpoint(ctx context.Context) error {
	_, err := h.client.Jobs().TriggerCheckpoint(ctx, &api.TriggerCheckpointRequest{Job: h.job.Spec().Name})
	return err
}

// Crash ends the worker without a checkpoint, and starts another, which restores the last one from storage. Each
// [Input] sends again what came after that checkpoint. It does so at the clock's present time, which never goes back.
func (h *Harness) Crash() {
	h.t.Helper()
	h.settle()
	h.worker.kill()
	h.worker = h.startProcess()
	h.settle()
}

// Rescale takes a checkpoint, and goes on from it with another parallelism for the operator's chain.
func (h *Harness) Rescale(operator string, parallelism int) {
	h.t.Helper()
	h.settle()
	h.operate("rescale", api.OperationKind_OPERATION_KIND_RESCALE,
		&api.Parallelism{Operator: operator, Subtasks: uint32(max(parallelism, 0))})
	h.settle()
}

// StopAndResume stops the job with a checkpoint, which is [worker.Snapshot.Last], and goes on from that.
func (h *Harness) StopAndResume() {
	h.t.Helper()
	h.settle()
	h.operate("stop", api.OperationKind_OPERATION_KIND_STOP)
	h.operate("resume", api.OperationKind_OPERATION_KIND_RESUME)
	h.settle()
}

func (h *Harness) operate(what string, kind api.OperationKind, parallelism ...*api.Parallelism) {
	h.t.Helper()
	request := &api.OperateRequest{Job: h.job.Spec().Name, RequestId: rand.Text(), Kind: kind, Parallelism: parallelism}
	h.ask(what, func(ctx context.Context) error {
		_, err := h.client.Jobs().Operate(ctx, request)
		return err
	})
}

// Finish ends each [Input], and waits until the job has finished. Pending timers fire then. It takes checkpoints while
// it waits, since a split with parents needs one to start.
func (h *Harness) Finish() {
	h.t.Helper()
	h.settle()
	for _, in := range h.inputs {
		in.end()
	}
	last := time.Now()
	h.await("wait for the job to finish", func(ctx context.Context) bool {
		if time.Since(last) > checkpointWhileFinishing {
			_ = h.checkpoint(ctx) // it is refused while the job takes its final one
			last = time.Now()
		}
		return h.worker.finished()
	})
}

// Await waits until done is true, which it tests often. The clock stands still meanwhile.
func (h *Harness) Await(done func() bool) {
	h.t.Helper()
	h.await("wait for the condition", func(context.Context) bool { return done() })
	h.settle()
}

// Failure runs steps, in which a callback of the job must fail, and returns that error. The method that meets the
// failure ends the steps. The job then restarts from its last checkpoint, unless the error is [worker.Fatal].
func (h *Harness) Failure(steps func()) (err error) {
	h.t.Helper()
	h.expectsFailure = true
	defer func() {
		h.expectsFailure = false
		value := recover()
		if expected, ok := value.(expectedFailure); ok {
			err = expected.err
		} else if value != nil {
			panic(value)
		}
	}()
	steps()
	h.t.Fatal("workertest: the job did not fail")
	return nil
}
