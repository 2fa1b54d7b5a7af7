package chaos

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
)

// view is a job as the API shows it, and the model's state.
//
// A job is created, takes checkpoints, begins epochs and finishes with no call from a client. The model
// lets each of those happen when a call first shows it, and never lets it be undone.
type view struct {
	id, epoch uint64 // id is 0 while there is no such job
	// checkpoint is the latest, and checkpointEpoch is 0 until a read has shown it.
	checkpoint, checkpointEpoch uint64
	parallelism                 [2]uint32 // by the operator's place in job.operators
	finished, deleted           bool
}

// firstView is a job before it is created.
var firstView = view{parallelism: [2]uint32{firstParallelism, firstParallelism}}

// step is what a call claims to have happened at one instant between its start and its return.
// It returns whether that is possible, and the state after it.
type step[S any] interface {
	apply(S) (bool, S)
}

// read saw the job like this.
type read view

func (r read) apply(v view) (bool, view) {
	switch {
	case r.id == 0:
		return v.id == 0, v
	case v.deleted, v.id != 0 && v.id != r.id, v.parallelism != r.parallelism:
		return false, v
	case r.epoch < v.epoch, r.checkpoint < v.checkpoint, v.finished && (!r.finished || r.checkpoint != v.checkpoint):
		return false, v
	}
	return r.checkpoint != v.checkpoint || v.checkpointEpoch == 0 || v.checkpointEpoch == r.checkpointEpoch, view(r)
}

// below says that the latest checkpoint was older than this one, so a call's result was not stale.
type below struct{ checkpoint uint64 }

func (b below) apply(v view) (bool, view) { return !v.deleted && v.checkpoint < b.checkpoint, v }

// completed says that this checkpoint was complete.
type completed struct{ checkpoint uint64 }

func (c completed) apply(v view) (bool, view) {
	if c.checkpoint <= v.checkpoint {
		return true, v
	}
	v.checkpoint, v.checkpointEpoch = c.checkpoint, 0
	return !v.finished, v
}

type rescaled struct {
	operator int
	subtasks uint32
}

func (r rescaled) apply(v view) (bool, view) {
	v.parallelism[r.operator] = r.subtasks
	return true, v
}

type deleted struct{}

func (deleted) apply(v view) (bool, view) {
	v.id, v.deleted = 0, true
	return true, v
}

// history is the calls on one job or election, whose state is an S. It is safe for concurrent use.
type history[S any] struct {
	mu    sync.Mutex
	calls []porcupine.Operation
}

// origin makes times count on the monotonic clock.
var origin = time.Now()

// record notes the steps of a call that has just returned. A call that failed has an unknown outcome:
// its steps may happen at any later time, which includes after everything that was observed.
func (h *history[S]) record(client int, began time.Time, failed bool, steps ...step[S]) {
	returned := int64(time.Since(origin))
	if failed {
		returned = math.MaxInt64
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range steps {
		h.calls = append(h.calls,
			porcupine.Operation{ClientId: client, Input: s, Call: int64(began.Sub(origin)), Return: returned})
	}
}

func describe(s any) string { return fmt.Sprintf("%T%+v", s, s)[len("chaos."):] }

// text lists the calls with the times of day that the logs use.
func (h *history[S]) text() (out []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.calls {
		returned := "unknown"
		if c.Return != math.MaxInt64 {
			returned = origin.Add(time.Duration(c.Return)).Format(clock)
		}
		out = fmt.Appendf(out, "%s %12s client %d %s\n", origin.Add(time.Duration(c.Call)).Format(clock), returned,
			c.ClientId, describe(c.Input))
	}
	return out
}

// check returns an error unless the calls are linearizable, and then draws them in an HTML file.
func (h *history[S]) check(first S, drawing string) error {
	model := porcupine.Model{
		Init:              func() any { return first },
		Step:              func(state, input, _ any) (bool, any) { return input.(step[S]).apply(state.(S)) },
		DescribeOperation: func(input, _ any) string { return describe(input) },
		DescribeState:     describe,
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch result, info := porcupine.CheckOperationsVerbose(model, h.calls, hangTimeout); result {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return errors.Join(fmt.Errorf("the calls are not linearizable: see %s", drawing),
			porcupine.VisualizePath(model, info, drawing))
	}
	return fmt.Errorf("no order of the %d calls was found within %s", len(h.calls), hangTimeout)
}
