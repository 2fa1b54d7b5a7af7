package task

import (
	"context"
	"runtime/pprof"
	"sync"

	"github.com/coordd/coordd/internal/panics"
)

// lifetime owns an attempt's goroutines and its end.
//
// Invariant: ctx ends at the first failure or cancellation, and at most one failure is reported. Later errors are
// only consequences of the first.
type lifetime struct {
	ctx    context.Context
	cancel context.CancelFunc

	report     func(error)
	failed     sync.Once
	goroutines sync.WaitGroup
}

func newLifetime(labels context.Context, report func(error)) *lifetime {
	l := &lifetime{report: report}
	l.ctx, l.cancel = context.WithCancel(labels)
	return l
}

// spawn runs code on a goroutine of the attempt. An error, a panic or a Goexit fails the attempt.
func (l *lifetime) spawn(run func() error) {
	l.goroutines.Go(func() {
		pprof.SetGoroutineLabels(l.ctx)
		err := ErrGoexit
		defer func() {
			if err != nil {
				l.fail(err)
			}
		}()
		err = panics.Catch(run)
	})
}

// fail ends the attempt and reports why, unless it has ended already.
func (l *lifetime) fail(err error) {
	l.failed.Do(func() {
		if l.ctx.Err() == nil {
			l.cancel()
			l.report(err)
		}
	})
}

// wait returns when all that spawn started has returned.
func (l *lifetime) wait() { l.goroutines.Wait() }
