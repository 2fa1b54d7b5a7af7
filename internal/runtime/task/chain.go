package task

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/storage/state"
)

// chain is an attempt's operators. Records pass along it by function calls.
//
// Invariant: one goroutine at a time runs the operators' callbacks, and a callback that fails ends the attempt before
// the next one starts. So a snapshot never sees half of a record's effects. Behind keyed edges, the attempt's loop is
// the only such goroutine. In a source's chain the readers of splits are others, and lock keeps them apart.
type chain struct {
	life   *lifetime
	lock   chainLock
	gate   gate
	timers timers
	// post adds a step to the attempt's mailbox.
	post func(size int, step func() error)

	// Set while the chain is opened, and never again.
	keeper   *state.Keeper
	subtasks []*Subtask // the head first
	source   *source    // nil behind keyed edges

	// Guarded by lock.
	mayEmit       bool // false in Open, Snapshot and Close, and after the last snapshot
	eventsHandled uint64
	inside        *Subtask   // the innermost operator whose callback runs: see meter
	origin        originator // of the record at hand, or nil
	timerOrigin   Origin
}

// locked runs a step of control under the lock, unless the attempt has ended. If the step fails, so does the attempt,
// before the lock is free again.
func (c *chain) locked(step func() error) error {
	c.lock.lockForControl()
	defer c.lock.unlock()
	if err := c.life.ctx.Err(); err != nil {
		return err
	}
	err := panics.Catch(step)
	if err != nil {
		c.blame(err)
		c.life.fail(err)
	}
	return err
}

func (c *chain) head() *Subtask { return c.subtasks[0] }

func (c *chain) subtask(operator string) *Subtask {
	for _, s := range c.subtasks {
		if s.Operator == operator {
			return s
		}
	}
	return nil
}

// each runs a callback of every subtask, head first, and names the operator in the first error.
func (c *chain) each(kind callback, f func(*Subtask) error) error {
	for _, s := range c.subtasks {
		if err := s.call(kind, func() error { return f(s) }); err != nil {
			return s.wrap(err)
		}
	}
	return nil
}

// event passes a coordinator's message to its operator.
func (c *chain) event(operator string, payload []byte) error {
	s := c.subtask(operator)
	if s == nil {
		return fmt.Errorf("the leader sent an event for %q, which is not in this chain", operator)
	}
	if s.handler.Event == nil {
		return s.wrap(Fatal(errors.New("its coordinator sent an event, and its handler has no Event function")))
	}
	if err := s.call(inEvent, func() error { return s.handler.Event(c.life.ctx, payload) }); err != nil {
		return s.wrap(err)
	}
	c.eventsHandled++
	if c.source != nil {
		c.source.schedule()
	}
	return nil
}

func (c *chain) completed(id uint64) error {
	return c.each(inCompleted, func(s *Subtask) error {
		if s.handler.Completed == nil {
			return nil
		}
		return s.handler.Completed(c.life.ctx, id)
	})
}

func (c *chain) aborted(id uint64) error {
	return c.each(inAborted, func(s *Subtask) error {
		if s.handler.Aborted == nil {
			return nil
		}
		return s.handler.Aborted(c.life.ctx, id)
	})
}

// flush has the operators emit what they hold back, head first.
func (c *chain) flush() error {
	for _, s := range c.subtasks {
		if err := s.flush(); err != nil {
			return s.wrap(err)
		}
	}
	return c.life.ctx.Err()
}

func (s *Subtask) flush() error { return s.callIfSet(inFlush, s.handler.Flush) }
func (s *Subtask) end() error   { return s.callIfSet(inEnd, s.handler.End) }

func (s *Subtask) callIfSet(kind callback, f func(context.Context) error) error {
	if f == nil {
		return nil
	}
	return s.call(kind, func() error { return f(s.life.ctx) })
}

// admit waits until the chain has room for a source's records. The caller does not hold the lock.
func (c *chain) admit(ctx context.Context) error { return c.gate.await(ctx, c.source.ctx) }

// end fires each operator's pending timers and runs its End. It goes head first, so that each operator ends after the
// last record of its input.
func (c *chain) end() error {
	for _, s := range c.subtasks {
		// Records that Flush lets go may set timers, and timers may hold records back again.
		for _, step := range []func() error{s.flush, s.fireAll, s.flush, s.end} {
			if err := step(); err != nil {
				return s.wrap(err)
			}
		}
	}
	return c.life.ctx.Err()
}

// close runs the Close callbacks, once all of the attempt's goroutines have returned.
func (c *chain) close() {
	c.mayEmit = false
	c.timers.clearAlarm()
	ctx, cancel := context.WithTimeout(context.Background(), CloseTimeout)
	defer cancel()
	for _, s := range c.subtasks {
		for _, closer := range slices.Backward(s.closers) {
			if err := panics.Catch(func() error { return closer(ctx) }); err != nil {
				s.Log.Warn("Close failed", "error", err)
			}
		}
	}
}
