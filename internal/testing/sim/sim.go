// Package sim runs one job through a storm of faults, on one thread and from one seed, and checks
// every promise at every step. The state machine, the job machine, the coordinators' host, the source
// coordinator and the stock enumerator are the real ones, and so are a worker's barrier alignment,
// acknowledgements and bookkeeping of splits. Raft, the network, the storage, the clients and the rest
// of a worker are models.
//
// In a quarter of the runs a Flink cluster shares the log: see flink.go.
//
// The seed picks the graph, the settings and the fault rates. When the faults stop the job must
// finish. The same seed gives the same run, but for the random names of coordinators' files.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	millisecond = time.Millisecond
	// finishTimeout is how long the job may take to finish once the faults have stopped.
	finishTimeout = 10 * time.Minute
	maxSteps      = 2_000_000
)

// world is one run.
type world struct {
	clock
	*plan
	history
	stats      *Stats
	trace      io.Writer
	faultsOver bool
	done       bool
	// ambush is the chance that maybeAmbush injects a fault.
	ambush float64

	log      log
	store    *store
	leader   *leader // nil during an election
	workers  []*worker
	channels map[channelID]*channel
	client   client
	flink    flink

	serial    uint64 // for anything that needs a unique number
	reportIDs int
}

// violation describes a check that has failed. It is thrown as a panic, which Run turns into its error.
type violation string

// Run simulates one seed, and adds to stats. If trace is not nil it gets a log of the run.
func Run(seed uint64, stats *Stats, trace io.Writer) (err error) {
	w := &world{
		clock: clock{Rand: rand.New(rand.NewPCG(seed, 0))},
		stats: stats, trace: trace, history: newHistory(), log: newLog(),
		store: &store{files: map[string][]byte{}}, channels: map[channelID]*channel{},
	}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("seed %d, at %v: %s", seed, w.now, p)
		default:
			err = fmt.Errorf("seed %d, at %v: panic: %v\n%s", seed, w.now, p, debug.Stack())
		}
	}()
	stats.Runs++
	w.plan = newPlan(&w.clock)
	w.tracef("spec %v\nsplits %+v\nrates %+v", w.spec, w.splits, w.rates)
	w.client = client{world: w, revision: 1}
	w.elect()
	for range w.plan.workers {
		w.after(w.upTo(300*millisecond), w.client.addWorker)
	}
	w.startFlink()
	w.startStorm()

	for steps := 0; !w.done; steps++ {
		if !w.step() || steps > maxSteps || w.now > w.storm+finishTimeout {
			w.violate("the job does not finish although the faults have stopped: %v", w.status())
		}
		stats.Steps++
	}
	w.checkEnd()
	return nil
}

func (w *world) violate(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func (w *world) tracef(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%10.4f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) reach(p path) { w.stats.paths[p]++ }

func (w *world) inflict(f fault) {
	w.stats.faults[f]++
	if w.trace != nil {
		w.tracef("FAULT %s", f)
	}
}

// strikes decides whether a fault happens now.
func (w *world) strikes(rate float64, f fault) bool {
	if w.faultsOver || !w.chance(rate) {
		return false
	}
	w.inflict(f)
	return true
}

// delay is how long a step takes: at most usual, unless it stalls.
func (w *world) delay(usual time.Duration) time.Duration {
	if w.strikes(w.rates.slow, faultStall) {
		return w.upTo(pick(&w.clock, 300*millisecond, 3*time.Second))
	}
	return w.upTo(usual)
}

// callDelay is how long a commit or a discovery takes. In a job with a short timeout one may hang, and then answers
// long after the leader has given it up, or never.
func (w *world) callDelay(
	usual time.Duration,
	timeout *durationpb.Duration,
	hang fault,
) (_ time.Duration, answers bool) {
	if timeout == nil || !w.strikes(w.rates.hang, hang) {
		return w.delay(usual), true
	}
	return timeout.AsDuration() + w.upTo(2*timeout.AsDuration()), w.chance(0.5)
}

// sourcePace is the time between two records of a source. It is short once the faults have stopped, to end the run.
func (w *world) sourcePace() time.Duration {
	if w.faultsOver {
		return 20 * millisecond
	}
	return w.pace
}
