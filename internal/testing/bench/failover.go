package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
)

// counterJob is the shape that `make bench-flink` measures.
var counterJob = shape{parallelism: 4, interval: 100 * time.Millisecond, counter: true}

// restTime is the pause before a failure. It is random, so that failures do not fall in step with heartbeats.
func restTime() time.Duration { return 300*time.Millisecond + rand.N(200*time.Millisecond) }

func (b *bench) measureStart() error {
	var samples []time.Duration
	for range 5 {
		began := time.Now()
		if err := b.withJobs(1, counterJob, func(*stage) error {
			samples = append(samples, time.Since(began))
			return nil
		}); err != nil {
			return err
		}
	}
	row("cold start to the first checkpoint", spread(samples))
	return nil
}

func (b *bench) measureFailover() error {
	return b.withJobs(2, counterJob, func(st *stage) error {
		if err := st.reportMemory(); err != nil {
			return err
		}
		seen, stop := st.watch()
		defer stop()
		restart := func(n *harness.Node) error {
			<-n.Done()
			return n.Start()
		}
		var kill, term, transfer []time.Duration
		for _, fault := range []struct {
			samples     *[]time.Duration
			cause, mend func(*harness.Node) error
		}{
			{&kill, sending(syscall.SIGKILL), restart},
			{&term, sending(syscall.SIGTERM), restart},
			{&transfer, func(*harness.Node) error {
				_, err := st.Client.Cluster().Transfer(st.ctx, &api.ClusterTransferRequest{})
				return err
			}, func(*harness.Node) error { return nil }},
		} {
			for range b.rounds {
				took, err := st.loseLeader(seen, fault.cause, fault.mend)
				if err != nil {
					return err
				}
				*fault.samples = append(*fault.samples, took)
			}
		}
		b.coorddKill = median(kill)
		row("leader killed, to the next checkpoint", spread(kill), atMost(median(kill), b.etcdKill, "etcd", 0.1),
			"worst "+atMost(slices.Max(kill), b.etcdKill, "etcd", 0.5))
		row("leader gets SIGTERM", spread(term), atMost(median(term), b.coorddKill, "a kill", 1))
		row("cluster transfer", spread(transfer), atMost(median(transfer), b.coorddKill, "a kill", 1))

		var lost []time.Duration
		for round := range b.rounds {
			w := st.workers[round%2]
			took, err := st.loseWorker(seen, w.Kill)
			if err := errors.Join(err, w.Start()); err != nil {
				return err
			}
			lost = append(lost, took)
		}
		row("worker killed, to the next checkpoint", spread(lost), atMost(median(lost), b.etcdKill, "etcd", 0.1))
		return nil
	})
}

func sending(signal syscall.Signal) func(*harness.Node) error {
	return func(n *harness.Node) error { n.Signal(signal); return nil }
}

func (st *stage) reportMemory() error {
	if err := st.pause(8 * time.Second); err != nil {
		return err
	}
	total := 0.0
	for _, n := range st.Nodes {
		mib, err := memory(n.PID(), "VmRSS")
		if err != nil {
			return err
		}
		total += mib
	}
	row("resident memory of three nodes under one job", mebibytes(total))
	return nil
}

// steady waits until all nodes are ready, rests, and returns the leader.
func (st *stage) steady() (*harness.Node, error) {
	for _, n := range st.Nodes {
		if err := n.AwaitReady(st.ctx); err != nil {
			return nil, err
		}
	}
	if err := st.pause(restTime()); err != nil {
		return nil, err
	}
	return st.Leader(st.ctx)
}

// loseLeader times a fault until a client hears of a checkpoint in a later epoch.
func (st *stage) loseLeader(seen <-chan sighting, cause, mend func(*harness.Node) error) (time.Duration, error) {
	leader, err := st.steady()
	if err != nil {
		return 0, err
	}
	before, err := first(seen, since(time.Now()))
	if err := errors.Join(err, st.pause(rand.N(counterJob.interval))); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := cause(leader); err != nil {
		return 0, err
	}
	after, err := first(seen, func(s sighting) bool { return s.Epoch > before.Epoch })
	return after.at.Sub(began), errors.Join(err, mend(leader))
}

// loseWorker times a fault until a checkpoint that was triggered after it, which needs every task.
func (st *stage) loseWorker(seen <-chan sighting, cause func()) (time.Duration, error) {
	_, err := st.AwaitJob(st.ctx, "job-0", func(s *api.JobStatus) bool {
		return s.Summary.State == api.JobState_JOB_STATE_RUNNING && len(s.Workers) == 2 &&
			s.Workers[0].Tasks == s.Workers[1].Tasks
	})
	if err := errors.Join(err, st.pause(restTime())); err != nil {
		return 0, err
	}
	began := time.Now()
	cause()
	after, err := first(seen, since(time.Now()))
	return after.at.Sub(began), err
}

func (b *bench) measureManyJobs() error {
	const jobs = 1000
	return b.withJobs(1, shape{jobs: jobs, parallelism: 1, interval: time.Second}, func(st *stage) error {
		var samples []time.Duration
		for range min(b.rounds, 5) {
			leader, err := st.steady()
			if err != nil {
				return err
			}
			began := time.Now()
			leader.Kill()
			if err := st.awaitCheckpoints(jobs, time.Now()); err != nil {
				return err
			}
			samples = append(samples, time.Since(began))
			if err := leader.Start(); err != nil {
				return err
			}
		}
		row("leader killed under 1,000 jobs, until all are back", spread(samples),
			atMost(median(samples), b.etcdKill, "etcd", 0.3))
		return nil
	})
}

// awaitCheckpoints returns once a list of all n jobs shows each with a checkpoint that was triggered after a moment.
// Such lists take much from the cores that are being measured, so between two it polls only some jobs that were behind.
func (st *stage) awaitCheckpoints(n int, moment time.Time) error {
	const polled = 10
	done := func(j *api.JobSummary) bool { return j.LastCheckpoint.TriggeredUnixMicros > moment.UnixMicro() }
	for {
		jobs, err := st.jobs()
		if err != nil {
			return err
		}
		if len(jobs) != n {
			return fmt.Errorf("the leader lists %d of %d jobs", len(jobs), n)
		}
		behind := slices.DeleteFunc(jobs, done)
		if len(behind) == 0 {
			return nil
		}
		rand.Shuffle(len(behind), func(i, j int) { behind[i], behind[j] = behind[j], behind[i] })
		for _, j := range behind[:min(len(behind), polled)] {
			_, err := st.AwaitJob(st.ctx, j.Name, func(s *api.JobStatus) bool { return done(s.Summary) })
			if err != nil {
				return err
			}
		}
	}
}
