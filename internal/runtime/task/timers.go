package task

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/coordd/coordd/internal/runtime/clock"
)

// timerSlice is how long due timers fire before records and checkpoints get a turn.
const timerSlice = 10 * time.Millisecond

// TimerQueue is a set of pending timers, which is part of its operator's state.
type TimerQueue interface {
	// Next returns the time of the earliest timer.
	Next() (at time.Time, ok bool)
	// Fire removes that timer and runs its callback.
	Fire(context.Context) error
}

// timers fires the timers of a chain, earliest first, on the attempt's loop.
//
// Invariant: a timer is removed and its callback runs under one hold of the chain's lock, and none fires after the last
// snapshot. So a checkpoint holds either the timer or all its effects.
type timers struct {
	clock clock.Clock
	// ring has the loop set due. It is safe on any goroutine.
	ring func()
	// due says that the loop should call fireDue. Only the loop uses it.
	due bool

	// Guarded by the chain's lock.
	queues []timerQueue
	// firstFree is the place in the chain of the first operator whose timers may fire. Those before it would emit
	// into an operator that is full.
	firstFree int
	// Unless stopAlarm is nil, the loop will look at the queues no later than alarmAt.
	alarmAt   time.Time
	stopAlarm func()
}

type timerQueue struct {
	TimerQueue
	subtask *Subtask
	place   int // the subtask's, in the chain
}

// Now is the time by which timers fire and entries expire. It is safe on any goroutine.
func (s *Subtask) Now() time.Time { return s.chain.timers.clock.Now() }

// AddTimers has the queue's timers fire, the restored ones included. Call it from Open.
func (s *Subtask) AddTimers(q TimerQueue) error {
	if s.link.isRunning() {
		return Fatal(errors.New("its timers are opened too late; open them from the operator's Open"))
	}
	t := &s.chain.timers
	t.queues, t.due = append(t.queues, timerQueue{q, s, slices.Index(s.chain.subtasks, s)}), true
	return nil
}

// TimerSet must be called for each timer that is added to one of the subtask's queues.
func (s *Subtask) TimerSet(at time.Time) {
	if t := &s.chain.timers; t.stopAlarm == nil || at.Before(t.alarmAt) {
		t.setAlarm(at)
	}
}

// InputEnded reports whether the operator has had its last record. Its queues must take no new timer then, or one that
// sets itself again would keep the job from finishing.
func (s *Subtask) InputEnded() bool { return s.inputEnded }

func (t *timers) setAlarm(at time.Time) {
	t.clearAlarm()
	t.alarmAt, t.stopAlarm = at, t.clock.At(at, t.ring)
}

func (t *timers) clearAlarm() {
	if t.stopAlarm != nil {
		t.stopAlarm()
		t.stopAlarm = nil
	}
}

// holdBack keeps the timers of the operators before a place in the chain from firing.
func (t *timers) holdBack(place int) {
	if place < t.firstFree && len(t.queues) > 0 {
		t.ring()
	}
	t.firstFree = place
}

// earliest returns the queue with the earliest timer that may fire, or nil. If only is not nil, it looks at all of that
// subtask's, and at no others.
func (t *timers) earliest(only *Subtask) (first *timerQueue, at time.Time) {
	for i := range t.queues {
		q := &t.queues[i]
		if only != nil && q.subtask != only || only == nil && q.place < t.firstFree {
			continue
		}
		if next, ok := q.Next(); ok && (first == nil || next.Before(at)) {
			first, at = q, next
		}
	}
	return first, at
}

// anyDue reports whether a timer's time has come.
func (t *timers) anyDue() bool {
	q, at := t.earliest(nil)
	return q != nil && !at.After(t.clock.Now())
}

// fireDue fires timers for one slice of time, and sets the alarm if no more are due.
func (c *chain) fireDue() error {
	t := &c.timers
	if !c.mayEmit {
		t.due = false
		return nil
	}
	for began, now := time.Now(), t.clock.Now(); time.Since(began) < timerSlice; {
		q, at := t.earliest(nil)
		switch {
		case q == nil:
			t.due = false
			t.clearAlarm()
			return nil
		case at.After(now):
			t.due = false
			t.setAlarm(at)
			return nil
		}
		if err := q.fire(); err != nil {
			return q.subtask.wrap(err)
		}
	}
	return nil
}

// fireAll fires the subtask's pending timers in order, due or not. It is for the end of the input.
func (s *Subtask) fireAll() error {
	s.inputEnded = true
	for {
		q, _ := s.chain.timers.earliest(s)
		if q == nil {
			return nil
		}
		if err := q.fire(); err != nil {
			return err
		}
	}
}

func (q *timerQueue) fire() error {
	s := q.subtask
	return s.call(inTimer, func() error {
		if err := q.Fire(s.life.ctx); err != nil {
			return s.Origin().Wrap(err)
		}
		return s.life.ctx.Err() // the callback may have dropped the error of an Emit
	})
}
