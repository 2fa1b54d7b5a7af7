// Package enumerator is the stock enumerator. It has subtasks discover the splits, once or periodically,
// drops the ids that it has seen, holds a split back until its parents have finished, and hands the
// rest out in the order of discovery. Its state costs a checkpoint only what has changed, unless it
// has forgotten ids. Start reading at add and schedule; segments.go has the stored format.
package enumerator

import (
	"container/heap"
	"context"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/coordinator"
)

// Factory creates the coordinator of the kind api.SourceCoordinator.
func Factory(c *coordinator.Context) (coordinator.Coordinator, error) {
	return coordinator.Source(func(ec *coordinator.EnumeratorContext) (coordinator.Enumerator, error) {
		var config api.SourceConfig
		if err := proto.Unmarshal(c.Config, &config); err != nil {
			return coordinator.Enumerator{}, err
		}
		millis := min(config.GetDiscoverEveryMillis(), math.MaxInt64/uint64(time.Millisecond))
		e := &enumerator{job: ec, every: time.Duration(millis) * time.Millisecond, seen: map[string]*entry{}}
		e.unlisted = map[*entry]bool{}
		return coordinator.Enumerator{
			Reset:    e.reset,
			Start:    e.start,
			Schedule: e.schedule,
			Returned: e.returned,
			Finished: e.finished,
			Snapshot: e.snapshot,
			Splits:   e.splits,
		}, nil
	})(c)
}

type status byte

const (
	queued status = iota
	assigned
	finished
	// forgotten entries are not in seen, and are never stored.
	forgotten
)

// entry is one id that has been seen.
type entry struct {
	id     string
	order  uint64 // of discovery
	status status
	split  *coordinator.Split // only while queued
	// children are queued splits that wait for this one, and are in no queue.
	children []*entry
	changed  bool   // since the last snapshot
	mark     uint64 // scratch for walks, see enumerator.newMark
}

type enumerator struct {
	job   *coordinator.EnumeratorContext
	every time.Duration

	discovered       bool // whether a round has ever succeeded
	seen             map[string]*entry
	nextOrder        uint64
	left             int // entries that are queued
	bounded, endless queue
	stored           segmentList
	marks            uint64
	// unlisted holds the entries that the latest listing lacks, if its source lets them be forgotten.
	unlisted map[*entry]bool
}

// newMark returns a value that no entry's mark has.
func (e *enumerator) newMark() uint64 {
	e.marks++
	return e.marks
}

func (e *enumerator) start(context.Context) error {
	if e.every > 0 {
		e.job.ListChanges(!e.discovered, e.add)
	} else if !e.discovered {
		e.job.List(true, e.add)
	}
	return nil
}

func (e *enumerator) splits(visit func(string, coordinator.SplitState)) (discovered bool) {
	shown := [...]coordinator.SplitState{
		queued: coordinator.SplitQueued, assigned: coordinator.SplitAssigned, finished: coordinator.SplitFinished,
	}
	for id, n := range e.seen {
		visit(id, shown[n.status])
	}
	return e.discovered
}

func (e *enumerator) add(listing coordinator.Listing) error {
	var fresh []*entry
	for _, split := range listing.Splits {
		if split.ID == "" {
			return fmt.Errorf("discovery listed a split with an empty id: %w", coordinator.ErrFatal)
		}
		if e.seen[split.ID] == nil {
			n := &entry{id: split.ID, order: e.nextOrder}
			e.nextOrder++
			e.seen[n.id] = n
			e.enqueue(n, split)
			fresh = append(fresh, n)
		}
	}
	open, closed := e.newMark(), e.newMark()
	for _, n := range fresh {
		if looped := e.findLoop(n, open, closed); looped != nil {
			return fmt.Errorf("discovery listed split %q as its own ancestor: %w", looped.id, coordinator.ErrFatal)
		}
	}
	if listing.Forget {
		e.noteUnlisted(listing)
		e.forgetUnlisted()
	}
	e.discovered = true
	if e.every > 0 {
		e.job.CallAsync(coordinator.Async{Delay: e.every, Handle: func(error) error {
			e.job.ListChanges(false, e.add)
			return nil
		}})
	}
	return nil
}

