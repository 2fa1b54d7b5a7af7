package flinktest

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Main is the main function of the demo and the benchmark. It builds the jars, and gives run a directory, which it
// keeps if run fails.
func Main(run func(ctx context.Context, jars Jars, dir string) error) {
	if err := runInDirectory(run); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInDirectory(run func(context.Context, Jars, string) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	fmt.Println("Building the jar. The first time, this also fetches Flink.")
	jars, err := Build(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "coordd-flink-")
	if err != nil {
		return err
	}
	if err := run(ctx, jars, dir); err != nil {
		return fmt.Errorf("%w\nThe logs are under %s", err, dir)
	}
	return os.RemoveAll(dir)
}
