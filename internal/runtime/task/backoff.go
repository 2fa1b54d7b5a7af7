package task

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/coordd/coordd/internal/model/steering"
	"github.com/coordd/coordd/internal/runtime/splits"
	"github.com/coordd/coordd/internal/wait"
)

// The waits after a passing error that names none.
const (
	firstBackOff = 100 * time.Millisecond
	maxBackOff   = 30 * time.Second
)

type passingError struct {
	error
	wait time.Duration
}

func (e passingError) Unwrap() error { return e.error }

// Passing marks a reader's error after which only its splits wait, and are then read again.
func Passing(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return passingError{err, wait}
}

func asPassing(err error) (passingError, bool) {
	passing, ok := errors.AsType[passingError](err)
	return passing, ok && !IsFatal(err)
}

// backOff keeps a split from being read for a while. The caller holds the chain's lock.
func (s *source) backOff(split *splits.Owned, cause error, asked time.Duration) {
	failure := Cause(cause)
	s.view.Lock()
	s.countPolls()
	run, pause := s.runs[split], asked
	if pause <= 0 {
		pause = min(firstBackOff<<min(run.tries, 16), maxBackOff)
		pause -= rand.N(pause / 4) // so that splits which failed together do not try again together
	}
	tries, retryAt := run.tries+1, time.Now().Add(pause)
	run.tries, run.failure, run.retryAt = tries, failure, retryAt
	split.SetBackingOff(true)
	s.view.Unlock()
	if tries&(tries-1) == 0 { // ever more seldom
		s.Log.Warn("a split backs off", "split", steering.Text(split.Split.Id), "tries", tries,
			"retry_in", pause.Round(time.Millisecond), "error", cause)
	}
	s.life.spawn(func() error {
		if wait.Sleep(s.ctx, pause) == nil {
			s.reschedule(func() {
				// A seek ends a wait early, and another may have begun since.
				if run.retryAt.Equal(retryAt) {
					s.change(func() { split.SetBackingOff(false) })
				}
			})
		}
		return nil
	})
}
