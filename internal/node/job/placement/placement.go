// Package placement owns the plan of which worker each task should run on: the task's home.
//
// Invariant: unless the plan is Stale, every task has a home on an eligible worker if there is one, and no worker
// has two tasks more than another, of any one chain or in all. The plan outlives epochs, so that after a global
// restore tasks start where they were.
package placement

import (
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/node/job/roster"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

// Grace is how long a new leader waits for workers to claim the tasks that they held. Without it, the first worker
// to find the leader would get every task, and most would have to move again.
const Grace = time.Second

const (
	// Placing and moving tasks takes time in proportion to their number. So a wide job waits until no worker has come
	// or gone for quietPerTask times that number, or else its first worker would get every task, and each further one
	// would cost a new plan. It waits at most maxQuietPeriods times as long.
	quietPerTask    = 5 * time.Microsecond
	maxQuietPeriods = 10
	// A job with no more than narrowTasks does not wait.
	narrowTasks = 1024
)

// Plan is where tasks should run. The zero value has no homes and no grace period.
type Plan struct {
	homes map[tasks.Key]*roster.Worker
	load  map[*roster.Worker]int
	stale bool
	// graceUntil is zero once the grace period is over.
	graceUntil time.Time
	// firstChange and lastChange are when the workers changed since the last Update, or zero.
	firstChange, lastChange time.Time
}

// StartGrace begins the grace period.
func (p *Plan) StartGrace(now time.Time) {
	p.graceUntil, p.homes = now.Add(Grace), map[tasks.Key]*roster.Worker{}
}

// GraceUntil is when the grace period ends at the latest, or zero if it is over.
func (p *Plan) GraceUntil() time.Time { return p.graceUntil }

// Claim makes a worker the home of the tasks that it held, if the grace period is not over.
func (p *Plan) Claim(w *roster.Worker, spec *api.JobSpec) {
	if p.graceUntil.IsZero() || !w.Eligible(spec.Revision) {
		return
	}
	g := graph.Of(spec)
	for _, held := range w.Hello().Held {
		if chain := g.ChainOf(held.Head); chain != nil && int(held.Index) < chain.Parallelism() {
			p.homes[tasks.Key{Head: held.Head, Index: int(held.Index)}] = w
		}
	}
}

// AllClaimed reports whether every task has a home on a worker that may run it.
func (p *Plan) AllClaimed(table *tasks.Table) bool {
	unclaimed := func(t *tasks.Task) bool { return !p.homes[t.Key].Eligible(table.Spec().Revision) }
	return len(p.homes) >= len(table.All()) && !slices.ContainsFunc(table.All(), unclaimed)
}

// EndGrace ends the grace period, which has been wait enough for the workers that came during it.
func (p *Plan) EndGrace() {
	if !p.graceUntil.IsZero() {
		p.graceUntil, p.firstChange, p.lastChange = time.Time{}, time.Time{}, time.Time{}
	}
}

// Invalidate records that the tasks have changed.
func (p *Plan) Invalidate() { p.stale = true }

// WorkersChanged records that a worker has come, gone or begun to leave.
func (p *Plan) WorkersChanged(now time.Time) {
	if p.stale, p.lastChange = true, now; p.firstChange.IsZero() {
		p.firstChange = now
	}
}

// UpdateAt is the earliest time at which a stale plan is worth an Update. It may be long past.
func (p *Plan) UpdateAt(table *tasks.Table) time.Time {
	if len(table.All()) <= narrowTasks {
		return time.Time{}
	}
	quiet := time.Duration(len(table.All())) * quietPerTask
	return slices.MinFunc([]time.Time{p.lastChange.Add(quiet), p.firstChange.Add(maxQuietPeriods * quiet)},
		time.Time.Compare)
}

// Stale reports whether Update must be called before the homes are used.
func (p *Plan) Stale() bool { return p.stale }

// Update spreads the tasks over the workers. A task keeps its home where an even spread allows that.
func (p *Plan) Update(table *tasks.Table, workers []*roster.Worker) {
	p.homes, p.load, p.stale = spreadTasks(table, workers, p.homes), map[*roster.Worker]int{}, false
	p.firstChange, p.lastChange = time.Time{}, time.Time{}
	for _, w := range p.homes {
		p.load[w]++
	}
}

// Home returns the worker that a task should run on, or nil.
func (p *Plan) Home(task tasks.Key) *roster.Worker { return p.homes[task] }

// Load is the number of tasks that the last Update gave to a worker.
func (p *Plan) Load(w *roster.Worker) int { return p.load[w] }

// Misplaced returns the attempts that do not run at their task's home.
func (p *Plan) Misplaced(table *tasks.Table) []*tasks.Attempt {
	return slices.DeleteFunc(table.Live(), func(a *tasks.Attempt) bool { return a.Worker == p.homes[a.Task.Key] })
}