func (e *enumerator) noteUnlisted(listing coordinator.Listing) {
	if listing.Changes {
		for _, split := range listing.Splits {
			delete(e.unlisted, e.seen[split.ID])
		}
		for _, id := range listing.Gone {
			if n := e.seen[id]; n != nil {
				e.unlisted[n] = true
			}
		}
		return
	}
	listed := e.newMark()
	for _, split := range listing.Splits {
		e.seen[split.ID].mark = listed
	}
	clear(e.unlisted)
	for _, n := range e.seen {
		if n.mark != listed {
			e.unlisted[n] = true
		}
	}
}

// forgetUnlisted drops the finished splits that the listing lacks, so that the state stays flat as a source's
// splits come and go. A split that is queued or assigned stays: a subtask may yet hand it back or finish it.
func (e *enumerator) forgetUnlisted() {
	for n := range e.unlisted {
		if n.status == finished {
			n.status = forgotten
			delete(e.seen, n.id)
			delete(e.unlisted, n)
			e.stored.hasForgotten = true
		}
	}
}

// findLoop returns an ancestor of n that would wait for itself, or nil. It keeps its own stack, as a
// line of ancestors may be millions long.
func (e *enumerator) findLoop(n *entry, open, closed uint64) *entry {
	for stack := []*entry{n}; len(stack) > 0; {
		n := stack[len(stack)-1]
		if n.mark == open || n.mark == closed {
			n.mark, stack = closed, stack[:len(stack)-1]
			continue
		}
		n.mark = open
		for _, id := range n.split.After {
			switch parent := e.seen[id]; {
			case parent == nil || parent.status != queued:
			case parent.mark == open:
				return parent
			default:
				stack = append(stack, parent)
			}
		}
	}
	return nil
}

func (e *enumerator) enqueue(n *entry, split coordinator.Split) {
	n.status, n.split = queued, &split
	e.left++
	e.stored.markChanged(n)
	e.push(n)
}

func (e *enumerator) push(n *entry) {
	if n.split.Endless {
		heap.Push(&e.endless, n)
	} else {
		heap.Push(&e.bounded, n)
	}
}

func (e *enumerator) schedule(context.Context) (bool, error) {
	for _, q := range []*queue{&e.endless, &e.bounded} {
		for q.Len() > 0 {
			n := (*q)[0]
			if parent := e.unfinishedParent(n); parent != nil {
				heap.Pop(q)
				parent.children = append(parent.children, n)
				continue
			}
			taken, err := e.job.Offer(*n.split)
			if err != nil {
				return false, err
			}
			if !taken {
				break
			}
			heap.Pop(q)
			n.status, n.split = assigned, nil
			e.left--
			e.stored.markChanged(n)
		}
	}
	return e.every == 0 && e.discovered && e.left == 0, nil
}

func (e *enumerator) unfinishedParent(n *entry) *entry {
	for _, id := range n.split.After {
		if parent := e.seen[id]; parent != nil && parent.status != finished {
			return parent
		}
	}
	return nil
}

func (e *enumerator) returned(_ context.Context, splits []coordinator.Split) error {
	for _, split := range splits {
		n := e.seen[split.ID]
		if n == nil || n.status != assigned {
			return fmt.Errorf("split %q was handed back, but no subtask had it", split.ID)
		}
		e.enqueue(n, split)
	}
	return nil
}

func (e *enumerator) finished(_ context.Context, ids []string) error {
	for _, id := range ids {
		n := e.seen[id]
		if n == nil || n.status != assigned {
			e.job.Log.Warn("ignoring the finish of a split that no subtask had", "split", id)
			continue
		}
		n.status = finished
		e.stored.markChanged(n)
		for _, child := range n.children {
			e.push(child)
		}
		n.children = nil
	}
	return nil
}

// queue is a heap of entries, by order of discovery.
type queue []*entry

func (q *queue) Len() int           { return len(*q) }
func (q *queue) Less(i, j int) bool { return (*q)[i].order < (*q)[j].order }
func (q *queue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue) Push(n any)         { *q = append(*q, n.(*entry)) }

func (q *queue) Pop() any {
	n := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return n
}
