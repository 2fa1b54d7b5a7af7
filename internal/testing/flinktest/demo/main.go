// Command demo shows a failover of real Flink on coordd, and checks the job's output. Run it by `make demo-flink`.
package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/flinktest"
)

var coordd = flag.String("coordd", "bin/coordd", "the binary to run")

func main() {
	flag.Parse()
	flinktest.Main(run)
}

func run(ctx context.Context, jars flinktest.Jars, dir string) error {
	nodes, err := harness.Start(ctx, harness.Config{Binary: *coordd, Dir: dir})
	if err != nil {
		return err
	}
	defer nodes.Close()
	settings := flinktest.OnCoordd(nodes.Addrs())
	fmt.Printf(
		"\nThree coordd nodes run. Starting Flink %s, with two JobManagers, a TaskManager, and\n",
		flinktest.Flink2,
	)
	for _, key := range []string{"high-availability.type", "high-availability.coordd.addr"} {
		fmt.Printf("    %s: %s\n", key, settings[key])
	}
	flink, err := flinktest.New(nodes, "flink", jars, flinktest.QuickStart, settings)
	if err != nil {
		return err
	}
	if _, err := flink.Start(2); err != nil {
		return err
	}
	if _, err := flink.Await(ctx, flinktest.Started, time.Time{}, 2); err != nil {
		return err
	}
	feed, err := flinktest.StartFeed(ctx, dir)
	if err != nil {
		return err
	}
	defer feed.Stop()
	fmt.Println("\nSubmitting a job that numbers the lines of a growing directory by key, and writes them to files.")
	if _, err := flink.Submit(ctx, flinktest.FilesJob, nil, feed.In, feed.Out); err != nil {
		return err
	}
	if err := failOver(ctx, nodes, flink); err != nil {
		return err
	}
	lines, err := feed.Check(ctx)
	if err != nil {
		return err
	}
	if _, err := flink.CheckRestores(); err != nil {
		return err
	}
	fmt.Printf("\nAll %d lines came out exactly once, and no completed checkpoint was lost.\n", lines)
	return nil
}

func failOver(ctx context.Context, nodes *harness.Cluster, flink *flinktest.Cluster) error {
	last, err := flink.Await(ctx, flinktest.Completed, time.Time{}, 10)
	if err != nil {
		return err
	}
	if err := show(ctx, nodes, "flink", "show", "default"); err != nil {
		return err
	}
	fmt.Printf("\n$ kill -9 %d    # the leading JobManager\n", last.By.PID())
	killed := time.Now()
	last.By.Kill()
	restored, err := flink.Await(ctx, flinktest.Restored, killed, 1)
	if err != nil {
		return err
	}
	next, err := flink.Await(ctx, flinktest.Completed, restored.At, 1)
	if err != nil {
		return err
	}
	fmt.Printf("The standby restored checkpoint %d, and completed checkpoint %d, %.1f s after the kill.\n",
		restored.ID, next.ID, next.At.Sub(killed).Seconds())
	return show(ctx, nodes, "flink", "list")
}

func show(ctx context.Context, nodes *harness.Cluster, args ...string) error {
	result, err := nodes.Run(ctx, args...)
	fmt.Printf("\n$ coordd %s\n%s", strings.Join(args, " "), result.Stdout)
	if err == nil && result.Code != 0 {
		return fmt.Errorf("coordd failed: %s", result.Stderr)
	}
	return err
}
