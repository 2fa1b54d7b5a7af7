package session

import "runtime"

// wakesPerTurn is above what one frame asks of an ordinary worker, which therefore never yields.
const wakesPerTurn = 256

// pace counts one message or attempt of the present frame, and now and then lets the attempts that were woken run.
//
// Go runs ready goroutines in turn. If tens of thousands of attempts were woken at once, the goroutines that carry
// heartbeats would wait for seconds behind them, and each end would take the other for dead.
func (s *stream) pace() {
	if s.wakes++; s.wakes%wakesPerTurn == 0 {
		s.watchdog.Reset(s.silence) // The leader is not silent while its frame is being handled.
		runtime.Gosched()
	}
}
