// Package chaos runs real nodes and workers under faults, and checks every promise afterwards.
//
// A run is a series of rounds on one cluster. In each, a pipe, a word count and two more jobs (see jobs.go) work
// through new input while clients call the API and faults strike (see faults.go). Then the faults stop, and the jobs
// must come to their end, pass the checks and be deleted. The seed picks the input and the faults; the machine decides
// the timing, so a failure may need several runs to show again.
//
// It needs Linux, where any address of 127/8 can be dialled from, and no privilege.
package chaos

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/coordd/coordd/internal/wait"
)

// hangTimeout bounds each wait for something that must happen once the faults have stopped. It is long
// enough that only a cluster that is stuck exceeds it, and not one on a busy machine.
const hangTimeout = 3 * time.Minute

// Config describes a run.
type Config struct {
	With Options
	// Dir is an empty directory. After a failure it holds the logs, the history and all data.
	Dir      string
	Seed     uint64
	Duration time.Duration
	// Out gets a line for each round, and a summary.
	Out io.Writer
}

// run is what outlasts a round.
type run struct {
	Config
	// fail ends the run with the first broken promise.
	fail     context.CancelCauseFunc
	programs programs
	servers  servers
	fleet    *fleet
	deck     *deck
	hashes   *hashes
	report   *report
	dice     *rand.Rand // only for the goroutine of Run
}

// Run returns nil if every check passed and the run was hard enough to mean something.
func Run(ctx context.Context, cfg Config) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	journal, err := os.Create(filepath.Join(cfg.Dir, "journal.log"))
	if err != nil {
		return err
	}
	defer journal.Close()
	r := &run{Config: cfg, fail: fail, dice: rand.New(rand.NewPCG(cfg.Seed, 0))}
	if r.programs, err = build(ctx, cfg); err != nil {
		return err
	}
	defer r.servers.close()
	if cfg.With.has(withConnectors) {
		if err := r.servers.start(ctx, r.programs.source, cfg.Dir); err != nil {
			return err
		}
	}
	if r.fleet, err = startFleet(ctx, cfg, r.programs, fail); err != nil {
		return err
	}
	defer r.fleet.close()
	r.report, r.deck = newReport(journal, cfg.With), &deck{dice: r.fork(), faults: faultsOf(cfg.With)}
	r.hashes = &hashes{lines: tail{path: r.fleet.control("hashes")}}
	defer r.report.summarize(cfg.Out)

	for n := 1; ; n++ {
		// A busy machine gets as long again to do enough.
		elapsed, thin := time.Since(r.report.began), r.report.enough(cfg.Duration)
		if n > 1 && elapsed >= cfg.Duration && (thin == nil || elapsed >= 2*cfg.Duration) {
			return thin
		}
		if err := r.play(ctx, n, min(max(cfg.Duration-elapsed, shortestStorm), longestStorm)); err != nil {
			fail(err)
			return fmt.Errorf("round %d: %w", n, context.Cause(ctx))
		}
		r.report.progress(cfg.Out, n)
	}
}

// fork returns dice for another goroutine.
func (r *run) fork() *rand.Rand { return rand.New(rand.NewPCG(r.dice.Uint64(), 0)) }

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)))
}

// within polls done until it is true, and reports whether that was within the limit.
func within(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); {
		if time.Now().After(deadline) || wait.Sleep(ctx, 50*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

// eventually repeats try until it succeeds, and returns its last error after hangTimeout.
func eventually(ctx context.Context, what string, try func(context.Context) error) (err error) {
	succeeded := within(ctx, hangTimeout, func() bool {
		ctx, cancel := context.WithTimeout(ctx, hangTimeout/6)
		defer cancel()
		err = try(ctx)
		return err == nil
	})
	if !succeeded {
		return fmt.Errorf("gave up waiting for %s: %w", what, err)
	}
	return nil
}
