package state

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/statekind"
)

// Timers holds at most one time for each key, and gives them up in order. It is a Map from key to
// time, so it is saved, rescaled and rolled back as any Map is.
type Timers struct{ m *Map }

// Timers restores the timers of a name, or starts with none. They are in every later snapshot.
func (op *Operator) Timers(ctx context.Context, name string) (*Timers, error) {
	m, err := op.openMap(ctx, opening{name: name, kind: statekind.Timers})
	if err != nil {
		return nil, err
	}
	return &Timers{m}, nil
}

// Set gives a key a timer, in place of any that it has.
func (t *Timers) Set(key string, at time.Time) error {
	if err := checkTime(at); err != nil {
		return t.m.Errorf("key %.80q: %w", key, err)
	}
	var value [timeSize]byte
	return t.m.Put(key, appendTime(value[:0], at.UnixNano()))
}

// Cancel removes a key's timer, if it has one.
func (t *Timers) Cancel(key string) error { return t.m.Delete(key) }

// Get returns the time of a key's timer.
func (t *Timers) Get(key string) (at time.Time, ok bool, err error) {
	value, ok, err := t.m.Get(key)
	if !ok {
		return time.Time{}, false, err
	}
	return time.Unix(0, timeOf(value)), true, nil
}

// Len is the number of timers.
func (t *Timers) Len() int { return t.m.Len() }

// Next returns a time before which no timer is due, or false if there is no timer. It may be the time
// of one that has since been cancelled or moved.
func (t *Timers) Next() (time.Time, bool) {
	first, ok := t.m.log.schedule.earliest()
	return time.Unix(0, first.time), ok
}

// Take removes and returns the timer at the time that Next gives. If that was cancelled or moved, it
// returns false, and Next moves on. So each call is short, however many were cancelled.
func (t *Timers) Take() (key string, at time.Time, ok bool) {
	if at, ok = t.Next(); ok {
		key, ok = t.m.takeEarliest()
	}
	return strings.Clone(key), at, ok
}

// Timer is a subtask's own timer. It is saved in the meta of a piece with no content, where the leader
// can compare it with those of other subtasks.
type Timer struct {
	op      *Operator
	name    string
	at      int64
	pending bool
}

// Timer restores the timer of a name, or returns one that is not set. It is in every later snapshot.
func (op *Operator) Timer(name string) (*Timer, error) {
	if err := op.checkNotOpen(name); err != nil {
		return nil, err
	}
	pieces, err := op.pieces(name, statekind.Timer)
	if err != nil {
		return nil, err
	}
	if err := op.requireDealer(name, statekind.Timer); err != nil {
		return nil, err
	}
	t := &Timer{op: op, name: name}
	for _, p := range pieces {
		value := p.Meta[len(statekind.Timer):]
		if len(value) != timeSize {
			return nil, op.errorf(name, "%w: its time has %d bytes", ErrFormat, len(value))
		}
		if !t.pending || timeOf(value) < t.at {
			t.at, t.pending = timeOf(value), true
		}
	}
	op.timers[name] = t
	delete(op.restored, name)
	return t, nil
}

// Set gives the timer a time, in place of any that it has.
func (t *Timer) Set(at time.Time) error {
	if err := checkTime(at); err != nil {
		return t.op.errorf(t.name, "%w", err)
	}
	t.at, t.pending = at.UnixNano(), true
	return nil
}

// Cancel leaves the timer with no time.
func (t *Timer) Cancel() { t.pending = false }

// Get returns the timer's time.
func (t *Timer) Get() (at time.Time, ok bool) {
	if !t.pending {
		return time.Time{}, false
	}
	return time.Unix(0, t.at), true
}

func (t *Timer) capture() []*blob {
	if !t.pending {
		return nil
	}
	return []*blob{{
		id:    t.op.content(t.name, string(statekind.Timer)),
		piece: &api.Piece{Name: t.name, End: 1, Meta: appendTime([]byte(statekind.Timer), t.at)},
	}}
}

// checkTime refuses a time that Unix nanoseconds cannot hold.
func checkTime(at time.Time) error {
	if at.Before(time.Unix(0, math.MinInt64)) || at.After(time.Unix(0, math.MaxInt64)) {
		return fmt.Errorf("a timer cannot be set to the year %d; use a time from 1678 to 2261", at.Year())
	}
	return nil
}
