package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
)

// worker is a model of a process that follows the wire protocol.
type worker struct {
	world          *world
	name           string
	declared, spec *api.JobSpec
	graph          *graph.Graph
	fromSavepoint  []byte
	jobID          uint64 // 0 until a leader has welcomed it

	stream   *stream
	attempts []*attempt
	held     []*api.TaskID
	orders   []*api.SplitOrder // those in force, as the stream has told

	wakes         time.Duration // it is paused until then
	leaving, dead bool
}

func (w *world) addWorker(revision uint64, fromSavepoint []byte) {
	declared := w.revision(revision)
	spec, err := graph.Normalize(declared)
	must(err)
	w.serial++
	k := &worker{
		world:         w,
		name:          fmt.Sprint("w", w.serial),
		declared:      declared,
		spec:          spec,
		graph:         graph.Of(spec),
		fromSavepoint: fromSavepoint,
	}
	w.workers = append(w.workers, k)
	k.attach()
}

// after runs f unless the worker has died, and not while it is paused.
func (k *worker) after(d time.Duration, f func()) {
	k.world.after(d, func() {
		switch {
		case k.dead:
		case k.world.now < k.wakes:
			k.after(k.wakes-k.world.now+k.world.upTo(20*millisecond), f)
		default:
			f()
		}
	})
}

func (k *worker) attach() {
	w := k.world
	if w.leader == nil {
		k.after(w.upTo(200*millisecond), k.attach)
		return
	}
	hello := &api.WorkerMessage_Hello{
		JobId:         k.jobID,
		Name:          k.name,
		Spec:          k.declared,
		Held:          k.held,
		FromSavepoint: k.fromSavepoint,
		Features:      []string{api.FeatureOrders},
	}
	if k.jobID != 0 {
		hello.ClusterId = clusterID
	}
	if k.graph.HasEdges() {
		hello.EdgeAddress = k.name
	}
	k.stream = w.leader.connect(k, hello)
	if k.leaving {
		k.leave()
	}
}

func (k *worker) send(m *api.WorkerMessage) {
	if k.stream != nil {
		k.stream.sendUp(m)
	}
}

func (k *worker) leave() {
	k.leaving = true
	k.send(&api.WorkerMessage{Body: &api.WorkerMessage_Leaving_{Leaving: &api.WorkerMessage_Leaving{}}})
}

func (k *worker) exit() {
	k.dead = true
	k.world.workers = slices.DeleteFunc(k.world.workers, func(o *worker) bool { return o == k })
	if k.stream != nil {
		k.stream.cut()
	}
	k.dropAttempts()
}

func (k *worker) dropAttempts() {
	if len(k.attempts) > 0 {
		k.held = nil
	}
	for _, a := range k.attempts {
		if !a.over {
			a.over, k.held = true, append(k.held, a.task)
			a.breakEdges()
		}
	}
	k.attempts = nil
}

func (k *worker) streamEnded(s *stream, err error) {
	if k.stream != s {
		return
	}
	k.world.tracef("%s loses stream %d: %v", k.name, s.id, err)
	k.stream, k.orders = nil, nil
	s.cut()
	k.dropAttempts()
	if refused := (*refusal.Error)(nil); errors.As(err, &refused) {
		k.world.checkRefusal(k, refused)
		k.exit()
		return
	}
	k.after(k.world.upTo(100*millisecond), k.attach)
}

func (k *worker) receive(m *api.LeaderMessage) {
	switch body := m.Body.(type) {
	case *api.LeaderMessage_Status_:
		if body.Status.State == api.JobState_JOB_STATE_FINISHED {
			k.exit()
		}
	case *api.LeaderMessage_Deploy_:
		for _, d := range body.Deploy.Tasks {
			k.deploy(body.Deploy, d)
		}
	case *api.LeaderMessage_Cancel_:
		k.each(body.Cancel.Attempts, func(a *attempt) { a.over = true })
		k.attempts = slices.DeleteFunc(k.attempts, func(a *attempt) bool { return a.over })
	case *api.LeaderMessage_Trigger_:
		k.each(body.Trigger.Attempts, func(a *attempt) { a.enqueue(m) })
	case *api.LeaderMessage_Event_:
		k.each([]*api.AttemptID{body.Event.Attempt}, func(a *attempt) { a.enqueue(m) })
	case *api.LeaderMessage_Orders_:
		k.orders = body.Orders.Orders
		for _, a := range k.attempts {
			a.enqueue(m)
		}
	case *api.LeaderMessage_Completed_:
		for _, a := range k.attempts {
			a.completed(body.Completed.Checkpoint)
		}
	case *api.LeaderMessage_Aborted_:
		for _, a := range k.attempts {
			a.abort(body.Aborted)
		}
	case *api.LeaderMessage_Commit:
		k.commit(body.Commit)
	case *api.LeaderMessage_Released_:
		k.world.reach(pathReleased)
		k.exit()
	}
}

func (k *worker) each(ids []*api.AttemptID, f func(*attempt)) {
	for _, a := range k.attempts {
		if slices.ContainsFunc(
			ids,
			func(id *api.AttemptID) bool { return id.Epoch == a.id.Epoch && id.Number == a.id.Number },
		) {
			f(a)
		}
	}
}

func (a *attempt) enqueue(m *api.LeaderMessage) {
	a.inbox = append(a.inbox, m)
	a.wake()
}

// commit goes on even if the stream ends, as a call to another system may.
func (k *worker) commit(c *api.Commit) {
	w, s := k.world, k.stream
	delay, answers := w.callDelay(2*w.latency, w.spec.CommitTimeout, faultCommitHangs)
	if !answers {
		return
	}
	k.after(delay, func() {
		answer := &api.WorkerMessage_Committed{Token: &api.CommitToken{Sink: c.Sink, Checkpoint: c.Checkpoint}}
		if w.strikes(w.rates.commit, faultCommit) {
			answer.Error = []byte("the commit failed")
		}
		if answer.Error == nil || w.chance(0.5) {
			w.publish(c)
		}
		if k.stream == s {
			k.send(&api.WorkerMessage{Body: &api.WorkerMessage_Committed_{Committed: answer}})
		}
	})
}
