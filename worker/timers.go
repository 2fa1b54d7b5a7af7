package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/storage/state"
)

// Timers holds at most one timer for each key, in an operator behind [Stream.KeyBy]. For several
// timers of a key, open several Timers.
//
// Timers are state. A checkpoint holds either a timer or all that its function did, and uploads only
// the timers that changed. When the parallelism changes, a timer moves with its key. They go by
// [Task.Now], and fire between records, earliest first and never early. Those that are overdue after a
// restore fire at once. A stop keeps the pending timers. At the end of the input they all fire, due or
// not, before [Handler.End], and no new one can be set.
//
// Call the methods from Open, from the handler's callbacks and from the timers' functions.
type Timers struct {
	state   *state.Timers
	subtask *task.Subtask
}

// OpenTimers returns the subtask's timers of that name, as of the restored checkpoint. Call it from
// Open, once for each name. Timers that an attempt does not open are kept, and do not fire.
//
// fire is called like a handler's callback, with the time that the timer was set to. It may emit, use
// state and set timers, its own too.
func OpenTimers(
	ctx context.Context,
	t *Task,
	name string,
	fire func(ctx context.Context, key string, at time.Time) error,
) (*Timers, error) {
	if fire == nil {
		return nil, Fatal(fmt.Errorf("timers %q need a function to call", name))
	}
	stored, err := t.state.Timers(ctx, name)
	if err != nil {
		return nil, fatalIfLasting(err)
	}
	queue := timerQueue{stored.Next, func(ctx context.Context) error {
		key, at, ok := stored.Take()
		if !ok {
			return nil
		}
		t.subtask.SetKey(key)
		return inTimer(name, fire(ctx, key, at))
	}}
	return &Timers{stored, t.subtask}, t.subtask.AddTimers(queue)
}

// Set gives the key a timer, in place of any that it has. A time in the past is due at once.
func (t *Timers) Set(key string, at time.Time) error {
	if t.subtask.InputEnded() {
		return nil
	}
	if err := t.state.Set(key, at); err != nil {
		return err
	}
	t.subtask.TimerSet(at)
	return nil
}

// After sets the key's timer to d from now.
func (t *Timers) After(key string, d time.Duration) error { return t.Set(key, t.subtask.Now().Add(d)) }

// Cancel removes the key's timer, if it has one.
func (t *Timers) Cancel(key string) error { return t.state.Cancel(key) }

// Get returns the time of the key's timer, or false if it has none. A timer is gone once it fires.
func (t *Timers) Get(key string) (at time.Time, ok bool, err error) { return t.state.Get(key) }

// Len is the number of pending timers that this subtask holds.
func (t *Timers) Len() int { return t.state.Len() }

// Timer is one timer that belongs to a subtask rather than to a key, so any operator can have it. It
// is saved and fires as [Timers] do.
//
// When the parallelism changes, every new subtask gets the earliest time that any old one had, since
// the items of a [List] that the timer stood for may now be anywhere. So its function must allow for
// having nothing to do.
type Timer struct {
	state   *state.Timer
	subtask *task.Subtask
}

// OpenTimer returns the subtask's timer of that name, as of the restored checkpoint. Call it from Open,
// once for each name. fire is called as that of [OpenTimers] is. The cluster must write format 2.
func OpenTimer(
	_ context.Context,
	t *Task,
	name string,
	fire func(ctx context.Context, at time.Time) error,
) (*Timer, error) {
	if fire == nil {
		return nil, Fatal(fmt.Errorf("timer %q needs a function to call", name))
	}
	stored, err := t.state.Timer(name)
	if err != nil {
		return nil, fatalIfLasting(err)
	}
	queue := timerQueue{stored.Get, func(ctx context.Context) error {
		at, _ := stored.Get()
		stored.Cancel()
		return inTimer(name, fire(ctx, at))
	}}
	return &Timer{stored, t.subtask}, t.subtask.AddTimers(queue)
}

// Set gives the timer a time, in place of any that it has. A time in the past is due at once.
func (t *Timer) Set(at time.Time) error {
	if t.subtask.InputEnded() {
		return nil
	}
	if err := t.state.Set(at); err != nil {
		return err
	}
	t.subtask.TimerSet(at)
	return nil
}

// After sets the timer to d from now.
func (t *Timer) After(d time.Duration) error { return t.Set(t.subtask.Now().Add(d)) }

// Cancel keeps the timer from firing.
func (t *Timer) Cancel() { t.state.Cancel() }

// Get returns the timer's time, or false if it is not set. It is not set once it fires.
func (t *Timer) Get() (at time.Time, ok bool) { return t.state.Get() }

// timerQueue is a task.TimerQueue made of two functions.
type timerQueue struct {
	next func() (time.Time, bool)
	fire func(context.Context) error
}

func (q timerQueue) Next() (time.Time, bool)        { return q.next() }
func (q timerQueue) Fire(ctx context.Context) error { return q.fire(ctx) }

// inTimer names the timer in the error of its function.
func inTimer(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("timer %q: %w", name, err)
}
