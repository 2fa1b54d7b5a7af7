// Package coordinator is what an operator coordinator or a split enumerator implements, and the
// context that it gets. A coordinator runs on the leader, talks to the subtasks of its operator, and
// is checkpointed with them. Register its [Factory] with package server.
//
// An instance is never reset in place. At every global restore the old one is closed, and a new one
// is created, reset to the latest completed checkpoint, given that checkpoint's reports, and started.
// Its callbacks run one at a time on a goroutine of its own, so it needs no locks.
package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Errors that pass between a coordinator and its context. Test for them with [errors.Is].
var (
	// ErrNotReady says that a subtask has no attempt to send to.
	ErrNotReady = errors.New("the subtask has no running attempt")
	// ErrFatal, wrapped in the error of a callback, fails the job instead of restoring it.
	ErrFatal = errors.New("a restart cannot help")
)

// Factory creates one instance of a coordinator. If it fails, Close is not called.
type Factory func(*Context) (Coordinator, error)

// State is what a coordinator keeps in a checkpoint, as named pieces. A piece that is too large to
// be inline becomes a file, which is written again only when the piece changes: keep what changes
// often apart from what is large. Neither side may alter the bytes of a piece once it has passed.
type State map[string][]byte

// Coordinator is the callbacks of one instance. Any may be nil. An error or a panic in one causes a
// global restore. Their context is cancelled when the instance is being replaced.
type Coordinator struct {
	// Reset is the first call. With no completed checkpoint the id is 0 and the state is empty.
	Reset func(ctx context.Context, checkpoint uint64, state State) error
	// Start follows Reset and the reports that the restored state does not reflect.
	Start func(ctx context.Context) error

	// SubtaskReady announces a new attempt of the subtask. Events go to it from now on.
	SubtaskReady func(ctx context.Context, subtask int) error
	// SubtaskFailed says that an attempt has ended, possibly before it was ready.
	SubtaskFailed func(ctx context.Context, subtask int, cause string) error
	// SubtaskReset names the checkpoint that a failed subtask restarts from, or 0. The subtask has
	// lost every event that was sent after the Snapshot of that checkpoint, and no other.
	SubtaskReset func(ctx context.Context, subtask int, checkpoint uint64) error

	// Request delivers a message that is not stored: a new attempt asks again.
	Request func(ctx context.Context, subtask int, payload []byte) error
	// Report delivers a message whose checkpoint has completed. It counts exactly once in the
	// coordinator's state. After a rescale the subtask may be one that no longer exists.
	Report func(ctx context.Context, subtask int, payload []byte) error

	// Snapshot captures the state. Events sent until it returns belong to the checkpoint, and later
	// ones do not. Its context is also cancelled if the checkpoint aborts, and to return that
	// context's error then is no failure.
	Snapshot func(ctx context.Context, checkpoint uint64) (State, error)
	// Completed follows the reports of a checkpoint. Every lower id is over. A global restore may
	// take the place of the call.
	Completed func(ctx context.Context, checkpoint uint64) error
	// Aborted says that a checkpoint will never complete. Snapshot may not have been called for it.
	Aborted func(ctx context.Context, checkpoint uint64) error

	// Splits is for the coordinator of a source. It visits every split that it knows, and reports whether
	// any discovery has succeeded. With it, `coordd split` lists the splits that have no owner, and refuses
	// an order for one that is unknown or finished.
	Splits func(visit func(id string, state SplitState)) (discovered bool)

	// Close is the last call, also after a failure. The async calls have been cancelled, and their
	// work has returned unless the context, which carries the time limit, has expired.
	Close func(ctx context.Context) error
}

// Context is an instance's view of its job. Call its functions only from the factory, a callback or
// an async call's handler. They are fields so that a test can supply its own.
type Context struct {
	Job      string
	Operator string
	// Parallelism is the number of subtasks. It is fixed for the life of the instance.
	Parallelism int
	// Config is what the job's workers declared for this coordinator.
	Config []byte
	Log    hclog.Logger

	// Send sends an event of at most 1 MiB to the attempt last announced ready, and never to its
	// successor. It returns [ErrNotReady] if there is none. Events keep their order.
	Send func(subtask int, payload []byte) error
	// CallAsync starts an async call and returns at once.
	CallAsync func(Async)
	// CancelAsyncCalls cancels all async calls started so far and waits until their work has
	// returned, so that what it uses can be closed. If ctx ends first it returns that error. Either
	// way, none of their handlers runs afterwards.
	CancelAsyncCalls func(ctx context.Context) error

	// DiscoverTimeout is how long [Source] lets one round of discovery take. Zero means no limit.
	DiscoverTimeout time.Duration
	// ShowDiscovery, if set, is how [Source] has its rounds of discovery shown in the job's status.
	ShowDiscovery func(DiscoveryRound)
}

// Async is work that must not hold up the coordinator's goroutine. Work and Handle take turns and
// never overlap, so Work can leave its result in a variable that the two share.
type Async struct {
	// Delay is the time before the first run.
	Delay time.Duration
	// Every, if positive, is the time from the end of Handle to the next run.
	Every time.Duration
	// Work runs on another goroutine, and must not touch the coordinator's state. Without it the
	// call is a timer.
	Work func(ctx context.Context) error
	// Handle gets the error of Work, on the coordinator's goroutine. Without it that error is a
	// failure of the coordinator.
	Handle func(err error) error
}
