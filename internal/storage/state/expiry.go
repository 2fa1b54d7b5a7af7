package state

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/coordd/coordd/internal/model/statekind"
)

const (
	// sweepDelay lets expired keys gather, so that an idle task is not woken for each.
	sweepDelay = 100 * time.Millisecond
	// sweepSteps bounds the work of one Sweep.
	sweepSteps = 256
	// putSteps is the sweeping that each Put does, which is more than it adds.
	putSteps = 2
)

// Clock is a task's time.
type Clock interface {
	Now() time.Time
	// TimerSet says that there is work at a time.
	TimerSet(time.Time)
}

// ExpiringMap is a Map that forgets each key a lifetime after its last Put.
//
// Each value is stored behind the time of its Put, so a new lifetime holds for the keys that are
// there too. An expired key is deleted like any other, at the latest when it is looked for. So a key
// that was found to be gone stays gone, even if the clock goes back or the lifetime grows.
type ExpiringMap struct {
	m        *Map
	lifetime time.Duration
	clock    Clock
	scratch  []byte
}

// ExpiringMap restores the map of a name, or starts it empty. If it was saved without an expiry, its
// keys start their lifetime now.
func (op *Operator) ExpiringMap(
	ctx context.Context,
	name string,
	lifetime time.Duration,
	clock Clock,
) (*ExpiringMap, error) {
	m, err := op.openMap(ctx,
		opening{name: name, kind: statekind.ExpiringMap, convertible: statekind.Map, now: clock.Now()})
	if err != nil {
		return nil, err
	}
	return &ExpiringMap{m: m, lifetime: lifetime, clock: clock}, nil
}

// Errorf returns an error that names the map.
func (e *ExpiringMap) Errorf(format string, args ...any) error { return e.m.Errorf(format, args...) }

// horizon returns the latest time of a Put whose key has expired by now.
func (e *ExpiringMap) horizon(now time.Time) int64 { return now.UnixNano() - int64(e.lifetime) }

// Get returns a key's value, which is read-only and valid until the next call.
func (e *ExpiringMap) Get(key string) (value []byte, ok bool, err error) {
	if value, ok, err = e.m.Get(key); !ok {
		return nil, false, err
	}
	return e.unlessExpired(key, value)
}

func (e *ExpiringMap) unlessExpired(key string, stored []byte) (value []byte, ok bool, err error) {
	if timeOf(stored) <= e.horizon(e.clock.Now()) {
		return nil, false, e.m.Delete(key)
	}
	return stored[timeSize:], true, nil
}

// Put stores a copy of the value, and starts the key's lifetime anew.
func (e *ExpiringMap) Put(key string, value []byte) error {
	now := e.clock.Now()
	e.scratch = append(appendTime(e.scratch[:0], now.UnixNano()), value...)
	if err := e.m.Put(key, e.scratch); err != nil {
		return err
	}
	e.sweep(now, putSteps)
	e.clock.TimerSet(e.sweepTime(now))
	return nil
}

// Delete removes a key, if it is there.
func (e *ExpiringMap) Delete(key string) error { return e.m.Delete(key) }

// Len is the number of keys. It first deletes all that have expired.
func (e *ExpiringMap) Len() int {
	e.sweep(e.clock.Now(), math.MaxInt)
	return e.m.Len()
}

// All is like Map.All.
func (e *ExpiringMap) All() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for key, stored := range e.m.All() {
			// The Map has the key, so it cannot refuse to delete it.
			if value, ok, _ := e.unlessExpired(key, stored); ok && !yield(key, value) {
				return
			}
		}
	}
}

// NextSweep returns when to call Sweep, or false if the map has nothing that can expire.
func (e *ExpiringMap) NextSweep() (time.Time, bool) {
	first, ok := e.m.log.schedule.earliest()
	return e.sweepTime(time.Unix(0, first.time)), ok
}

func (e *ExpiringMap) sweepTime(put time.Time) time.Time { return put.Add(e.lifetime).Add(sweepDelay) }

// Sweep deletes a few of the keys that have expired.
func (e *ExpiringMap) Sweep() { e.sweep(e.clock.Now(), sweepSteps) }

func (e *ExpiringMap) sweep(now time.Time, steps int) {
	horizon := e.horizon(now)
	for range steps {
		if first, ok := e.m.log.schedule.earliest(); !ok || first.time > horizon {
			return
		}
		e.m.takeEarliest()
	}
}
