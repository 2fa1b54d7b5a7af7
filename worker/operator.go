package worker

import (
	"context"
	"errors"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/task"
)

// Operator is a step that reads records of type I and emits records of type O.
type Operator[I, O any] struct {
	// Parallelism is the initial number of subtasks. Zero means that of the input, or 1 behind a
	// keyed edge. Only behind a keyed edge may it differ from the input's.
	Parallelism int
	// KeyGroups is the highest parallelism that the operator can ever have. The default is 128.
	KeyGroups int

	// Open starts an attempt of a subtask: it opens the state, which is restored by then, and
	// returns the callbacks. Its context ends with the attempt. It is required.
	Open func(context.Context, *Task, *Output[O]) (Handler[I], error)

	// Commit publishes what all subtasks prepared for one checkpoint, once that is complete. It
	// runs on any of the job's workers, apart from any attempt, in the order of the checkpoints,
	// and is tried again until it succeeds or returns a [Fatal] error.
	//
	// It may be repeated, even beside itself or after later commits, as when a paused worker
	// wakes up. So it must be atomic on the token: see [Commit].
	Commit func(context.Context, *Commit) error

	// Coordinator names an operator coordinator that is registered in the nodes' binary.
	Coordinator *Coordinator
}

// Sink is an operator that emits nothing.
type Sink[I any] = Operator[I, struct{}]

// Coordinator names logic that runs on the leader and is checkpointed with its operator.
type Coordinator struct {
	// Kind is the name under which the nodes registered it.
	Kind string
	// Config is passed to it unchanged.
	Config []byte
}

// Handler holds the callbacks of one attempt of a subtask. They are called one at a time, so they
// need no locks. Only Process is required.
type Handler[I any] struct {
	// Process handles a record.
	Process func(context.Context, I) error

	// Flush runs just before each checkpoint's Snapshot, and may emit. An operator that holds records
	// back in plain variables passes them on here, so that it need not store them. At the end of the
	// input it runs both before and after the pending timers fire.
	Flush func(context.Context) error
	// Snapshot runs between two records, before the subtask's state is captured. Records wait for
	// it, so leave slow work to [Snapshot.Prepare]. It cannot emit.
	//
	// An abort of the checkpoint ends its context, and it may then return the context's error.
	// In an operator with a Commit, where that could lose output, only the attempt's end does.
	Snapshot func(context.Context, *Snapshot) error
	// Completed says that a checkpoint is complete. A failure may swallow the call, so publish
	// output from [Operator.Commit], not from here.
	Completed func(ctx context.Context, checkpoint uint64) error
	// Aborted says that a checkpoint will never complete. Snapshot may not have seen it.
	Aborted func(ctx context.Context, checkpoint uint64) error

	// CleanUp removes what dead attempts staged and no commit will publish, such as temporary files
	// or open transactions. It runs once in an attempt, as soon as all commits up to the restored
	// checkpoint are made, and records wait for it. An error is logged, and it is called again after
	// the next checkpoint. Do not emit from it. It is not called if the attempt ends first, or under nodes of the first release.
	CleanUp func(context.Context, *Leftovers) error

	// Event handles a message from the operator's coordinator.
	Event func(ctx context.Context, payload []byte) error

	// End runs after the last record of a job whose input is finished, and after the operator's
	// pending timers, which all fire then. The final snapshot follows.
	// It may emit. If that checkpoint fails, it runs again in another attempt.
	End func(context.Context) error
	// Close runs last, whatever ended the attempt. Its context is a new one, with a time limit.
	// Its error is only logged.
	Close func(context.Context) error
}

// Leftovers tells [Handler.CleanUp] whose staged output it may remove.
type Leftovers struct{ subtask *task.Subtask }

// Dead reports whether the attempt with that [Task.Index] and [Task.AttemptID] is over, has nothing
// left to commit, and is this subtask's to clean up after. At any parallelism, each earlier attempt
// is one subtask's. It is false for this attempt, for later ones and for those of other jobs.
func (l *Leftovers) Dead(subtask int, attemptID string) bool {
	return l.subtask.Succeeds(subtask, attemptID)
}

// Commit is the output that one checkpoint completed, from all subtasks of an operator.
//
// Sink and Checkpoint are its token. In the transaction that publishes the items, record the
// highest Checkpoint for the Sink, and publish nothing if this one is not higher.
type Commit struct {
	// Sink is unique to an operator of a job.
	Sink string
	// Checkpoint rises from one commit of a Sink to the next.
	Checkpoint uint64
	// Items are the committables that [Snapshot.Prepare] returned.
	Items [][]byte
}

// Add appends an operator to a stream, and returns the operator's own. State is matched by name, so
// keep the name when the program changes.
//
// Unless the stream is keyed, the operator is chained: each subtask runs in the process and on the
// goroutine of its input, and records are passed by a function call.
func Add[I, O any](in Stream[I], name string, op Operator[I, O]) Stream[O] {
	j := in.jobOf("Add")
	if op.Open == nil {
		j.mistake(name, "it needs an Open function")
	}
	spec := &api.OperatorSpec{Name: name, Commits: op.Commit != nil}
	if c := op.Coordinator; c != nil {
		spec.Coordinator = &api.CoordinatorSpec{Kind: c.Kind, Config: c.Config}
	}
	runtime := &task.Operator{Open: op.open, Sides: map[string]any{}}
	if op.Commit != nil {
		runtime.Commit = func(ctx context.Context, c *api.Commit) error {
			return op.Commit(ctx, &Commit{Sink: c.Sink, Checkpoint: c.Checkpoint, Items: c.Items})
		}
	}
	in.connect(spec, runtime)
	j.add(spec, op.Parallelism, op.KeyGroups, runtime)
	return newStream[O](j, name)
}

func (op Operator[I, O]) open(ctx context.Context, s *task.Subtask, readers []any) (task.Handler, error) {
	h, err := op.Open(ctx, newTask(s), &Output[O]{subtask: s, next: fanOut[O](readers)})
	if err != nil {
		return task.Handler{}, err
	}
	opened := task.Handler{
		Process: func(ctx context.Context, record I) error {
			outer := s.BeginRecord()
			err := h.Process(ctx, record)
			s.EndRecord(outer)
			if err != nil {
				return s.FailRecord(err)
			}
			return nil
		},
		Completed: h.Completed, Aborted: h.Aborted, Event: h.Event, Flush: h.Flush, End: h.End,
	}
	s.OnClose(h.Close)
	if h.CleanUp != nil {
		opened.CleanUp = func(ctx context.Context) error { return h.CleanUp(ctx, &Leftovers{s}) }
	}
	if h.Snapshot != nil {
		opened.Snapshot = func(ctx context.Context, c *task.Capture) error {
			return h.Snapshot(ctx, &Snapshot{ID: c.ID, Last: c.Last, capture: c, state: c.State, operator: s.State})
		}
	}
	if h.Process == nil {
		return opened, Fatal(errors.New("its handler has no Process function"))
	}
	return opened, nil
}
