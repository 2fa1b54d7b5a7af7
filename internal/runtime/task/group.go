package task

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/sampling"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// Position is how far a split is read. It has the fields of worker.Position, which documents them.
type Position struct {
	Split    string
	At       []byte
	Finished bool
	Records  int
}

// Group is one call of a source's ReadTogether, with the splits that it reads. The chain's lock guards it.
type Group struct {
	Emitter
	byID map[string]*splits.Owned
	// current ends when byID changes.
	current context.Context
	expire  context.CancelFunc

	// next holds the positions that the Emit at hand leads to.
	next []Position

	// moves counts its Emits, under the source's view lock.
	moves    uint64
	progress sampling.Meter
}

// startGroup calls ReadTogether on a goroutine of its own.
func (s *source) startGroup() {
	g := &Group{byID: map[string]*splits.Owned{}}
	g.wrap, g.held = s.wrap, func() []*splits.Owned { return slices.Collect(maps.Values(g.byID)) }
	s.change(func() { s.group = g })
	g.start(s, func(ctx context.Context) error {
		if err := s.callbacks.ReadTogether(ctx, g); err != nil {
			return err
		}
		return Fatal(errors.New("its ReadTogether returned before its context ended, so splits would go unread; " +
			"to end a split, emit a position that is Finished"))
	}, nil)
	g.current, g.expire = context.WithCancel(g.ctx)
}

func (g *Group) add(split *splits.Owned) {
	g.byID[string(split.Split.Id)] = split
	g.source.beginRun(split, &g.Emitter)
	g.changed()
}

func (g *Group) changed() {
	g.expire()
	g.current, g.expire = context.WithCancel(g.ctx)
}

// Splits returns copies of the group's splits in order of assignment, and a context that ends when they change.
func (g *Group) Splits() (copies []splits.Owned, current context.Context) {
	g.source.chain.lock.lockForRecords()
	defer g.source.chain.lock.unlock()
	for _, o := range g.source.splits.Owned() {
		if g.byID[string(o.Split.Id)] == o {
			copies = append(copies, splits.Owned{Split: proto.CloneOf(o.Split), Position: slices.Clone(o.Position)})
		}
	}
	return copies, g.current
}

// BackOff takes a split out of the group for a while. It ignores one that the group does not hold.
func (g *Group) BackOff(id string, cause error, wait time.Duration) {
	s := g.source
	s.reschedule(func() {
		if split := g.byID[id]; split != nil && g.ctx.Err() == nil {
			s.backOff(split, cause, wait)
			s.change(func() { s.splits.Release(split) })
			delete(g.byID, id)
			g.changed()
		}
	})
}

// Begin locks the chain for records that lead to positions, and returns the context to pass along it. Unless it
// fails, the caller must defer End, and call Advance after the records.
func (g *Group) Begin(ctx context.Context, positions []Position, records int) (context.Context, error) {
	if err := g.lock(ctx, g, records); err != nil {
		return nil, err
	}
	for _, p := range positions {
		switch {
		case len(p.At) > api.MaxPayloadSize:
			return nil, g.refuse(checkSize(fmt.Sprintf("the position of split %.200q", p.Split), len(p.At)))
		case g.byID[p.Split] == nil:
			return nil, g.refuse(
				fmt.Errorf("it moved split %.200q, which is finished, backs off or is not its own", p.Split),
			)
		}
	}
	g.next = positions
	return g.source.life.ctx, nil
}

// tallied reports whether the Emit at hand says which split each record is from.
func (g *Group) tallied() bool {
	sum := 0
	for _, p := range g.next {
		sum += g.recordsOf(p)
	}
	return sum == g.records
}

func (g *Group) recordsOf(p Position) int {
	if len(g.next) == 1 {
		return g.records
	}
	return max(p.Records, 0)
}

func (g *Group) origin() Origin {
	if !g.tallied() {
		return Origin{}
	}
	record := g.recordAtHand()
	for _, p := range g.next {
		if n := g.recordsOf(p); record > uint(n) {
			record -= uint(n)
		} else if split := g.byID[p.Split]; n > 0 && split != nil {
			o := Origin{
				Split:    p.Split,
				Record:   record,
				After:    slices.Clone(split.Position),
				Position: slices.Clone(p.At),
			}
			o.Advice = g.source.adviseSeek(o.Split, o.After, o.Position, n)
			return o
		}
	}
	return Origin{}
}

// Advance records that all records up to the positions have been handled. It moves all splits before it finishes any,
// since one may be named twice.
func (g *Group) Advance() {
	s, positions := g.source, g.next
	s.change(g.move)
	g.uncounted.apply()
	before, seekIsDue := len(g.byID), false
	for _, p := range positions {
		if split := g.byID[p.Split]; split != nil && p.Finished {
			s.finish(split)
			delete(g.byID, p.Split)
		} else if split != nil && split.SeekIsDue() {
			seekIsDue = true
		}
	}
	if len(g.byID) < before {
		g.changed()
	}
	if len(g.byID) < before || seekIsDue {
		s.schedule()
	}
	g.advanced = true
}

func (g *Group) move() {
	tallied := g.tallied()
	for _, p := range g.next {
		split := g.byID[p.Split]
		split.Position = append(split.Position[:0], p.At...)
		run := g.source.runs[split]
		run.advance(g.recordsOf(p))
		run.untallied = run.untallied || !tallied
	}
	g.moves++
	g.source.moves++
}
