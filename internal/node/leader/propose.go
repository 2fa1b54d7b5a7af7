package leader

import (
	"context"
	"slices"
	"sync"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
)

// propose calls done once the command is applied on this node. If the term ends first, done is never called.
func (t *term) propose(cmd *api.Command, done func(fsm.Result)) {
	parts, err := fsm.Encode(cmd, t.raft.Format())
	if err != nil {
		// The refusal must reach the job in the log's order, with its current record. An empty command fetches that.
		t.propose(&api.Command{JobId: cmd.JobId}, func(result fsm.Result) {
			done(fsm.Result{Record: result.Record, Err: err})
		})
		return
	}
	t.proposals.submit(proposal{job: cmd.JobId, parts: parts, done: func(applied any) {
		result := applied.(fsm.Result)
		done(result)
		if len(result.Garbage) > 0 {
			t.collector.Discard(result.Garbage)
		}
	}})
}

// create returns the runner of the job that the command names, which may have existed before.
func (t *term) create(ctx context.Context, cmd *api.Command_Create) (*runner, error) {
	if err := checkWidth(t.raft.Format(), cmd.Spec); err != nil {
		return nil, err
	}
	type outcome struct {
		runner *runner
		err    error
	}
	created := make(chan outcome, 1)
	t.propose(&api.Command{Change: &api.Command_Create_{Create: cmd}}, func(result fsm.Result) {
		if result.Err != nil {
			created <- outcome{err: result.Err}
		} else if r := t.adopt(result.Record); r != nil {
			created <- outcome{runner: r}
		}
	})
	select {
	case o := <-created:
		return o.runner, o.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// proposal is one encoded command of a job. It has several parts if it is too large for one log entry.
type proposal struct {
	job   uint64
	parts [][]byte
	done  func(result any)
}

// proposalQueue passes proposals to the log, and never blocks. It keeps three rules.
//
//   - A command's parts follow each other in the log with nothing between them, as the state machine demands.
//   - Only one command in parts is on its way at a time. Several could overflow Raft's backlog, which ends the
//     term, and the next leader would then propose them all again.
//   - The commands of one job stay in order.
type proposalQueue struct {
	// log is cluster.Term.Propose, which calls done on another goroutine.
	log func(cmd []byte, done func(result any))

	mu sync.Mutex
	// largeInFlight says that a command in parts has been proposed and not yet applied.
	largeInFlight bool
	waiting       []proposal
}

func (q *proposalQueue) submit(p proposal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.submitLocked(p)
}

func (q *proposalQueue) submitLocked(p proposal) {
	large, last := len(p.parts) > 1, len(p.parts)-1
	behindItsJob := slices.ContainsFunc(q.waiting, func(earlier proposal) bool { return earlier.job == p.job })
	switch {
	case behindItsJob || large && q.largeInFlight:
		q.waiting = append(q.waiting, p)
	case large:
		q.largeInFlight = true
		for _, part := range p.parts[:last] {
			q.log(part, nil)
		}
		done := p.done
		q.log(p.parts[last], func(result any) {
			q.largeApplied()
			done(result)
		})
	default:
		q.log(p.parts[0], p.done)
	}
}

func (q *proposalQueue) largeApplied() {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.waiting
	q.largeInFlight, q.waiting = false, nil
	for _, p := range waiting {
		q.submitLocked(p)
	}
}
