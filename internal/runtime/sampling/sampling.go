// Package sampling turns counts that only rise into rates and times. It has no clock and no lock: its user samples the
// counts about once a second, so that whoever raises them need not look at the time.
package sampling

import "time"

const (
	// window is how many samples a rate looks back over.
	window = 5
	// minGap keeps extra readings between the regular ones from shortening the window.
	minGap = 500 * time.Millisecond
)

// Meter follows one count. Its first sample starts it.
type Meter struct {
	samples []sample // oldest first
	count   uint64
	moved   time.Time
}

type sample struct {
	at    time.Time
	count uint64
}

// Sample takes a reading, and returns the count's rise per second over the last few samples.
func (m *Meter) Sample(now time.Time, count uint64) float64 {
	n := len(m.samples)
	if n == 0 || count != m.count {
		m.count, m.moved = count, now
	}
	if n == 0 || now.Sub(m.samples[n-1].at) >= minGap {
		if n > window {
			m.samples = append(m.samples[:0], m.samples[1:]...)
		}
		m.samples = append(m.samples, sample{now, count})
	}
	oldest := m.samples[0]
	if !now.After(oldest.at) {
		return 0
	}
	return float64(count-oldest.count) / now.Sub(oldest.at).Seconds()
}

// Moved returns the time of the first sample that saw the present count, or zero before any sample.
func (m *Meter) Moved() time.Time { return m.moved }
