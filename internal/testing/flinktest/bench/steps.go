package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/flinktest"
	"github.com/coordd/coordd/internal/wait"
)

// The heap is what Flink's default process size leaves a JobManager.
var jvm = []string{"-Xms1g", "-Xmx1g", "-XX:MaxMetaspaceSize=256m"}

// setup is one Flink cluster, and what was measured on it.
type setup struct {
	name     string
	tick     time.Duration // ZooKeeper's, or zero for coordd
	settings flinktest.Settings

	owner   *harness.Cluster
	servers []*harness.Process
	flink   *flinktest.Cluster
	job     string

	coldStart                                   time.Duration
	failovers                                   []time.Duration
	checkpoints                                 map[int][]time.Duration // by parallelism
	serverMiB, managerMiB                       int
	pauseFailovers, restarts, failedCheckpoints int
}

// step finds and leaves the usual job running: parallelism 4, with a checkpoint every 100 ms.
type step func(context.Context, *setup) error

func (s *setup) measure(ctx context.Context, jars flinktest.Jars, dir string, steps []step) error {
	began := time.Now()
	s.owner, s.checkpoints = &harness.Cluster{Config: harness.Config{Dir: dir}}, map[int][]time.Duration{}
	defer func() { s.owner.Close() }()
	servers, err := s.startServers(ctx, jars, dir)
	if err != nil {
		return err
	}
	wide := flinktest.Settings{"taskmanager.numberOfTaskSlots": "64",
		"taskmanager.memory.network.min": "512m", "taskmanager.memory.network.max": "512m"}
	if s.flink, err = flinktest.New(s.owner, "flink", jars, jvm, servers, wide, s.settings); err != nil {
		return err
	}
	if _, err := s.flink.Start(3); err != nil {
		return err
	}
	first, err := s.runJob(ctx, 4, "100 ms")
	if err != nil {
		return err
	}
	s.coldStart = first.At.Sub(began).Round(time.Millisecond)
	if _, err := s.flink.Await(ctx, flinktest.Started, began, 3); err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (s *setup) startServers(ctx context.Context, jars flinktest.Jars, dir string) (flinktest.Settings, error) {
	if s.tick > 0 {
		zooKeeper, err := jars.StartZooKeeper(ctx, s.owner, s.tick)
		if err != nil {
			return nil, err
		}
		s.servers = zooKeeper.Servers
		return zooKeeper.Settings, nil
	}
	nodes, err := harness.Start(ctx, harness.Config{Binary: *coordd, Dir: dir})
	if err != nil {
		return nil, err
	}
	s.owner = nodes
	for _, node := range nodes.Nodes {
		s.servers = append(s.servers, node.Process)
	}
	return flinktest.OnCoordd(nodes.Addrs()), nil
}

// runJob replaces the running job, and returns its first checkpoint.
func (s *setup) runJob(ctx context.Context, parallelism int, interval string) (_ flinktest.Event, err error) {
	if s.job != "" {
		if err := s.flink.Cancel(ctx, s.job); err != nil {
			return flinktest.Event{}, err
		}
	}
	began := time.Now()
	s.job, err = s.flink.Submit(ctx, flinktest.CounterJob, flinktest.Settings{
		"parallelism.default": strconv.Itoa(parallelism), "execution.checkpointing.interval": interval})
	if err != nil {
		return flinktest.Event{}, err
	}
	return s.flink.Await(ctx, flinktest.Completed, began, 1)
}

// steady waits for n more checkpoints, and returns the leading JobManager.
func (s *setup) steady(ctx context.Context, n int) (*harness.Process, error) {
	last, err := s.flink.Await(ctx, flinktest.Completed, time.Now(), n)
	return last.By, err
}

// timeCheckpoints runs them at Flink's shortest interval.
func timeCheckpoints(parallelism int) step {
	return func(ctx context.Context, s *setup) error {
		first, err := s.runJob(ctx, parallelism, "10 ms")
		if err != nil {
			return err
		}
		if err := wait.Sleep(ctx, 2**window); err != nil {
			return err
		}
		timed, err := s.flink.Events(flinktest.Completed, first.At.Add(*window))
		if len(timed) == 0 {
			return errors.Join(err, errors.New("no checkpoint completed in the window"))
		}
		for _, checkpoint := range timed {
			s.checkpoints[parallelism] = append(s.checkpoints[parallelism], checkpoint.Took)
		}
		_, err = s.runJob(ctx, 4, "100 ms")
		return err
	}
}

func weigh(_ context.Context, s *setup) (err error) {
	if s.serverMiB, err = residentMiB(s.servers); err == nil {
		s.managerMiB, err = residentMiB(s.flink.JobManagers)
	}
	return err
}

func residentMiB(processes []*harness.Process) (int, error) {
	total := 0
	for _, p := range processes {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		if err != nil {
			return 0, err
		}
		var kib int
		if _, err := fmt.Sscanf(string(regexp.MustCompile(`VmRSS:.*`).Find(status)), "VmRSS: %d", &kib); err != nil {
			return 0, fmt.Errorf("read the memory of %s: %w", p.Name, err)
		}
		total += kib
	}
	return total >> 10, nil
}

// killLeaders starts each victim again, and waits for it to stand by, so that its start does not slow the next round.
func killLeaders(rounds int) step {
	return func(ctx context.Context, s *setup) error {
		for range rounds {
			leader, err := s.steady(ctx, 15)
			if err != nil {
				return err
			}
			killed := time.Now()
			leader.Kill()
			next, err := s.flink.Await(ctx, flinktest.Completed, time.Now(), 1)
			if err != nil {
				return err
			}
			s.failovers = append(s.failovers, next.At.Sub(killed).Round(time.Millisecond))
			if len(s.failovers) == rounds {
				break
			}
			if err := leader.Start(); err != nil {
				return err
			}
			if _, err := s.flink.Await(ctx, flinktest.Started, killed, 1); err != nil {
				return err
			}
		}
		return nil
	}
}

func pause(ctx context.Context, s *setup) error {
	leader, err := s.steady(ctx, 5)
	if err != nil {
		return err
	}
	paused := time.Now()
	leader.Pause()
	err = wait.Sleep(ctx, 5*time.Second)
	leader.Resume()
	if err != nil {
		return err
	}
	if _, err := s.steady(ctx, 15); err != nil {
		return err
	}
	grants, err := s.flink.Events(flinktest.Granted, paused)
	s.pauseFailovers = len(grants)
	return err
}

func killServers(ctx context.Context, s *setup) error {
	began := time.Now()
	for range *serverKills {
		node, err := s.owner.Leader(ctx)
		if err != nil {
			return err
		}
		node.Kill()
		if _, err := s.steady(ctx, 3); err != nil {
			return err
		}
		if err := node.Start(); err != nil {
			return err
		}
		if err := node.AwaitReady(ctx); err != nil {
			return err
		}
	}
	restarts, err := s.flink.Events(flinktest.Interrupted, began)
	if err != nil {
		return err
	}
	failed, err := s.flink.Events(flinktest.FailedCheckpoint, began)
	s.restarts, s.failedCheckpoints = len(restarts), len(failed)
	return err
}
