package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coordd/coordd/internal/wait"
)

// deck deals every fault once before it deals any again, so that a short run meets them all.
type deck struct {
	dice            *rand.Rand
	faults, undealt []fault
}

// repeat puts the faults that have yet to hit anything on top, unless none has been dealt.
func (d *deck) repeat(missed []string) {
	if d.undealt == nil {
		return
	}
	again := slices.DeleteFunc(slices.Clone(d.faults), func(f fault) bool { return !slices.Contains(missed, f.name) })
	d.dice.Shuffle(len(again), func(i, j int) { again[i], again[j] = again[j], again[i] })
	d.undealt = append(again, d.undealt...)
}

func (d *deck) deal() fault {
	if len(d.undealt) == 0 {
		d.undealt = slices.Clone(d.faults)
		d.dice.Shuffle(len(d.undealt), func(i, j int) { d.undealt[i], d.undealt[j] = d.undealt[j], d.undealt[i] })
	}
	next := d.undealt[0]
	d.undealt = d.undealt[1:]
	return next
}

// storm inflicts bursts of one to four overlapping faults, until the jobs have finished or the time
// is up. It returns when every fault is over.
func (r *round) storm(ctx context.Context, limit time.Duration) {
	var strikes sync.WaitGroup
	defer strikes.Wait()
	stormCtx, stop := context.WithTimeout(ctx, limit)
	defer stop()
	dice := r.fork()
	r.deck.repeat(r.report.missed())
	for !r.finished() && stormCtx.Err() == nil {
		var open atomic.Int32
		launch := func(f fault, thenWait time.Duration) {
			s := &strike{round: r, ctx: ctx, stormCtx: stormCtx, dice: rand.New(rand.NewPCG(dice.Uint64(), 0))}
			open.Add(1)
			strikes.Go(func() {
				defer open.Add(-1)
				s.land(f)
			})
			_ = wait.Sleep(stormCtx, between(dice, 0, thenWait))
		}
		// Followers time a leader's silence only after its first second, which a leader in a storm seldom outlasts.
		wanted := dice.IntN(8) == 0 || r.report.count(takeovers) == 0 && dice.IntN(3) == 0
		if wanted && wait.Sleep(stormCtx, 1500*time.Millisecond) == nil {
			launch(pick(dice, silences), 800*time.Millisecond)
		}
		for range 1 + dice.IntN(4) {
			launch(r.deck.deal(), 200*time.Millisecond)
		}
		// The limits keep up the pace on a busy machine. A long fault overlaps the next bursts.
		within(stormCtx, time.Second, func() bool { return open.Load() == 0 })
		// Most bursts meet jobs that have recovered, and the others meet a recovery.
		if dice.IntN(4) > 0 {
			r.awaitProgress(stormCtx, 3*time.Second)
		}
	}
}

func (s *strike) land(f fault) {
	// Half of the faults are about as long as the silence after which a leader is given up.
	longest := pick(s.dice, []time.Duration{450 * time.Millisecond, 1800 * time.Millisecond})
	s.lasts = between(s.dice, 50*time.Millisecond, longest)
	if s.dice.IntN(15) == 0 {
		// Longer than a leader and a worker wait for each other.
		s.lasts += 5 * time.Second
	}
	if s.victims = f.victims(s); len(s.victims) == 0 {
		return
	}
	var names []string
	for _, p := range s.victims {
		names = append(names, p.Name)
	}
	s.report.note("begin %s: %v", f.name, names)
	hit := f.inflict(s)
	s.report.note("end   %s: hit=%t", f.name, hit)
	if hit {
		s.report.add(f.name, 1)
	}
}

// awaitProgress waits until clients have seen a new checkpoint of two jobs, or of each that still runs.
func (r *round) awaitProgress(ctx context.Context, limit time.Duration) {
	var before []uint64
	for _, j := range r.jobs {
		before = append(before, j.checkpoint.Load())
	}
	within(ctx, limit, func() bool {
		running, moved := 0, 0
		for i, j := range r.jobs {
			if j.checkpoint.Load() > before[i] {
				moved++
			}
			if !j.finished.Load() {
				running++
			}
		}
		return moved >= min(running, 2)
	})
}
