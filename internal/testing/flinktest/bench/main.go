// Command bench measures Flink on coordd beside Flink on ZooKeeper. Each setup has three servers, three JobManagers
// and a TaskManager, and runs alone. Run it on an idle Linux machine, by `make bench-flink`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/internal/testing/flinktest"
)

var (
	coordd      = flag.String("coordd", "bin/coordd", "the binary to measure")
	kills       = flag.Int("kills", 5, "how often the leading JobManager is killed; on ZooKeeper's defaults, once")
	serverKills = flag.Int("server-kills", 20, "how often coordd's leader is killed")
	window      = flag.Duration("window", 10*time.Second, "how long checkpoints are timed, after as long to warm up")
)

// tuned has a session of 500 ms, and also cuts Flink's own waits. coordd runs with the defaults of both.
var tuned = flinktest.Settings{
	"high-availability.zookeeper.client.session-timeout":    "500 ms",
	"high-availability.zookeeper.client.connection-timeout": "500 ms",
	"high-availability.zookeeper.client.retry-wait":         "100 ms",
	"high-availability.zookeeper.client.max-retry-wait":     "500 ms",
	"high-availability.zookeeper.client.max-retry-attempts": "25",
	"heartbeat.interval": "500 ms",
	"heartbeat.timeout":  "3 s",
}

func main() {
	flag.Parse()
	maps.Copy(tuned, flinktest.Impatient)
	flinktest.Main(run)
}

func run(ctx context.Context, jars flinktest.Jars, dir string) error {
	if *kills < 1 || *window < time.Second {
		return errors.New("-kills must be at least 1, and -window at least 1s")
	}
	if _, err := jars.ZooKeeperJars(ctx); err != nil { // The download must not count as ZooKeeper's start.
		return err
	}
	ours := &setup{name: "coordd"}
	stock := &setup{name: "ZooKeeper", tick: 2 * time.Second}
	quick := &setup{name: "tuned ZooKeeper", tick: 100 * time.Millisecond, settings: tuned}
	for i, plan := range []struct {
		*setup
		steps []step
	}{
		{ours, []step{timeCheckpoints(4), weigh, killServers, pause, killLeaders(*kills)}},
		{stock, []step{timeCheckpoints(4), weigh, timeCheckpoints(64), pause, killLeaders(1)}},
		{quick, []step{killLeaders(*kills), pause}},
	} {
		fmt.Println("Measuring on", plan.name)
		if err := plan.measure(ctx, jars, filepath.Join(dir, fmt.Sprint(i)), plan.steps); err != nil {
			return fmt.Errorf("on %s: %w", plan.name, err)
		}
	}
	report(ours, stock, quick)
	return nil
}

func report(ours, stock, quick *setup) {
	row := func(measure string, a, b, c any, verdicts ...string) {
		fmt.Printf("%-54s %-12v %-12v %-16v %s\n", measure, a, b, c, strings.Join(verdicts, "; "))
	}
	fmt.Println()
	row("", ours.name, stock.name, quick.name)
	a, b, c := median(ours.failovers), median(stock.failovers), median(quick.failovers)
	row("kill -9 of the leading JobManager to a checkpoint, p50", a, b, c,
		atMost(a, c, quick.name, 1), atMost(a, b, stock.name, 0.1))
	row("  worst", slices.Max(ours.failovers), "", slices.Max(quick.failovers))
	row(
		"Failovers when a JobManager is paused for 5 s",
		ours.pauseFailovers,
		stock.pauseFailovers,
		quick.pauseFailovers,
		met(ours.pauseFailovers == 0),
	)
	row(fmt.Sprintf("Restarts of the job over %d kills of coordd's leader", *serverKills), ours.restarts, "", "",
		met(ours.restarts == 0))
	row("  failed checkpoints", ours.failedCheckpoints, "", "", met(ours.failedCheckpoints == 0))
	a, b = median(ours.checkpoints[4]), median(stock.checkpoints[4])
	row("Checkpoint at parallelism 4, p50", a, b, "", atMost(a, b, stock.name, 1))
	row("  checkpoints timed", len(ours.checkpoints[4]), len(stock.checkpoints[4]), "")
	row("Resident MiB of the three servers", ours.serverMiB, stock.serverMiB, "",
		atMost(ours.serverMiB, stock.serverMiB, stock.name, 1.0/3))

	fmt.Println("\nFlink's own figures, for comparison with `make bench`:")
	row("Checkpoint at parallelism 64, p50", "", median(stock.checkpoints[64]), "")
	row("Resident MiB of the servers and the JobManagers", ours.serverMiB+ours.managerMiB,
		stock.serverMiB+stock.managerMiB, "")
	row("Cold start to the first checkpoint", ours.coldStart, stock.coldStart, quick.coldStart)
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func atMost[T time.Duration | int](value, peer T, name string, target float64) string {
	ratio := float64(value) / float64(peer)
	return fmt.Sprintf("%.3f x %s (at most %.2g: %s)", ratio, name, target, met(ratio <= target))
}

func met(ok bool) string {
	if ok {
		return "met"
	}
	return "MISSED"
}
