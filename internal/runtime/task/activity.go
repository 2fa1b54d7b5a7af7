package task

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
)

// Activity is what an attempt has done so far, and what it is doing.
type Activity struct {
	// Operators has the chain's head first. It is empty until the operators begin to open.
	Operators []OperatorCounts
	// Inside is the operator whose code runs, and Callback says which code. Both are empty in an idle task.
	Inside, Callback string
	// Since is when a call of Attempt.Activity first found the task where it is now, with no record moved since.
	Since time.Time
	// WaitingFor is the operator behind the output edge for which the task waits now, if any.
	WaitingFor string
	// Blocked is all the time that the task has waited for its output edges.
	Blocked time.Duration
}

// OperatorCounts is the records that an operator has taken and emitted in one attempt.
type OperatorCounts struct {
	Operator string
	In, Out  uint64
}

// callback is a kind of operator's code.
type callback uint

const (
	inProcess callback = iota
	inOpen
	inBroadcast
	inTimer
	inResult
	inFlush
	inSnapshot
	inCompleted
	inAborted
	inCleanUp
	inEvent
	inEnd
	inPrepare
	inCalls
)

var callbackNames = [...]string{
	inProcess: "Process", inOpen: "Open", inBroadcast: "OnBroadcast", inTimer: "a timer", inResult: "a call's result",
	inSnapshot: "Snapshot", inCompleted: "Completed", inAborted: "Aborted", inCleanUp: "CleanUp", inEvent: "Event",
	inFlush: "Flush", inEnd: "End", inPrepare: "Prepare", inCalls: "its calls",
}

// meter is a subtask's part of the Activity.
//
// The holder of the chain's lock writes it, and chain.inside, with plain stores: atomic ones would cost more than a
// simple operator's work on a record. Activity reads them without the lock, which a hung callback holds. Each is one
// machine word, so by Go's memory model a read gives a value that was written, though perhaps not the newest.
type meter struct {
	in, out  uint
	calls    uint // of callbacks other than Process
	callback callback
}

//go:norace
//go:noinline
func peek[T any](word *T) T { return *word }

// BeginRecord notes that a record enters the operator. Pass the result to EndRecord, unless the operator panics.
func (s *Subtask) BeginRecord() (outer *Subtask) {
	s.meter.in++
	outer, s.chain.inside = s.chain.inside, s
	return outer
}

// EndRecord notes that the operator has handled its record.
func (s *Subtask) EndRecord(outer *Subtask) { s.chain.inside = outer }

// CountOut notes that a record leaves the operator.
func (s *Subtask) CountOut() { s.meter.out++ }

// call runs a callback other than Process.
func (s *Subtask) call(kind callback, run func() error) error {
	c := s.chain
	s.meter.calls++
	c.inside, c.origin, s.meter.callback = s, nil, kind
	err := run()
	c.inside, c.origin, s.meter.callback = nil, nil, inProcess
	return err
}

// observer is what the last call of Activity saw.
type observer struct {
	mu    sync.Mutex
	place place
	since time.Time
}

// place is equal at two moments only if the task has not moved between them.
type place struct {
	inside   *Subtask
	callback callback
	progress uint
}

// Activity is safe on any goroutine, and never waits for the chain.
func (a *Attempt) Activity() Activity {
	var activity Activity
	if !a.wired.Load() {
		return activity
	}
	for _, s := range a.chain.subtasks {
		in, out := peek(&s.meter.in), peek(&s.meter.out)
		activity.Operators = append(activity.Operators, OperatorCounts{s.Operator, uint64(in), uint64(out)})
	}
	if a.link.isRunning() {
		activity.WaitingFor, activity.Blocked = a.edges.waits()
	}

	o := &a.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	if now := a.place(); now != o.place || o.since.IsZero() {
		o.place, o.since = now, time.Now()
	}
	if activity.Since = o.since; o.place.inside != nil {
		activity.Inside, activity.Callback = o.place.inside.Operator, callbackNames[o.place.callback]
	}
	return activity
}

// place finds what the task is busy with: a callback of the chain, or else work beside it that the task needs.
func (a *Attempt) place() place {
	if s := peek(&a.chain.inside); s != nil {
		return place{s, peek(&s.meter.callback), peek(&s.meter.in) + peek(&s.meter.out) + peek(&s.meter.calls)}
	}
	if s := a.chain.gate.full.Load(); s != nil {
		return place{s, inCalls, peek(&s.meter.out)}
	}
	if s := a.acknowledger.preparing.Load(); s != nil {
		return place{s, inPrepare, uint(a.acknowledger.preparations.Load())}
	}
	return place{}
}

// attemptLabel is the pprof label that tells an attempt's goroutines from all others in the process.
const attemptLabel = "coordd_attempt"

// labelled returns a context with the pprof labels of an attempt. Goroutines inherit labels from their starter.
func labelled(task, attemptID string) context.Context {
	return pprof.WithLabels(context.Background(), pprof.Labels("coordd_task", task, attemptLabel, attemptID))
}

// Stacks returns the stacks of the attempt's goroutines, and of those that they started, in pprof's text form.
func (a *Attempt) Stacks() string {
	var all, own strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&all, 1) // a Builder does not fail
	id, _ := pprof.Label(a.life.ctx, attemptLabel)
	label := fmt.Sprintf("%q:%q", attemptLabel, id)
	_, stacks, _ := strings.Cut(all.String(), "\n") // the first line counts the whole process
	for stack := range strings.SplitAfterSeq(stacks, "\n\n") {
		if strings.Contains(stack, label) {
			own.WriteString(stack)
		}
	}
	return own.String()
}
