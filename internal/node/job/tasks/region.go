package tasks

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/node/job/backoff"
	"github.com/coordd/coordd/internal/node/job/roster"
)

// firstEdgeDelay is the first wait after a broken edge. The usual cause is that the worker at the other end died,
// so the wait need only last until the leader notices that too.
const firstEdgeDelay = 10 * time.Millisecond

// Region is the tasks that restart together, because records in flight between them are lost when one fails.
type Region struct {
	tasks []*Task
	// restarting says that the region has had attempts in this epoch, and lost them.
	restarting bool
	restartAt  time.Time
	delay      backoff.Delay
	// edgeBroke says that the present wait follows a broken edge.
	edgeBroke bool
	// tooLarge says that a worker's share did not fit in a message. The region waits for the tasks to be placed anew.
	tooLarge bool
}

// Tasks returns the region's tasks. The caller must not change the slice.
func (r *Region) Tasks() []*Task { return r.tasks }

// Live returns the region's attempts: one for each task, or none.
func (r *Region) Live() []*Attempt { return live(r.tasks) }

// Restarting reports whether the region is down after having been deployed in this epoch.
func (r *Region) Restarting() bool { return r.restarting }

// AnyDown reports whether a region waits to be deployed.
func (t *Table) AnyDown() bool { return len(t.down) > 0 }

// TakeDown queues a region, whose attempts have been forgotten, to be deployed again at once.
func (t *Table) TakeDown(r *Region) {
	r.restarting, r.restartAt, r.edgeBroke = true, time.Time{}, false
	t.down = append(t.down, r)
}

// DelayAfterError postpones the restart of a region whose task failed.
func (t *Table) DelayAfterError(r *Region, now time.Time) {
	r.restartAt = r.delay.Fail(now, backoff.First)
}

// DelayAfterBrokenEdge postpones the restart of a region that lost a connection between two tasks.
func (t *Table) DelayAfterBrokenEdge(r *Region, now time.Time) {
	r.restartAt, r.edgeBroke = r.delay.Fail(now, firstEdgeDelay), true
}

// EndEdgeDelays lets the regions whose edge broke restart at once. Call it when a worker is lost, which explains
// the broken edges.
func (t *Table) EndEdgeDelays() {
	for _, r := range t.down {
		if r.edgeBroke {
			r.restartAt, r.delay = time.Time{}, backoff.Delay{}
		}
	}
}

// RetryTooLarge lets the regions that Deploy refused try again. Call it when the tasks have been placed anew.
func (t *Table) RetryTooLarge() {
	for _, r := range t.down {
		r.tooLarge = false
	}
}

// TakeReady removes and returns the regions that are down and whose delay is over. The caller must Deploy each, or
// end the epoch. next is when the first of the others will be ready, or zero.
func (t *Table) TakeReady(now time.Time) (ready []*Region, next time.Time) {
	t.down = slices.DeleteFunc(t.down, func(r *Region) bool {
		if r.tooLarge {
			return false
		}
		if !r.restartAt.After(now) {
			ready = append(ready, r)
			return true
		}
		if next.IsZero() || r.restartAt.Before(next) {
			next = r.restartAt
		}
		return false
	})
	return ready, next
}

// Deploy gives each task of the region a new attempt on its home worker, and returns the messages that start them
// from a checkpoint, which is nil if none has completed. If one would be too large, it returns an error and no
// message, and the region stays down until RetryTooLarge.
func (t *Table) Deploy(
	r *Region,
	home func(Key) *roster.Worker,
	from *api.Checkpoint,
	committedBelow uint64,
) ([]roster.Message, error) {
	var peers []*api.LeaderMessage_Peer
	for _, task := range r.tasks {
		t.lastAttempt++
		a := &Attempt{ID: &api.AttemptID{Epoch: t.epoch, Number: t.lastAttempt}, Task: task, Worker: home(task.Key)}
		task.attempt, t.attempts[a.ID.Number] = a, a
		t.onWorker[a.Worker]++
		if len(r.tasks) > 1 {
			address := a.Worker.Hello().EdgeAddress
			peers = append(peers, &api.LeaderMessage_Peer{Task: task.Key.proto(), Attempt: a.ID, EdgeAddress: address})
		}
	}

	shapes := make([]*api.LeaderMessage_Shape, len(t.spec.Operators))
	for i, op := range t.spec.Operators {
		shapes[i] = &api.LeaderMessage_Shape{Operator: op.Name, Parallelism: op.Parallelism, KeyGroups: op.KeyGroups}
	}
	var messages []roster.Message
	for _, group := range ByWorker(r.Live()) {
		worker := group[0].Worker
		deploy := &api.LeaderMessage_Deploy{
			Checkpoint:     from.GetId(),
			Shapes:         shapes,
			Peers:          peers,
			InlineLimit:    uint32(t.InlineLimit()),
			CommittedBelow: committedBelow,
		}
		for _, a := range group {
			deploy.Tasks = append(deploy.Tasks, &api.LeaderMessage_Deployment{
				Task: a.Task.Key.proto(), Attempt: a.ID, State: t.dealState(a.Task, from),
			})
		}
		if size := proto.Size(deploy); size > api.MaxMessageSize-api.MaxPayloadSize {
			for _, a := range r.Live() {
				t.Forget(a)
			}
			r.tooLarge, t.down = true, append(t.down, r)
			const tooLarge = "the handles of the %d tasks on worker %s take %d bytes, more than one message holds; " +
				"the job waits until you add workers, or rescale it nearer to the old parallelism"
			return nil, fmt.Errorf(tooLarge, len(group), worker.Name(), size)
		}
		body := &api.LeaderMessage{Body: &api.LeaderMessage_Deploy_{Deploy: deploy}}
		messages = append(messages, roster.Message{To: worker, Body: body})
	}
	r.restarting = false
	return messages, nil
}

// dealtState is a checkpoint's pieces by operator and subtask. It is kept so that many regions restoring the same
// checkpoint deal it out only once.
type dealtState struct {
	checkpoint uint64
	pieces     map[string][][]*api.Piece
}

func (t *Table) dealState(task *Task, from *api.Checkpoint) []*api.LeaderMessage_Restore {
	if t.dealt.pieces == nil || t.dealt.checkpoint != from.GetId() {
		t.dealt = dealtState{checkpoint: from.GetId(), pieces: map[string][][]*api.Piece{}}
		for _, op := range t.spec.Operators {
			t.dealt.pieces[op.Name] = checkpoint.Deal(StateOf(from, op.Name), int(op.Parallelism))
		}
	}
	var state []*api.LeaderMessage_Restore
	for _, op := range task.Chain.Operators {
		if pieces := t.dealt.pieces[op.Name][task.Key.Index]; len(pieces) > 0 {
			state = append(state, &api.LeaderMessage_Restore{Operator: op.Name, Pieces: pieces})
		}
	}
	return state
}

// StateOf returns an operator's part of a checkpoint, or nil.
func StateOf(c *api.Checkpoint, operator string) *api.OperatorState {
	for _, op := range c.GetOperators() {
		if op.Name == operator {
			return op
		}
	}
	return nil
}
