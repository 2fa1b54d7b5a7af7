package task

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/counter"
)

// Counter is a subtask's share of one of the job's own counters. It is state like any other: a snapshot stores
// it and a restore sets it back, so what is added while the chain is locked counts exactly once.
type Counter struct{ value atomic.Uint64 }

// Add raises the counter.
func (c *Counter) Add(n uint64) { c.value.Add(n) }

// counters holds a subtask's counters, the restored ones included, whether or not this attempt uses them, and
// its gauges.
type counters struct {
	mu     sync.Mutex
	byName map[string]*Counter
	gauges gauges
}

func restoreCounters(counts map[string]uint64) counters {
	byName := map[string]*Counter{}
	for name, value := range counts {
		byName[name] = &Counter{}
		byName[name].Add(value)
	}
	return counters{byName: byName}
}

func (c *counters) get(name string) (*Counter, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if found := c.byName[name]; found != nil {
		return found, nil
	}
	if err := counter.CheckName(name); err != nil {
		return nil, err
	}
	if len(c.byName) >= counter.MaxPerOperator {
		return nil, fmt.Errorf("counter %q is one too many: an operator may have %d", name, counter.MaxPerOperator)
	}
	c.byName[name] = &Counter{}
	return c.byName[name], nil
}

func (c *counters) pieces() []*api.Piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pieces []*api.Piece
	for _, name := range slices.Sorted(maps.Keys(c.byName)) {
		pieces = append(pieces, counter.Piece(name, c.byName[name].value.Load()))
	}
	return pieces
}

// Counter returns the subtask's counter of that name. A bad name fails the job, and gets a counter that no
// snapshot stores.
func (s *Subtask) Counter(name string) *Counter {
	c, err := s.counters.get(name)
	if err != nil {
		_ = s.Fail(Fatal(err))
		return &Counter{}
	}
	return c
}

// PendingCounts is what a reader has counted since it last moved its position. The counts wait here because a
// snapshot may fall at any moment before that move, and must hold both or neither.
type PendingCounts []pendingCount

type pendingCount struct {
	counter *Counter
	n       uint64
}

// Add notes a count for later.
func (p *PendingCounts) Add(c *Counter, n uint64) {
	for i := range *p {
		if (*p)[i].counter == c {
			(*p)[i].n += n
			return
		}
	}
	*p = append(*p, pendingCount{c, n})
}

func (p *PendingCounts) apply() {
	for _, count := range *p {
		count.counter.Add(count.n)
	}
	*p = (*p)[:0]
}
