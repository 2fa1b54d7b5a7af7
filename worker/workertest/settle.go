package workertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// timeout bounds each wait, in real time.
	timeout = time.Minute
	// A wait tests its condition at once, and then at intervals that double between these two.
	firstPoll, longestPoll = 50 * time.Microsecond, 5 * time.Millisecond
	// answerTimeout is how long a task may take to say whether it is at rest, before the harness looks at the others.
	answerTimeout = 50 * time.Millisecond

	checkpointWhileFinishing = 100 * time.Millisecond
)

// expectedFailure is the panic that takes an error from the method that meets it to Harness.Failure.
type expectedFailure struct{ err error }

// await waits until done is true. It ends the test if the job fails or the wait takes too long.
func (h *Harness) await(what string, done func(context.Context) bool) {
	h.t.Helper()
	if h.job == nil {
		h.t.Fatal("workertest: call Start first")
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for pause := firstPoll; ; pause = min(2*pause, longestPoll) {
		isDone := done(ctx)
		switch err := h.worker.failure(); {
		case err != nil && h.expectsFailure:
			panic(expectedFailure{err})
		case err != nil:
			h.t.Fatalf("workertest: the job failed: %v", err)
		case isDone:
			return
		case wait.Sleep(ctx, pause) != nil:
			h.t.Fatalf("workertest: %s: no success in %v%s", what, timeout, h.holdUps())
		}
	}
}

// ask makes a request of the node. If the job fails meanwhile, that is what the test hears of.
func (h *Harness) ask(what string, request func(context.Context) error) {
	h.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	answer := make(chan error, 1)
	go func() { answer <- request(ctx) }()
	h.await(what, func(context.Context) bool { return len(answer) > 0 })
	if err := <-answer; err != nil {
		h.t.Fatalf("workertest: %s: %s", what, client.Message(err))
	}
}

func (h *Harness) settle() {
	h.t.Helper()
	h.await("wait for the job to come to rest", h.atRest)
}

// atRest asks the tasks in the order of the spec, in which each stands after its inputs. So one that has nothing to
// do when its turn comes will get nothing more.
func (h *Harness) atRest(ctx context.Context) bool {
	if h.worker.finished() {
		return true
	}
	status, err := h.status(ctx)
	if s := status.GetSummary(); err != nil || s.State != api.JobState_JOB_STATE_RUNNING || s.Outbox > 0 {
		return false
	}
	attempts := h.attempts(status)
	if slices.Contains(attempts, nil) {
		return false
	}
	// While an operator waits for its calls, what stands before it may have to wait too.
	full := slices.ContainsFunc(attempts, (*task.Attempt).Full)
	if slices.ContainsFunc(h.inputs, feed.opening) ||
		!full && (len(status.Pending) > 0 || slices.ContainsFunc(h.inputs, feed.behind)) {
		return false
	}
	for _, a := range attempts {
		if full && a.Activity().WaitingFor != "" {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, answerTimeout)
		settled := a.Settled(asking)
		cancel()
		if !settled {
			return false
		}
	}
	return true
}

func (h *Harness) status(ctx context.Context) (*api.JobStatus, error) {
	return h.client.Jobs().GetJob(ctx, &api.GetJobRequest{Job: h.job.Spec().Name})
}

// attempts returns the latest attempt of each task, or nil for one that has had none.
func (h *Harness) attempts(status *api.JobStatus) (attempts []*task.Attempt) {
	for _, chain := range graph.Of(status.Spec).Chains {
		for i := range chain.Parallelism() {
			attempts = append(attempts, h.worker.attempt(taskID{chain.Head().Name, i}))
		}
	}
	return attempts
}

// holdUps says what the job is busy with.
func (h *Harness) holdUps() string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	status, err := h.status(ctx)
	if err != nil {
		return "; the node does not answer: " + client.Message(err)
	}
	var text strings.Builder
	for _, e := range status.CommitErrors {
		fmt.Fprintf(&text, "\nthe commit of %q fails: %s", e.Operator, e.Error)
	}
	for _, a := range h.attempts(status) {
		if a == nil {
			continue
		}
		if activity := a.Activity(); activity.Inside != "" {
			fmt.Fprintf(&text, "\noperator %q is in %s:\n%s", activity.Inside, activity.Callback, a.Stacks())
		}
	}
	return text.String()
}
