// Command bench measures coordd with real processes on loopback, beside a bare hashicorp/raft commit
// and a three-node etcd on the same disk, and coordd pipe beside GNU parallel and Miller, and prints the
// ratios. It is its own worker and its own bare node too.
// Run it on an idle Linux machine, through `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// bench is one run.
type bench struct {
	ctx          context.Context
	coordd, self string
	etcd         string
	dir          string
	rounds       int
	megabytes    int
	subtasks     int
	stateKeys    int
	clusters     int
	// Results that later rows are compared with. One that was not measured is zero.
	bareCommit, etcdKill, etcdFrozen, coorddKill time.Duration
	etcdPuts                                     float64
}

var measures = []struct {
	name string
	run  func(*bench) error
	// long ones run only when they are named.
	long bool
}{
	{name: "bare", run: (*bench).measureBare},
	{name: "etcd", run: (*bench).measureEtcd},
	{name: "start", run: (*bench).measureStart},
	{name: "failover", run: (*bench).measureFailover},
	{name: "frozen", run: (*bench).measureFrozen},
	{name: "cut-off", run: (*bench).measureCutOff},
	{name: "reads", run: (*bench).measureReads},
	{name: "jobs", run: (*bench).measureManyJobs},
	{name: "latency", run: (*bench).measureLatency},
	{name: "rate", run: (*bench).measureRate},
	{name: "width", run: (*bench).measureWidth},
	{name: "widest", run: (*bench).measureWidest},
	{name: "log", run: (*bench).measureLogBytes},
	{name: "timers", run: (*bench).measureTimers},
	{name: "dedup", run: (*bench).measureDedup},
	{name: "state-failover", run: (*bench).measureStateFailover},
	{name: "discovery", run: (*bench).measureDiscovery},
	{name: "pipe-lines", run: (*bench).measurePipeLines},
	{name: "pipe-csv", run: (*bench).measurePipeCSV},
	{name: "pipe-start", run: (*bench).measurePipeStart},
	{name: "pipe-memory", run: (*bench).measurePipeMemory},
	{name: "widest-unchained", run: (*bench).measureWidestUnchained, long: true},
	{name: "soak", run: (*bench).soak, long: true},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	switch {
	case len(args) > 0 && args[0] == "worker":
		return runWorker(ctx, args[1:])
	case len(args) > 0 && args[0] == "state-worker":
		return runStateWorker(ctx, args[1:])
	case len(args) > 0 && args[0] == "bare-node":
		return runBareNode(ctx, args[1:])
	}
	b := &bench{ctx: ctx}
	flags := flag.NewFlagSet("bench [flags] [MEASURE...]", flag.ExitOnError)
	flags.StringVar(&b.coordd, "coordd", "bin/coordd", "the binary to measure")
	flags.StringVar(&b.etcd, "etcd", "etcd", "etcd's binary")
	flags.IntVar(&b.rounds, "rounds", 20, "failures of each kind")
	flags.IntVar(&b.megabytes, "megabytes", 500, "the size of pipe's inputs")
	flags.IntVar(&b.subtasks, "subtasks", 100_000, "the size of the widest job; the job with files has a hundredth")
	flags.IntVar(&b.stateKeys, "keys", 10_000_000, "the timers, and the keys of the large map; dedup holds a twentieth")
	_ = flags.Parse(args) // It exits on an error.
	return b.run(flags.Args())
}

func (b *bench) run(only []string) (err error) {
	var names []string
	for _, m := range measures {
		names = append(names, m.name)
	}
	if min(b.rounds, b.megabytes) < 1 ||
		slices.ContainsFunc(only, func(name string) bool { return !slices.Contains(names, name) }) {
		return fmt.Errorf("give at least one round and megabyte, and measures out of: %s", strings.Join(names, ", "))
	}
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "coordd-bench-"); err != nil {
		return err
	}
	for _, m := range measures {
		if !slices.Contains(only, m.name) && (len(only) > 0 || m.long) {
			continue
		}
		if err := m.run(b); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", m.name, err), fmt.Errorf("the logs are under %s", b.dir))
		}
	}
	return os.RemoveAll(b.dir)
}
