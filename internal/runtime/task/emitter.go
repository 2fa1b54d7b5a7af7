package task

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/steering"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// interruptTimeout is how long a reader may take to return after it was interrupted.
const interruptTimeout = 30 * time.Second

// Emitter is how one call of a source's Read or ReadTogether passes records to the chain. It locks the chain, passes
// the records, moves its positions and calls End, so that no snapshot falls between the records and the positions.
//
// Invariant: once the call's context has ended, nothing that it emits or returns counts. So an order can pause or move
// its splits at once, and the call that follows starts from exactly the positions that the chain has seen.
type Emitter struct {
	source *source
	callContext
	// returned is closed when the call has.
	returned chan struct{}
	// wrap names the operator, and the split if there is just one, in an error.
	wrap func(error) error
	// held returns the splits that the call reads. Its caller holds the chain's lock.
	held func() []*splits.Owned

	// The Emit at hand, guarded by the chain's lock: the source's count of records before it, and how many it has.
	outBefore uint
	records   int

	advanced  bool          // since the chain was locked; guarded by that lock
	uncounted PendingCounts // used only by the reading goroutine
	lag       atomic.Pointer[api.WorkerMessage_Lag]
}

// callContext is the context of a reader. It ends with that of the source, and when the reader is interrupted.
type callContext struct {
	ctx    context.Context
	cancel context.CancelFunc
	// polled is set by Polled, and cleared when that has been counted as progress.
	polled *atomic.Bool
}

type polledKey struct{}

// Polled counts as progress of the reader that has this context. It does nothing for any other context.
func Polled(ctx context.Context) {
	if polled, ok := ctx.Value(polledKey{}).(*atomic.Bool); ok {
		polled.Store(true)
	}
}

// start runs the call on a goroutine of its own. If it returns nil, done runs under the chain's lock.
func (e *Emitter) start(s *source, call func(context.Context) error, done func()) {
	s.change(func() { e.source, e.callContext, e.returned = s, s.takeContext(), make(chan struct{}) })
	s.life.spawn(func() error {
		err := panics.Catch(func() error { return call(e.ctx) })
		close(e.returned)
		if _, passing := asPassing(err); err != nil && !passing && e.ctx.Err() == nil {
			return e.wrap(err)
		}
		s.reschedule(func() {
			if e.ctx.Err() == nil && err == nil {
				done()
				return
			}
			e.backOff(err)
			s.release(e)
		})
		return nil
	})
}

// backOff interrupts the call for a passing error, and has its splits wait. The caller holds the chain's lock.
func (e *Emitter) backOff(err error) {
	if passing, ok := asPassing(err); ok && e.ctx.Err() == nil {
		e.interrupt()
		for _, split := range e.held() {
			e.source.backOff(split, err, passing.wait)
		}
	}
}

// interrupt ends the call. Its splits are read again only when it has returned, so if it does not, the attempt fails.
// The caller holds the chain's lock.
func (e *Emitter) interrupt() {
	if e.ctx.Err() != nil {
		return
	}
	e.cancel()
	e.source.life.spawn(func() error {
		timer := time.NewTimer(interruptTimeout)
		defer timer.Stop()
		select {
		case <-e.returned:
		case <-e.source.ctx.Done():
		case <-timer.C:
			return e.wrap(fmt.Errorf("its reader has not returned %v after its context ended", interruptTimeout))
		}
		return nil
	})
}

// Count adds n to a counter when a position next moves, or the split is finished.
func (e *Emitter) Count(c *Counter, n uint64) { e.uncounted.Add(c, n) }

// CountAll is Count for each of counts.
func (e *Emitter) CountAll(counts PendingCounts) {
	for _, count := range counts {
		e.uncounted.Add(count.counter, count.n)
	}
}

// SetLag replaces the reader's lag. It is safe on any goroutine.
func (e *Emitter) SetLag(lag *api.WorkerMessage_Lag) { e.lag.Store(lag) }

// Fail returns err, and sees to it that the call emits no more: after a passing error its splits back off, and after
// any other the attempt fails. It does nothing if the call's context has ended. Do not call it between Begin and End.
func (e *Emitter) Fail(err error) error {
	if _, passing := asPassing(err); passing {
		e.source.reschedule(func() { e.backOff(err) })
	} else if e.ctx.Err() == nil {
		e.source.life.fail(e.wrap(err))
	}
	return err
}

// lock locks the chain for records, unless ctx or the call's own context has ended.
func (e *Emitter) lock(ctx context.Context, from originator, records int) error {
	if err := cmp.Or(ctx.Err(), e.source.chain.admit(ctx)); err != nil {
		return err
	}
	e.source.chain.lock.lockForRecords()
	if err := e.ctx.Err(); err != nil {
		e.source.chain.lock.unlock()
		return err
	}
	e.advanced, e.outBefore, e.records, e.source.chain.origin = false, e.source.meter.out, records, from
	return nil
}

func (e *Emitter) unlock() {
	e.source.chain.origin = nil
	e.source.chain.lock.unlock()
}

// CountOut notes that the next record of the Emit enters the chain.
func (e *Emitter) CountOut() { e.source.CountOut() }

// recordAtHand returns the number of the record within its Emit, from 1.
func (e *Emitter) recordAtHand() uint { return e.source.meter.out - e.outBefore }

// adviseSeek says how to get past the records that move a split from one position to another, if a seek can.
func (s *source) adviseSeek(split string, from, to []byte, records int) string {
	command := steering.SeekAdvice(s.jobName, s.Operator, []byte(split), from, to)
	switch {
	case command == "" || bytes.Equal(from, to):
		return ""
	case records == 1:
		return "to skip the record: " + command
	}
	return fmt.Sprintf("to skip its whole batch of %d records: %s", records, command)
}

// FailBatch is Fail for an error in records that were to move a split to a position, and were never emitted.
func (e *Emitter) FailBatch(err error, split string, to []byte, records int) error {
	s, advice := e.source, ""
	s.view.Lock()
	for _, owned := range s.splits.Owned() {
		if string(owned.Split.Id) == split {
			advice = s.adviseSeek(split, owned.Position, to, records)
		}
	}
	s.view.Unlock()
	if _, passing := asPassing(err); passing || advice == "" {
		return e.Fail(err)
	}
	_ = e.Fail(Origin{Advice: advice}.Wrap(err))
	return err
}

// refuse fails the job for a mistake that was found under the lock, and unlocks.
func (e *Emitter) refuse(mistake error) error {
	defer e.unlock()
	return e.Fail(Fatal(mistake))
}

// End unlocks the chain. If the records were cut short, by the error in *err or by a panic, it first fails the
// attempt. Otherwise a snapshot could hold some of them without their position, and a restore would repeat those.
func (e *Emitter) End(err *error) {
	defer e.unlock()
	if e.advanced {
		return
	}
	if value := recover(); value != nil {
		*err = panics.AsError(value)
	} else if *err == nil {
		*err = ErrGoexit
	}
	e.source.chain.blame(*err)
	e.source.life.fail(e.wrap(*err))
}
