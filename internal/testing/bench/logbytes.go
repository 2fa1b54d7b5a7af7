package main

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/record"
)

const filesPerSubtask = 50

// lastCompletion is a replica that measures the last completion in a log.
type lastCompletion struct {
	*fsm.State
	// logged is its bytes in the log, and whole its bytes with every piece, which is how format 1 logs it.
	logged, whole int
}

func (l *lastCompletion) Apply(data []byte) (any, error) {
	result, err := l.State.Apply(data)
	cmd := &api.Command{}
	if err := errors.Join(err, proto.Unmarshal(data, cmd)); err != nil {
		return nil, err
	}
	if complete := cmd.GetComplete(); complete != nil {
		complete.Checkpoint, complete.Base, complete.Reused = record.Latest(l.Job("job-0")), 0, nil
		l.logged, l.whole = len(data), proto.Size(cmd)
	}
	return result, nil
}

func (b *bench) measureLogBytes() error {
	subtasks := max(2, b.subtasks/100)
	s := shape{parallelism: subtasks, files: filesPerSubtask, interval: time.Hour}
	return b.withJobs(1, s, func(st *stage) error {
		var last *api.CheckpointSummary
		var samples []time.Duration
		for range 5 {
			began := time.Now()
			done, err := st.Client.Jobs().TriggerCheckpoint(st.ctx, &api.TriggerCheckpointRequest{Job: "job-0"})
			if err != nil {
				return err
			}
			last, samples = done, append(samples, time.Since(began))
		}
		leader, err := st.Leader(st.ctx)
		if err != nil {
			return err
		}
		leader.Kill()
		log := &lastCompletion{State: fsm.New()}
		if _, _, err := cluster.ReadOffline(leader.DataDir, log); err != nil {
			return err
		}
		if log.logged == 0 || int(last.Files) < subtasks*filesPerSubtask {
			return fmt.Errorf("the log ends with a completion of %d bytes, and the checkpoint is %v", log.logged, last)
		}
		row(fmt.Sprintf("log bytes, %d files of which %.1f%% are new", last.Files,
			100*float64(last.NewBytes)/float64(last.SizeBytes)),
			fmt.Sprintf("%d, in %s", log.logged, ms(median(samples))),
			atMost(float64(log.logged), float64(log.whole), fmt.Sprintf("all handles, %d", log.whole), 0.05))
		return nil
	})
}
