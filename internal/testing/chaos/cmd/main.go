// Command cmd makes one chaos run. It is what `make chaos` runs.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coordd/coordd/internal/testing/chaos"
)

func main() {
	cfg := chaos.Config{Out: os.Stdout}
	flag.Var(&cfg.With, "with", "`names` from: tls s3 five clocks upgrade python connectors all")
	flag.Uint64Var(&cfg.Seed, "seed", uint64(rand.Uint32()), "picks the input and the faults")
	flag.DurationVar(&cfg.Duration, "duration", 2*time.Minute,
		"no round begins after this long, unless the run has done too little")
	flag.Parse()
	if flag.NArg() > 0 || cfg.Duration <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(cfg); err != nil {
		fmt.Printf("FAIL %v\n  again: make chaos SEED=%d DURATION=%s WITH='%s'\n",
			err, cfg.Seed, cfg.Duration, &cfg.With)
		os.Exit(1)
	}
}

func run(cfg chaos.Config) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if cfg.Dir, err = os.MkdirTemp("", "coordd-chaos-"); err != nil {
		return err
	}
	fmt.Printf("chaos for %s with seed %d, in %s\n", cfg.Duration, cfg.Seed, cfg.Dir)
	began := time.Now()
	if err := chaos.Run(ctx, cfg); err != nil {
		return fmt.Errorf("%w\n  the faults' journal, the logs, the history and the data are in %s", err, cfg.Dir)
	}
	fmt.Printf("PASS seed %d, in %s\n", cfg.Seed, time.Since(began).Round(time.Second))
	return os.RemoveAll(cfg.Dir)
}
