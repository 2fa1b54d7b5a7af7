package worker

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"time"

	"github.com/coordd/coordd/internal/runtime/edge"
	"github.com/coordd/coordd/internal/runtime/task"
)

const (
	defaultCallTimeout = 5 * time.Minute
	maxCalls           = 100_000
	// heldPerCall times the limit is how many records a subtask holds before it stops its input. The
	// spare ones keep all calls busy while results wait behind a slow one.
	heldPerCall = 4
	// heldForBarriers is how many more it takes from a keyed edge to reach a checkpoint's barrier.
	heldForBarriers = 10_000
)

// Calls describes an operator that calls a slow service for each record, several at a time.
type Calls[I, O any] struct {
	// Call runs on a goroutine of its own, and must return soon after its context ends. An error
	// fails the attempt, so return a record's own bad outcome as a value. It is required.
	Call func(context.Context, I) (O, error)
	// Codec stores the records whose results have not left when a checkpoint is taken. It is required.
	Codec Codec[I]
	// Limit is the most calls that one subtask has under way, up to 100,000. It is required.
	Limit int
	// Ordered emits results in the order of their records. Otherwise each leaves when it is ready.
	Ordered bool
	// Timeout fails the attempt if a call takes longer. The default is 5 min.
	Timeout time.Duration
	// Parallelism is as in [Operator].
	Parallelism int
}

// AddCalls adds an operator that emits the result of a call for each record.
//
// A checkpoint or a stop does not wait for calls. It stores their records, and a restore calls again
// for those. So each result is emitted exactly once, but the service may see a record more than once.
// The end of the input waits for all calls.
func AddCalls[I, O any](in Stream[I], name string, c Calls[I, O]) Stream[O] {
	if c.Call == nil || c.Codec.Append == nil || c.Codec.Decode == nil || c.Limit < 1 || c.Limit > maxCalls ||
		c.Timeout < 0 {
		in.jobOf("AddCalls").mistake(name, fmt.Sprintf(
			"its Calls need a Call, a Codec, a Limit from 1 to %d, and a Timeout that is not negative", maxCalls))
	}
	c.Timeout = cmp.Or(c.Timeout, defaultCallTimeout)
	open := func(ctx context.Context, t *Task, out *Output[O]) (Handler[I], error) {
		r := &caller[I, O]{Calls: c, subtask: t.subtask, out: out, answered: make(chan *call[I, O], c.Limit)}
		return Handler[I]{Process: r.process, Snapshot: r.snapshot, End: r.end}, r.open(ctx, t)
	}
	return Add(in, name, Operator[I, O]{Parallelism: c.Parallelism, Open: open})
}

// caller is one attempt of an [AddCalls].
//
// Invariant: a record is in held from its arrival until its result is emitted, and no callback but End
// waits for a call. So a snapshot can be taken at any time, and has each record or its result's effects.
type caller[I, O any] struct {
	Calls[I, O]
	subtask *task.Subtask
	out     *Output[O]
	store   *heldStore

	held    list.List     // of *call, in order of arrival
	waiting []*call[I, O] // not yet begun
	running int           // begun, and not yet taken from answered
	// answered is all that the calls' goroutines share with the rest.
	answered chan *call[I, O]
}

type call[I, O any] struct {
	record I
	stored heldRecord
	origin task.Origin
	place  *list.Element

	result O
	done   bool
}

func (r *caller[I, O]) open(ctx context.Context, t *Task) (err error) {
	var restored []heldRecord
	if r.store, restored, err = openHeld(ctx, t); err != nil {
		return err
	}
	for _, stored := range restored {
		record, err := decodeHeld(r.Codec, stored)
		if err != nil {
			return err
		}
		r.hold(record, stored, task.Origin{Key: stored.key, Keyed: stored.keyed, Advice: heldAdvice})
	}
	return nil
}

// heldAdvice replaces a source's advice, as a checkpoint may hold the record while its split has moved on.
const heldAdvice = "the record waits in the state of AddCalls, where skipping its split's position may not reach it; " +
	"to get past it, have the code return a value for it and no error"

// process encodes the record at once, because its call may change it while a snapshot is taken.
func (r *caller[I, O]) process(_ context.Context, record I) error {
	encoded, err := encodeHeld(r.Codec, record)
	if err != nil {
		return err
	}
	origin := r.subtask.Origin()
	origin.Advice = heldAdvice
	r.hold(record, heldRecord{Record: encoded, key: origin.Key, keyed: origin.Keyed}, origin)
	return nil
}

func (r *caller[I, O]) hold(record I, stored heldRecord, origin task.Origin) {
	c := &call[I, O]{record: record, stored: stored, origin: origin}
	c.place, r.waiting = r.held.PushBack(c), append(r.waiting, c)
	r.begin()
}

// begin starts the calls for which there is room, and says whether more records are wanted.
func (r *caller[I, O]) begin() {
	for ; len(r.waiting) > 0 && r.running < r.Limit; r.running++ {
		c := r.waiting[0]
		r.waiting[0], r.waiting = nil, r.waiting[1:]
		r.subtask.Go(c.origin, r.Timeout, func(ctx context.Context) (err error) {
			if c.result, err = r.Call(ctx, c.record); err == nil {
				r.answered <- c
			}
			return err
		}, r.takeAnswer)
	}
	switch over := r.held.Len() - heldPerCall*r.Limit; {
	case over < 0:
		r.subtask.Admit(edge.AdmitAll)
	case over < heldForBarriers:
		r.subtask.Admit(edge.AdmitForBarriers)
	default:
		r.subtask.Admit(edge.AdmitNone)
	}
}

// takeAnswer waits for one call to be answered, and emits the results that may leave. Only in End
// does it have to wait: otherwise it runs once after each answer.
func (r *caller[I, O]) takeAnswer(ctx context.Context) error {
	var c *call[I, O]
	select {
	case c = <-r.answered:
	case <-ctx.Done():
		return ctx.Err()
	}
	c.done = true
	r.running--
	for c != nil && (!r.Ordered || c.place == r.held.Front()) {
		r.held.Remove(c.place)
		if err := r.subtask.WithOrigin(c.origin, func() error { return r.out.Emit(ctx, c.result) }); err != nil {
			return err
		}
		c = r.firstIfDone()
	}
	r.begin()
	return nil
}

func (r *caller[I, O]) firstIfDone() *call[I, O] {
	if first := r.held.Front(); first != nil {
		if c := first.Value.(*call[I, O]); c.done {
			return c
		}
	}
	return nil
}

func (r *caller[I, O]) end(ctx context.Context) error {
	for r.held.Len() > 0 {
		if err := r.takeAnswer(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *caller[I, O]) snapshot(context.Context, *Snapshot) error {
	records := make([]heldRecord, 0, r.held.Len())
	for e := r.held.Front(); e != nil; e = e.Next() {
		records = append(records, e.Value.(*call[I, O]).stored)
	}
	return r.store.save(records)
}
