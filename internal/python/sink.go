package python

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/coordd/coordd/worker"
)

type taskJSON struct {
	Subtask     int `json:"subtask"`
	Parallelism int `json:"parallelism"`
	// Attempt is the subtask's index, a dot and the attempt's id. That is all that Leftovers.Dead needs.
	Attempt string `json:"attempt"`
}

// pythonSink is a coordd.Sink of the user's.
func (j *job) pythonSink(name string) worker.Sink[record] {
	open := func(ctx context.Context, t *worker.Task, _ *worker.Output[struct{}]) (none worker.Handler[record], _ error) {
		p, leave, err := j.pool.join(t)
		if err != nil {
			return none, err
		}
		s := &sinkAttempt{process: p, task: t}
		task := &taskJSON{t.Index, t.Parallelism, fmt.Sprintf("%d.%s", t.Index, t.AttemptID)}
		if _, err := s.call(ctx, request{Op: "open", Task: task}); err != nil {
			_ = leave(ctx)
			return none, err
		}
		return worker.Handler[record]{Process: s.write, Snapshot: s.prepare, CleanUp: s.cleanUp, Close: leave}, nil
	}
	idle := make(chan *process, 1)
	commit := func(ctx context.Context, c *worker.Commit) error {
		items := column{layout: withSizes}
		for _, item := range c.Items {
			items.add(item)
		}
		req := request{Op: "commit", Operator: name, Sink: c.Sink, Checkpoint: c.Checkpoint}
		_, err := j.pool.callAlone(ctx, idle, req, items.take())
		return err
	}
	return worker.Sink[record]{Open: open, Commit: commit}
}

type sinkAttempt struct {
	process *process
	task    *worker.Task
}

func (s *sinkAttempt) call(ctx context.Context, req request) (*reply, error) {
	req.Operator = s.task.Operator
	r, err := s.process.call(ctx, req)
	if err == nil {
		r.count(s.task, (*worker.Counter).Add)
	}
	return r, err
}

// write has Python write a batch, now that the chain is locked. Had it done so when it made the batch, a snapshot could
// hold the records without their position.
func (s *sinkAttempt) write(ctx context.Context, r record) (err error) {
	if r.batch != 0 {
		_, err = s.call(ctx, request{Op: "write", Batch: r.batch})
	}
	return err
}

func (s *sinkAttempt) prepare(ctx context.Context, snapshot *worker.Snapshot) error {
	r, err := s.call(ctx, request{Op: "prepare", Checkpoint: snapshot.ID})
	if err != nil {
		return err
	}
	snapshot.Prepare(func(context.Context) ([]byte, error) { return r.part() })
	return nil
}

func (s *sinkAttempt) cleanUp(ctx context.Context, leftovers *worker.Leftovers) error {
	staged, err := s.call(ctx, request{Op: "staged"})
	if err != nil {
		return err
	}
	for _, attempt := range staged.Attempts {
		number, id, _ := strings.Cut(attempt, ".")
		if index, err := strconv.Atoi(number); err != nil || !leftovers.Dead(index, id) {
			continue
		}
		if _, err := s.call(ctx, request{Op: "discard", Attempt: attempt}); err != nil {
			return err
		}
	}
	return nil
}
