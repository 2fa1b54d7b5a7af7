package coordinator

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
)

// Split is a unit of source work.
type Split struct {
	// ID is unique in the source, for good.
	ID   string
	Data []byte
	// After names the splits that must finish first. It is the enumerator that holds a split back.
	After []string
	// Endless splits are read side by side. A subtask reads bounded ones one at a time.
	Endless bool
}

// SplitState is how far a split has come, as its enumerator sees it.
type SplitState int

// The states, in the order in which a split passes through them.
const (
	SplitQueued SplitState = iota
	SplitAssigned
	SplitFinished
)

// Enumerator decides which splits a source has, and when they are handed out. Its callbacks run as
// those of a [Coordinator] do. Schedule, Returned, Reset and Snapshot are required.
//
// Its state must hold the splits that it knows and has not handed out, and enough to never hand one
// out twice. Splits that were handed out are in the subtasks' state.
type Enumerator struct {
	Reset func(ctx context.Context, checkpoint uint64, state State) error
	Start func(ctx context.Context) error
	// Schedule hands out what it can. It is called after Start and after anything that may have
	// changed the answer, async handlers included. Done means that no split is left and none will be
	// discovered, so that the job may finish when the subtasks have read theirs.
	Schedule func(ctx context.Context) (done bool, err error)
	// Returned gives back splits that a failed subtask has lost. Each must be handed out again.
	Returned func(ctx context.Context, splits []Split) error
	// Finished says, once for each, that splits were read to their end as of a completed checkpoint.
	// It may come between Reset and Start.
	Finished func(ctx context.Context, ids []string) error
	Snapshot func(ctx context.Context, checkpoint uint64) (State, error)
	Close    func(ctx context.Context) error
	// Splits, if set, shows the enumerator's splits to `coordd split`: see [Coordinator.Splits].
	Splits func(visit func(id string, state SplitState)) (discovered bool)
}

// EnumeratorContext is an enumerator's view of its source. The rules of [Context] apply.
type EnumeratorContext struct {
	Job         string
	Operator    string
	Parallelism int
	// Config is what the job's workers declared for this enumerator.
	Config []byte
	Log    hclog.Logger

	// Offer hands a split out if it can be taken now. A bounded split goes to the subtask that has
	// waited longest for one. An endless split goes to the subtask with the fewest, once all run.
	Offer func(Split) (taken bool, err error)
	// Assign hands a split to a subtask of the enumerator's choice, or returns [ErrNotReady].
	Assign func(subtask int, split Split) error
	// Discover has a running subtask list the splits with the worker's own Discover function, and
	// calls handle with the whole list, on the coordinator's goroutine. It waits for a subtask if none
	// runs, and after a failure or a timeout tries the next. A new call replaces one that is under way.
	Discover func(handle func([]Split) error)
	// List is Discover with more said in both directions. first tells the worker that no discovery has
	// ever succeeded for this source, and handle learns whether the worker lets it forget splits.
	List func(first bool, handle func(Listing) error)
	// ListChanges is List for an enumerator that discovers again and again. While the same attempt of a
	// subtask answers, each listing holds only the changes since the one before: see [Listing.Changes].
	ListChanges func(first bool, handle func(Listing) error)

	CallAsync        func(Async)
	CancelAsyncCalls func(ctx context.Context) error
}

func (s Split) proto() *api.Split {
	p := &api.Split{Id: []byte(s.ID), Data: s.Data, Endless: s.Endless}
	for _, id := range s.After {
		p.After = append(p.After, []byte(id))
	}
	return p
}

func splitOf(p *api.Split) Split {
	return Split{ID: string(p.GetId()), Data: p.GetData(), After: stringsOf(p.GetAfter()), Endless: p.GetEndless()}
}

func stringsOf(ids [][]byte) []string {
	var s []string
	for _, id := range ids {
		s = append(s, string(id))
	}
	return s
}
