package leader

import (
	"context"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job"
)

// answerTimeout is how long a worker, an enumerator or the storage may take over a question.
const answerTimeout = 3 * time.Second

// ask puts the same question to several workers, and returns the answers that come in time.
func (r *runner) ask(
	ctx context.Context,
	workers []job.WorkerID,
	question *api.LeaderMessage_Question,
) map[job.WorkerID]*api.WorkerMessage_Answer {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	replies, asked := make(chan job.Reply, len(workers)), map[job.Ticket]job.WorkerID{}
	r.mu.Lock()
	for _, worker := range workers {
		if s := r.streams[worker]; s != nil {
			r.lastID++
			ticket := job.QuestionTicket(r.lastID)
			r.replies[ticket], asked[ticket] = replies, worker
			own := &api.LeaderMessage_Question{Id: r.lastID, About: question.About}
			s.queue(&api.LeaderMessage{Body: &api.LeaderMessage_Question_{Question: own}})
		}
	}
	r.mu.Unlock()

	answers := map[job.WorkerID]*api.WorkerMessage_Answer{}
	for len(answers) < len(asked) && ctx.Err() == nil {
		select {
		case reply := <-replies:
			answers[asked[reply.Ticket]] = reply.Answer
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for ticket := range asked {
		delete(r.replies, ticket)
	}
	return answers
}

// GetStack asks a task's worker for the stacks of its goroutines.
func (s *Service) GetStack(ctx context.Context, req *api.GetStackRequest) (*api.GetStackResponse, error) {
	return serveJob(ctx, s, req.Job, func(ctx context.Context, r *runner) (*api.GetStackResponse, error) {
		var placements []*job.Placed
		err := r.read(func(j *job.Job) {
			if op := graph.Operator(j.Record().Spec, req.Operator); op != nil {
				placements = j.Placements(op)
			}
		})
		if err != nil {
			return nil, err
		}
		if int(req.Subtask) >= len(placements) {
			const unknown = "job %[1]q has no subtask %[2]d of %.140[3]q; `coordd job show %[1]s` lists its operators"
			return nil, refusal.New(refusal.Invalid, unknown, r.name, req.Subtask, req.Operator)
		}
		p := placements[req.Subtask]
		switch {
		case p == nil:
			const down = "subtask %d of %q is not running; `coordd job show %s` says why"
			return nil, refusal.New(refusal.Conflict, down, req.Subtask, req.Operator, r.name)
		case !p.Answers:
			return nil, refusal.New(refusal.Conflict, "worker %s is of a release that cannot send stacks", p.Name)
		}
		question := &api.LeaderMessage_Question{About: &api.LeaderMessage_Question_Stack{Stack: p.Attempt}}
		answer := r.ask(ctx, []job.WorkerID{p.Worker}, question)[p.Worker]
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case answer == nil:
			return nil, refusal.New(refusal.Conflict, "worker %s did not answer within %v", p.Name, answerTimeout)
		case len(answer.Stack) == 0:
			return nil, refusal.New(refusal.Conflict, "the task's attempt on worker %s has just ended", p.Name)
		}
		return &api.GetStackResponse{Worker: p.Name, Stack: answer.Stack}, nil
	})
}
