package leader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/gc"
	"github.com/coordd/coordd/internal/wait"
)

const (
	deletionReportEvery = time.Second
	// rebuildPause keeps a job whose machine fails at once from spinning.
	rebuildPause = time.Second
)

// term is everything that this node runs while it leads.
type term struct {
	Config
	ctx       context.Context
	raft      *cluster.Term
	store     *lazyStore
	collector *gc.Collector
	proposals proposalQueue
	contest   *contestRunner
	// creating is held, by job name, while a job is made from a savepoint.
	creating turns

	// Runners are added and removed in the callbacks of proposals, so in the order of the log.
	mu      sync.Mutex
	runners map[string]*runner
	ended   bool
	// tasks has its own lock, as runners start goroutines while they hold theirs.
	tasks group
}

// group owns goroutines. After wait has begun, it starts no more.
type group struct {
	mu     sync.Mutex
	closed bool
	wg     sync.WaitGroup
}

func (g *group) spawn(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.wg.Go(f)
	}
}

func (g *group) wait() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.wg.Wait()
}

func beginTerm(ctx context.Context, config Config, raft *cluster.Term, store *lazyStore) *term {
	t := &term{Config: config, ctx: ctx, raft: raft, store: store, runners: map[string]*runner{}}
	t.proposals.log = raft.Propose
	t.collector = gc.New(gc.Config{
		Store: store, ClusterID: raft.ClusterID(), View: config.State, Log: config.Log.Named("gc"),
	})
	for _, r := range config.State.Jobs() {
		t.adopt(r)
	}
	t.contest = newContestRunner(t)
	t.tasks.spawn(t.contest.run)
	t.tasks.spawn(func() { t.collector.Run(ctx) })
	if config.Observer.Deleted != nil {
		t.tasks.spawn(t.reportDeletions)
	}
	return t
}

func (t *term) end() {
	t.mu.Lock()
	t.ended = true
	t.mu.Unlock()
	for _, r := range t.all() {
		r.stop(errNotLeading)
	}
	t.tasks.wait()
}

// adopt returns the job's runner, starting one if there is none. It returns nil once the term has ended.
func (t *term) adopt(record *api.JobRecord) *runner { return t.replace(nil, record) }

// replace starts a runner in place of old. It does so in one step, because a worker that found no runner in between
// would conclude that its job was deleted, and exit.
func (t *term) replace(old *runner, record *api.JobRecord) *runner {
	t.mu.Lock()
	r := t.runners[record.Spec.Name]
	fresh := r == old && !t.ended
	if fresh {
		r = newRunner(t, record)
		t.runners[r.name] = r
	}
	t.mu.Unlock()
	if fresh {
		r.tick()
	}
	return r
}

func (t *term) remove(r *runner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.runners[r.name] == r {
		delete(t.runners, r.name)
	}
}

// rebuild replaces a stopped runner, as a leader change would. The old runner may have a proposal in flight, so the
// new one starts from the record that an empty command finds behind it in the log.
func (t *term) rebuild(old *runner) {
	t.tasks.spawn(func() {
		if wait.Sleep(t.ctx, rebuildPause) != nil {
			return
		}
		t.propose(&api.Command{JobId: old.id}, func(result fsm.Result) {
			if result.Record == nil {
				t.remove(old)
			} else {
				t.replace(old, result.Record)
			}
		})
	})
}

// all returns the runners by name.
func (t *term) all() []*runner {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.runners), func(a, b *runner) int { return cmp.Compare(a.name, b.name) })
}

func (t *term) lookup(name string) *runner {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.runners[name]
}

func (t *term) find(name string) (*runner, error) {
	if err := graph.CheckName("job", name); err != nil {
		return nil, refusal.New(refusal.Invalid, "%w", err)
	}
	if r := t.lookup(name); r != nil {
		return r, nil
	}
	return nil, refusal.New(refusal.NotFound,
		"there is no job %q; `coordd job list` shows the jobs, and a job's first worker creates it", name)
}

func (t *term) reportDeletions() {
	ticker := time.NewTicker(deletionReportEvery)
	defer ticker.Stop()
	var last gc.Stats
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-ticker.C:
			now := t.collector.Stats()
			t.Observer.Deleted(int(now.Discarded+now.Swept-last.Discarded-last.Swept), int(now.Errors-last.Errors))
			last = now
		}
	}
}
