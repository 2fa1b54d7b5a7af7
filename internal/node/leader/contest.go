package leader

import (
	"context"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/node/contest"
	"github.com/coordd/coordd/internal/wait"
)

// contestTick is the step in which contenders' silence is counted.
const contestTick = 25 * time.Millisecond

// contestRunner steps the term's contest, and proposes its grants.
type contestRunner struct {
	term *term
	// changed fires when a contender comes or goes, and after a change of a holder or of its addresses.
	changed wait.Signal

	mu      sync.Mutex
	contest *contest.Contest
}

func newContestRunner(t *term) *contestRunner {
	return &contestRunner{term: t, contest: contest.New(t.State.Elections())}
}

// run ticks while there is a contender. A ticker drops the ticks that nobody takes, so a stall of this node counts
// as one tick and deposes nobody.
func (r *contestRunner) run() {
	ctx := r.term.ctx
	idle := func() (idle bool) {
		r.use(func(c *contest.Contest) { idle = c.Idle() })
		return idle
	}
	for r.changed.Await(ctx, func() bool { return !idle() }) == nil && ctx.Err() == nil {
		for ticks := time.Tick(contestTick); ctx.Err() == nil && !idle(); {
			select {
			case <-ctx.Done():
			case <-ticks:
				r.step(func(c *contest.Contest) { c.Tick(contestTick) })
			}
		}
	}
}

// use runs f alone on the contest.
func (r *contestRunner) use(f func(*contest.Contest)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.contest)
}

// update is step for an event that streams may be waiting for.
func (r *contestRunner) update(event func(*contest.Contest)) {
	r.step(event)
	r.changed.Fire()
}

// step gives the contest an event, and proposes the grants that follow from it.
func (r *contestRunner) step(event func(*contest.Contest)) {
	r.use(func(c *contest.Contest) {
		event(c)
		for _, grant := range c.Decide(time.Now()) {
			cmd := &api.ElectionCommand{Change: &api.ElectionCommand_Grant_{Grant: grant}}
			r.term.propose(electionCommand(cmd), func(result fsm.Result) {
				if result.Err == nil {
					r.term.Log.Info("a Flink cluster's leader has changed",
						"flink_cluster", grant.Election, "leader", grant.Holder.GetName())
				}
				r.update(func(c *contest.Contest) { c.Applied(grant.Election, result.Err) })
			})
		}
	})
}

// apply proposes a client's command, and waits until it is applied.
func (r *contestRunner) apply(ctx context.Context, cmd *api.ElectionCommand) (*api.ElectionOutcome, error) {
	applied := make(chan fsm.Result, 1)
	r.term.propose(electionCommand(cmd), func(result fsm.Result) {
		for _, change := range cmd.GetWrite().GetChanges() {
			if change.GetPublish() != nil {
				r.changed.Fire()
			}
		}
		applied <- result
	})
	select {
	case result := <-applied:
		return result.Outcome, result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func electionCommand(cmd *api.ElectionCommand) *api.Command {
	return &api.Command{Change: &api.Command_Election{Election: cmd}}
}
