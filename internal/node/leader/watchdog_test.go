package leader

import (
	"testing"
	"time"
)

// The bound is a least time, which a slow machine cannot break.
func TestAStallOfTheLeaderCostsAWorkerOneWait(t *testing.T) {
	const timeout = 100 * time.Millisecond
	ended := make(chan time.Time, 1)
	w := newWatchdog(time.Hour, func(error) { ended <- time.Now() })

	w.mu.Lock() // The watchdog cannot go on, as in a stalled process.
	w.timeout = timeout
	w.timer.Reset(0)
	<-time.After(2 * timeout)
	woke := time.Now()
	w.mu.Unlock()

	if left := (<-ended).Sub(woke); left < timeout-timeout/waitsPerTimeout {
		t.Errorf("the worker was dropped %v after the stall", left)
	}
}
