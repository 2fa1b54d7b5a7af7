package leader

import (
	"fmt"
	"sync"
	"time"
)

// waitsPerTimeout is how many waits a worker's timeout is cut into. The worker sends a frame in each.
const waitsPerTimeout = 5

// watchdog ends a stream on which nothing comes. It counts its own waits, and not the time. So a stall of the leader
// costs one wait however long it is, and the frames that arrived meanwhile are read before the next is over.
type watchdog struct {
	end func(error)

	mu      sync.Mutex
	timer   *time.Timer
	timeout time.Duration
	running bool
	waits   int
}

// newWatchdog returns one that is running.
func newWatchdog(timeout time.Duration, end func(error)) *watchdog {
	w := &watchdog{end: end, timeout: timeout, running: true}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(timeout/waitsPerTimeout, w.waited)
	return w
}

func (w *watchdog) waited() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		return
	}
	if w.waits++; w.waits < waitsPerTimeout {
		w.timer.Reset(w.timeout / waitsPerTimeout)
	} else {
		w.end(fmt.Errorf("it was silent for %v", w.timeout))
	}
}

// start counts from now.
func (w *watchdog) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.waits = true, 0
	w.timer.Reset(w.timeout / waitsPerTimeout)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = false
	w.timer.Stop()
}

// setTimeout counts anew, up to another timeout.
func (w *watchdog) setTimeout(timeout time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timeout, w.waits = timeout, 0
	w.timer.Reset(timeout / waitsPerTimeout)
}
