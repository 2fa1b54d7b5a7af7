// Package clock is the time by which timers fire, entries expire and batches end. A worker uses [System], and a test
// uses a [Manual] clock that it moves itself.
package clock

import (
	"sync"
	"time"
)

// Clock tells the time, and rings alarms. It is safe on any goroutine.
type Clock interface {
	Now() time.Time
	// At calls ring once, when t has come, unless stop is called first. It may ring early, so ring must look at the
	// time. Ring may run on any goroutine, also inside At, and must not block.
	At(t time.Time, ring func()) (stop func())
}

// System is the machine's wall clock.
type System struct{}

// longestSleep bounds how late an alarm is after the wall clock has been set forward, which a sleep does not notice.
const longestSleep = time.Second

// Now returns the time without its monotonic reading, so that it compares as a stored time does.
func (System) Now() time.Time { return time.Now().Round(0) }

// At implements Clock.
func (System) At(t time.Time, ring func()) (stop func()) {
	timer := time.AfterFunc(min(time.Until(t), longestSleep), ring)
	return func() { timer.Stop() }
}

// Manual is a clock that stands still until it is set.
type Manual struct {
	mu     sync.Mutex
	now    time.Time
	alarms map[*alarm]bool
}

type alarm struct {
	at   time.Time
	ring func()
}

// NewManual returns a clock that shows now.
func NewManual(now time.Time) *Manual { return &Manual{now: now, alarms: map[*alarm]bool{}} }

// Now implements Clock.
func (m *Manual) Now() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now
}

// At implements Clock.
func (m *Manual) At(t time.Time, ring func()) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &alarm{t, ring}
	m.alarms[a] = true
	m.ringThoseDue()
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.alarms, a)
	}
}

// Step moves the clock to its next alarm, or to limit if that comes first, and rings what is due.
func (m *Manual) Step(limit time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for a := range m.alarms {
		if a.at.Before(limit) {
			limit = a.at
		}
	}
	m.now = limit
	m.ringThoseDue()
}

func (m *Manual) ringThoseDue() {
	for a := range m.alarms {
		if !a.at.After(m.now) {
			delete(m.alarms, a)
			a.ring()
		}
	}
}
