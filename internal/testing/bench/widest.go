package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
)

const (
	// An operator has at most 32,768 subtasks, so the widest job has several.
	wideOperators = 4
	wideStreams   = 10
)

// wideCosts is what one wide job took.
type wideCosts struct {
	start, checkpoint, save, restore time.Duration
	leaderMemory, workerMemory       float64
}

// measureWidest chains the operators, so that four subtasks make a task.
func (b *bench) measureWidest() error { return b.compareWidths(shape{chained: wideOperators - 1}) }

// measureWidestUnchained makes each subtask a task. One process then holds gigabytes in 300,000 goroutines, and on a
// small machine its garbage collection can keep it silent for longer than the default allows. So the job has the
// longest timeout that there is.
func (b *bench) measureWidestUnchained() error {
	return b.compareWidths(shape{sources: wideOperators, workerTimeout: 15 * time.Second})
}

func (b *bench) compareWidths(s shape) error {
	s.streams, s.interval = wideStreams, time.Hour
	var narrow wideCosts
	for _, subtasks := range []int{b.subtasks / 10, b.subtasks} {
		if subtasks < wideOperators*wideStreams {
			return fmt.Errorf("the widest job needs at least %d subtasks", 10*wideOperators*wideStreams)
		}
		var c wideCosts
		s.parallelism = subtasks / wideOperators
		if err := b.onStage(func(st *stage) error { return c.measure(st, s) }); err != nil {
			return err
		}
		show := func(what, text string, value, tenth float64) {
			var verdicts []string
			if tenth > 0 {
				verdicts = append(verdicts, atMost(value, tenth, "a tenth as many", 12))
			}
			row(fmt.Sprintf("%d subtasks: %s", subtasks, what), text, verdicts...)
		}
		show("start", ms(c.start), c.start.Seconds(), narrow.start.Seconds())
		show("checkpoint", ms(c.checkpoint), c.checkpoint.Seconds(), narrow.checkpoint.Seconds())
		show("savepoint", ms(c.save), c.save.Seconds(), narrow.save.Seconds())
		show("start from the savepoint", ms(c.restore), c.restore.Seconds(), narrow.restore.Seconds())
		show("the leader's peak memory", mebibytes(c.leaderMemory), c.leaderMemory, narrow.leaderMemory)
		show("the workers' peak memory", mebibytes(c.workerMemory), c.workerMemory, narrow.workerMemory)
		narrow = c
	}
	return nil
}

// measure starts the job, saves it, deletes it, and starts it from the savepoint.
func (c *wideCosts) measure(st *stage, s shape) error {
	jobs := st.Client.Jobs()
	first, took, err := st.startWide("w1", s)
	if c.start = took; err != nil {
		return err
	}
	var saved *api.CheckpointSummary
	c.checkpoint, err = medianOf(5, func(int) (err error) {
		saved, err = jobs.TriggerCheckpoint(st.ctx, &api.TriggerCheckpointRequest{Job: "job-0"})
		return err
	})
	if err != nil {
		return err
	}
	c.save, err = medianOf(3, func(i int) error {
		s.savepoint = filepath.Join(st.Config.Dir, fmt.Sprint("savepoint-", i))
		_, err := jobs.Operate(st.ctx, &api.OperateRequest{
			Job: "job-0", RequestId: fmt.Sprint("save-", i), Kind: api.OperationKind_OPERATION_KIND_SAVEPOINT,
			Url: []byte(s.savepoint),
		})
		return err
	})
	if err != nil {
		return err
	}
	if c.workerMemory, err = memory(first.PID(), "VmHWM"); err != nil {
		return err
	}
	first.Kill()
	if _, err := jobs.DeleteJob(st.ctx, &api.DeleteJobRequest{Job: "job-0", RequestId: "d", Force: true}); err != nil {
		return err
	}
	if _, c.restore, err = st.startWide("w2", s); err != nil {
		return err
	}
	list, err := st.jobs()
	leader, lookup := st.Leader(st.ctx)
	if err := errors.Join(err, lookup); err != nil {
		return err
	}
	if last := list[0].LastCheckpoint; last.Id <= saved.Id || last.SizeBytes < saved.SizeBytes*9/10 {
		return fmt.Errorf("the job was saved at %v, and came back at %v", saved, last)
	}
	c.leaderMemory, err = memory(leader.PID(), "VmHWM")
	return err
}

// startWide times a worker process from its start until each of its streams runs its share of the tasks, and a
// checkpoint of them is complete.
func (st *stage) startWide(name string, s shape) (*harness.Process, time.Duration, error) {
	began := time.Now()
	w, err := st.Spawn(name, append([]string{st.self}, s.args()...)...)
	if err != nil {
		return nil, 0, err
	}
	err = st.awaitJobs(1, func(j *api.JobSummary) bool {
		return j.State == api.JobState_JOB_STATE_RUNNING && int(j.Workers) == s.streams ||
			j.State == api.JobState_JOB_STATE_FAILED // The trigger below then says why.
	})
	for spread := false; err == nil && !spread; {
		// Tasks move after a checkpoint, and the next one waits until all run again.
		var status *api.JobStatus
		_, err = st.Client.Jobs().TriggerCheckpoint(st.ctx, &api.TriggerCheckpointRequest{Job: "job-0"})
		if err == nil {
			status, err = st.Client.Jobs().GetJob(st.ctx, &api.GetJobRequest{Job: "job-0"})
		}
		spread = status.GetSummary().GetState() == api.JobState_JOB_STATE_RUNNING && len(status.Workers) == s.streams &&
			int(status.Workers[s.streams-1].Tasks) >= int(status.Summary.Tasks)/s.streams
	}
	return w, time.Since(began), err
}

func medianOf(n int, step func(i int) error) (time.Duration, error) {
	var samples []time.Duration
	for i := range n {
		began := time.Now()
		if err := step(i); err != nil {
			return 0, err
		}
		samples = append(samples, time.Since(began))
	}
	return median(samples), nil
}
