package job

import (
	"errors"
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job/recovery"
	"github.com/coordd/coordd/internal/node/job/roster"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

// onWorkerSaid handles a worker's messages. One that breaks the protocol ends the stream, and has no other effect.
func (j *Job) onWorkerSaid(in WorkerSaid) {
	w := j.workers.Get(in.Worker)
	for _, message := range in.Messages {
		if w == nil || w.Gone() {
			return
		}
		if err := j.onWorkerMessage(w, message); err != nil {
			j.dismiss(w, refusal.New(refusal.Invalid, "worker %s sent a bad message: %w", w.Name(), err))
		}
	}
}

func (j *Job) onWorkerMessage(w *roster.Worker, message *api.WorkerMessage) error {
	switch body := message.Body.(type) {
	case *api.WorkerMessage_Hello_:
		return errors.New("a second hello")
	case *api.WorkerMessage_Committed_:
		j.onCommitted(w, body.Committed)
		return nil
	case *api.WorkerMessage_Notice_:
		j.notices.Post(w, body.Notice, j.now)
		return nil
	case *api.WorkerMessage_Figures_:
		j.live.Figures.Put(w, body.Figures, j.now)
		return nil
	case *api.WorkerMessage_Answer_:
		j.emit(Reply{Ticket: QuestionTicket(body.Answer.Question), Answer: body.Answer})
		return nil
	case *api.WorkerMessage_Leaving_:
		j.onLeaving(w)
		return nil
	}
	// Only a task's present attempt is listened to. A cancelled one may run on for a while, and its acknowledgement
	// would put state into a checkpoint that its successor has never had.
	if e := j.epoch; e != nil && message.Attempt.GetEpoch() == e.tasks.Epoch() {
		if a := e.tasks.Attempt(message.Attempt.GetNumber()); a != nil && a.Worker == w {
			return j.onAttemptMessage(a, message)
		}
	}
	if ack := message.GetAck(); ack != nil {
		j.discardLateAck(ack)
	}
	return nil
}

func (j *Job) onAttemptMessage(a *tasks.Attempt, message *api.WorkerMessage) error {
	switch body := message.Body.(type) {
	case *api.WorkerMessage_Running_:
		j.onAttemptRunning(a)
	case *api.WorkerMessage_Failed_:
		j.onAttemptFailed(a, body.Failed)
	case *api.WorkerMessage_Ack_:
		return j.onAck(a, body.Ack)
	case *api.WorkerMessage_Decline_:
		j.onDecline(a, body.Decline)
	case *api.WorkerMessage_Request_:
		return j.onSubtaskRequest(a, body.Request)
	case *api.WorkerMessage_Idle_:
		if a.Task.Chain.IsSource() && j.epoch.events.CaughtUp(a, body.Idle.Events) {
			j.epoch.tasks.SetIdle(a, true)
		}
	}
	return nil
}

func (j *Job) onAttemptRunning(a *tasks.Attempt) {
	if a.Running() {
		return
	}
	early := j.epoch.tasks.MarkRunning(a)
	j.call(a.Task.Coordinators, SubtaskReady{Subtask: a.Task.Key.Index, Attempt: a.ID.Number})
	for _, request := range early {
		j.emit(requestCall(a, request))
	}
}

func (j *Job) onSubtaskRequest(a *tasks.Attempt, request *api.WorkerMessage_Request) error {
	switch table := j.epoch.tasks; {
	case table.OperatorOf(a.Task, request.Operator).GetCoordinator() == nil:
		return fmt.Errorf("task %s has no operator %.140q with a coordinator", a.Task.Key, request.Operator)
	case len(request.Payload) > api.MaxPayloadSize:
		return fmt.Errorf("a request has %d bytes; the limit is %d", len(request.Payload), api.MaxPayloadSize)
	case !a.Running():
		return table.HoldRequest(a, request)
	}
	j.emit(requestCall(a, request))
	return nil
}

func requestCall(a *tasks.Attempt, request *api.WorkerMessage_Request) Call {
	return Call{Operator: request.Operator, Method: Request{Subtask: a.Task.Key.Index, Payload: request.Payload}}
}

// onCoordinatorEvent passes an event on to the attempt that it names, and never to that attempt's successor.
func (j *Job) onCoordinatorEvent(in CoordinatorEvent) {
	if !j.isCurrent(in.Instance) {
		return
	}
	e := j.epoch
	a := e.tasks.Attempt(in.Attempt)
	if a == nil || e.tasks.Graph().ChainOf(in.Operator) != a.Task.Chain {
		return
	}
	if in.Operator == a.Task.Key.Head {
		e.tasks.SetIdle(a, false) // The event may give a source work.
	}
	messages, err := e.events.Add(a, in.Operator, in.Payload)
	if err != nil {
		j.restoreAfterFailure(reasonCoordinator, err.Error())
	}
	j.sendAll(messages)
}

func (j *Job) onCoordinatorDiscovery(in CoordinatorDiscovery) {
	if !j.isCurrent(in.Instance) {
		return
	}
	switch e := j.epoch; {
	case !in.Ended:
		worker := ""
		if a := e.tasks.AttemptOf(in.Operator, in.Subtask); a != nil {
			worker = a.Worker.Name()
		}
		e.discoveries.Begin(in.Operator, worker, j.now, graph.DiscoverTimeout(e.tasks.Spec()))
	case in.Err != nil:
		e.discoveries.Fail(in.Operator, recovery.Clip(in.Err.Error()), j.now)
	default:
		e.discoveries.Succeed(in.Operator)
	}
}
