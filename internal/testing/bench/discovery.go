package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/worker"
)

const (
	newPerRound     = 10
	discoveryRounds = 10
	// fewKnown is the size of the listing that the large one is compared with.
	fewKnown = 1000
)

// roundCost is what a round of discovery and the checkpoint after it cost.
type roundCost struct {
	// whole is the bytes that the worker sent for the first round. The others are means over the later rounds.
	whole, sent, logged float64
	took                time.Duration
}

func (b *bench) measureDiscovery() error {
	known := 10 * b.subtasks
	few, err := b.costOfRounds(fewKnown)
	if err != nil {
		return err
	}
	many, err := b.costOfRounds(known)
	if err != nil {
		return err
	}
	what, peer := fmt.Sprintf("discovery, %d known and %d new", known, newPerRound), fmt.Sprint(fewKnown, " known")
	row(what+": bytes sent", fmt.Sprintf("%.0f, in %s", many.sent, ms(many.took)),
		atMost(many.sent, few.sent, peer, 2), atMost(many.sent, many.whole, "the whole listing", 0.01))
	row(what+": log bytes", fmt.Sprintf("%.0f", many.logged), atMost(many.logged, few.logged, peer, 2))
	return nil
}

// costOfRounds runs the worker in this process, whose writes are then the worker's traffic and a few small requests.
func (b *bench) costOfRounds(known int) (cost roundCost, err error) {
	err = b.onStage(func(st *stage) error {
		ctx, stop := context.WithCancel(st.ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		source := &growingSource{waiting: make(chan struct{}), sizes: make(chan int)}
		running.Go(func() {
			defer stop()
			_ = source.job().Run(ctx, worker.Config{ // Its end shows as a round that fails.
				Addrs: strings.Split(st.Addrs(), ","), Log: hclog.NewNullLogger(), HandOverTimeout: time.Millisecond,
			})
		})
		if err := source.awaitRound(ctx); err != nil {
			return err
		}
		log := &completionBytes{State: fsm.New()}
		for round := range discoveryRounds + 1 {
			before, beforeErr := bytesWritten()
			began := time.Now()
			roundErr := source.list(ctx, known+round*newPerRound)
			took := time.Since(began)
			done, err := st.Client.Jobs().TriggerCheckpoint(ctx, &api.TriggerCheckpointRequest{Job: "job-0"})
			after, afterErr := bytesWritten()
			if err := errors.Join(beforeErr, roundErr, err, afterErr); err != nil {
				return err
			}
			if round == 0 {
				cost.whole, log.after = after-before, done.Id
				continue
			}
			cost.sent += (after - before) / discoveryRounds
			cost.took += took / discoveryRounds
		}
		listed, err := st.Client.Jobs().ListSplits(ctx, &api.ListSplitsRequest{Job: "job-0"})
		if n := len(listed.GetSplits()) + int(listed.GetMore()); err != nil || n != known+discoveryRounds*newPerRound {
			return errors.Join(fmt.Errorf("the job has %d splits", n), err)
		}
		leader, err := st.Leader(ctx)
		if err != nil {
			return err
		}
		leader.Kill()
		_, _, err = cluster.ReadOffline(leader.DataDir, log)
		cost.logged = float64(log.bytes) / discoveryRounds
		return err
	})
	return cost, err
}

// growingSource lists splits when it is told to, and never finishes one.
type growingSource struct {
	// waiting gets a value when Discover has been called, which means that the leader has taken the round before.
	waiting chan struct{}
	sizes   chan int
}

func (s *growingSource) job() *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: "job-0", Interval: time.Hour})
	worker.AddSource(job, "read", worker.Source[int64]{
		Every: time.Millisecond, Discover: s.discover,
		Read: func(ctx context.Context, _ *worker.Reader[int64]) error { <-ctx.Done(); return ctx.Err() },
	})
	return job
}

func (s *growingSource) discover(ctx context.Context) ([]worker.Split, error) {
	for waiting := s.waiting; ; waiting = nil {
		select {
		case waiting <- struct{}{}:
		case size := <-s.sizes:
			splits := make([]worker.Split, size)
			for i := range splits {
				splits[i].ID = fmt.Sprintf("logs/part-%08d.json", i)
			}
			return splits, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *growingSource) awaitRound(ctx context.Context) error {
	select {
	case <-s.waiting:
		return nil
	case <-ctx.Done():
		return errors.New("the worker ended before a round of discovery")
	}
}

// list answers the open round, and returns when the next has begun.
func (s *growingSource) list(ctx context.Context, size int) error {
	select {
	case s.sizes <- size:
	case <-ctx.Done():
	}
	return s.awaitRound(ctx)
}

// completionBytes is a replica that adds up the log bytes of the checkpoints after a given one.
type completionBytes struct {
	*fsm.State
	after uint64
	bytes int
}

func (l *completionBytes) Apply(data []byte) (any, error) {
	cmd := &api.Command{}
	if err := proto.Unmarshal(data, cmd); err != nil {
		return nil, err
	}
	if cmd.GetComplete().GetCheckpoint().GetId() > l.after {
		l.bytes += len(data)
	}
	return l.State.Apply(data)
}

// bytesWritten returns all that this process has written, to sockets too.
func bytesWritten() (written float64, err error) {
	counts, err := os.ReadFile("/proc/self/io")
	if err != nil {
		return 0, fmt.Errorf("traffic is read from Linux's /proc: %w", err)
	}
	var read float64
	_, err = fmt.Sscanf(string(counts), "rchar: %f\nwchar: %f", &read, &written)
	return written, err
}
