package job

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/filekey"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/record"
)

// rig drives one job against the real state machine. The test plays workers and coordinators.
type rig struct {
	t     *testing.T
	spec  *api.JobSpec
	state *fsm.State
	job   *Job
	now   time.Time
	wake  time.Time
	terms uint64
	// format is the cluster's.
	format uint32

	// slowLog keeps a proposal waiting until commit is called.
	slowLog  bool
	proposal *api.Command
	commands int
	// slowCoordinators leaves their snapshots to the test.
	slowCoordinators bool

	effects []Effect
	// attempts holds each task's latest deployment, by "head/index".
	attempts map[string]deployed
}

type deployed struct {
	worker WorkerID
	*api.LeaderMessage_Deployment
	checkpoint uint64
}

func sourceSpec(parallelism uint32) *api.JobSpec {
	return &api.JobSpec{Name: "j", Operators: []*api.OperatorSpec{
		{Name: "read", Parallelism: parallelism, Coordinator: &api.CoordinatorSpec{Kind: "source"}},
		{Name: "write", Inputs: []*api.Input{{Operator: "read"}}, Commits: true},
	}, Checkpoints: &api.CheckpointSettings{}}
}

func keyedSpec() *api.JobSpec {
	spec := sourceSpec(1)
	spec.Operators[1].Inputs[0].Keyed = true
	spec.Operators[1].Coordinator = &api.CoordinatorSpec{Kind: "custom"}
	return spec
}

func newRig(t *testing.T, spec *api.JobSpec) *rig {
	r := &rig{t: t, spec: spec, state: fsm.New(), now: time.Unix(1_700_000_000, 0), attempts: map[string]deployed{}}
	r.format = format.Highest
	r.apply(&api.Command{Change: &api.Command_Create_{Create: &api.Command_Create{Spec: spec}}})
	r.elect()
	return r
}

// running is a job on one worker, with checkpoint 1 complete and nothing recorded.
func running(t *testing.T, spec *api.JobSpec) *rig {
	r := newRig(t, spec)
	r.join(1, spec)
	r.runAll()
	r.ackAll(1)
	r.wantLatest(1)
	r.effects = nil
	return r
}

func (r *rig) apply(cmd *api.Command) fsm.Result {
	r.t.Helper()
	parts, err := fsm.Encode(cmd, r.format)
	if err != nil {
		r.t.Fatal(err)
	}
	var result any
	for _, data := range parts {
		if result, err = r.state.Apply(data); err != nil {
			r.t.Fatal(err)
		}
	}
	r.commands++
	return result.(fsm.Result)
}

// elect drops the machine with whatever it knew, as a leader change does.
func (r *rig) elect() {
	r.terms++
	r.proposal, r.attempts = nil, map[string]deployed{}
	r.job = New(r.record(), Config{ClusterID: "c", Nonce: r.terms, Format: func() uint32 { return r.format }}, r.now)
	r.step(Tick{})
}

func (r *rig) record() *api.JobRecord { return r.state.Job("j") }

func (r *rig) step(in Input) {
	var effects []Effect
	effects, r.wake = r.job.Step(r.now, in)
	r.effects = append(r.effects, effects...)
	var snapshots []Call
	for _, effect := range effects {
		switch e := effect.(type) {
		case Propose:
			if r.proposal != nil {
				r.t.Fatal("two commands are in flight")
			}
			r.proposal = e.Command
		case Send:
			for _, d := range e.Message.GetDeploy().GetTasks() {
				r.attempts[fmt.Sprintf("%s/%d", d.Task.Head, d.Task.Index)] = deployed{
					e.Worker,
					d,
					e.Message.GetDeploy().Checkpoint,
				}
			}
		case Call:
			if _, ok := e.Method.(Snapshot); ok && !r.slowCoordinators {
				snapshots = append(snapshots, e)
			}
		}
	}
	for _, call := range snapshots {
		r.snapshot(call.Operator, call.Method.(Snapshot).Checkpoint)
	}
	if r.proposal != nil && !r.slowLog {
		r.commit()
	}
}

func (r *rig) commit() {
	result := r.apply(r.proposal)
	r.proposal = nil
	if len(result.Garbage) > 0 {
		r.effects = append(r.effects, Discard{Keys: result.Garbage})
	}
	r.step(Applied{Record: result.Record, Err: result.Err})
}

// pass moves the clock, and ticks only when the job has asked for it.
func (r *rig) pass(d time.Duration) {
	end := r.now.Add(d)
	for !r.wake.IsZero() && !r.wake.After(end) {
		r.now = r.wake
		r.step(Tick{})
	}
	r.now = end
}

func (r *rig) instance(operator string) Instance {
	return Instance{Operator: operator, Epoch: r.job.record.Epoch}
}

func (r *rig) snapshot(operator string, id uint64) {
	r.step(CoordinatorCaptured{Instance: r.instance(operator), Checkpoint: id})
	r.step(CoordinatorStored{Instance: r.instance(operator), Checkpoint: id})
}

func (r *rig) event(operator, task, payload string) {
	r.step(
		CoordinatorEvent{
			Instance: r.instance(operator),
			Attempt:  r.attempts[task].Attempt.Number,
			Payload:  []byte(payload),
		},
	)
}

func (r *rig) join(w WorkerID, spec *api.JobSpec, held ...*api.TaskID) {
	r.step(
		WorkerJoined{
			Worker: w,
			Hello:  &api.WorkerMessage_Hello{Name: fmt.Sprint("w", w), Spec: spec, EdgeAddress: "edge", Held: held},
		},
	)
}

func (r *rig) say(task string, m *api.WorkerMessage) { r.sayAs(r.attempts[task], m) }

func (r *rig) sayAs(d deployed, m *api.WorkerMessage) {
	m.Attempt = d.Attempt
	r.step(WorkerSaid{Worker: d.worker, Messages: []*api.WorkerMessage{m}})
}

func (r *rig) tasks() []string {
	var names []string
	for name := range r.attempts {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func (r *rig) runAll() {
	for _, task := range r.tasks() {
		r.say(task, &api.WorkerMessage{Body: &api.WorkerMessage_Running_{Running: &api.WorkerMessage_Running{}}})
	}
}

func ackOf(id uint64, parts ...*api.WorkerMessage_OperatorAck) *api.WorkerMessage {
	return &api.WorkerMessage{
		Body: &api.WorkerMessage_Ack_{Ack: &api.WorkerMessage_Ack{Checkpoint: id, Operators: parts}},
	}
}

func (r *rig) ackAll(id uint64) {
	for _, task := range r.tasks() {
		r.say(task, ackOf(id))
	}
}

func (r *rig) fail(task string, kind api.WorkerMessage_Failed_Kind, cause string) {
	r.say(
		task,
		&api.WorkerMessage{
			Body: &api.WorkerMessage_Failed_{Failed: &api.WorkerMessage_Failed{Kind: kind, Cause: []byte(cause)}},
		},
	)
}

func (r *rig) decline(task string, id uint64) {
	r.say(
		task,
		&api.WorkerMessage{
			Body: &api.WorkerMessage_Decline_{
				Decline: &api.WorkerMessage_Decline{Checkpoint: id, Reason: []byte("no room")},
			},
		},
	)
}

func (r *rig) idle(task string, events uint64) {
	r.say(task, &api.WorkerMessage{Body: &api.WorkerMessage_Idle_{Idle: &api.WorkerMessage_Idle{Events: events}}})
}

func (r *rig) answerCommit(w WorkerID, c *api.Commit, failure string) {
	r.step(
		WorkerSaid{
			Worker: w,
			Messages: []*api.WorkerMessage{{Body: &api.WorkerMessage_Committed_{Committed: &api.WorkerMessage_Committed{
				Token: &api.CommitToken{Sink: c.Sink, Checkpoint: c.Checkpoint}, Error: []byte(failure),
			}}}},
		},
	)
}

func (r *rig) operate(ticket Ticket, op *api.Operation) {
	op.DeadlineUnixMicros = r.now.Add(time.Minute).UnixMicro()
	r.step(Requested{Ticket: ticket, Operation: op, Timeout: time.Minute})
}

// pendingID is the newest pending checkpoint.
func (r *rig) pendingID() uint64 {
	r.t.Helper()
	pending := r.job.Status(r.now).Pending
	if len(pending) == 0 {
		r.t.Fatal("no checkpoint is pending")
	}
	return pending[len(pending)-1].Id
}

// next waits for the next periodic checkpoint.
func (r *rig) next() uint64 {
	r.t.Helper()
	r.pass(time.Second)
	return r.pendingID()
}

func (r *rig) wantLatest(id uint64) {
	r.t.Helper()
	if got := record.Latest(r.record()).GetId(); got != id {
		r.t.Fatalf("the latest checkpoint is %d, want %d", got, id)
	}
}

func (r *rig) wantState(state api.JobState) {
	r.t.Helper()
	if got := r.job.State(); got != state {
		r.t.Fatalf("the job is %v, want %v", got, state)
	}
}

func effectsOf[E Effect](r *rig) (found []E) {
	for _, effect := range r.effects {
		if e, ok := effect.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

func callsOf[M Method](r *rig) (found []M) {
	for _, call := range effectsOf[Call](r) {
		if m, ok := call.Method.(M); ok {
			found = append(found, m)
		}
	}
	return found
}

func sent[M any](r *rig, get func(*api.LeaderMessage) *M) (found []*M) {
	for _, send := range effectsOf[Send](r) {
		if m := get(send.Message); m != nil {
			found = append(found, m)
		}
	}
	return found
}

// line is the events and triggers that a task's attempt was sent, in order.
func (r *rig) line(task string) (line []string) {
	own := func(id *api.AttemptID) bool { return proto.Equal(id, r.attempts[task].Attempt) }
	for _, send := range effectsOf[Send](r) {
		if e := send.Message.GetEvent(); e != nil && own(e.Attempt) {
			line = append(line, string(e.Payload))
		}
		if trigger := send.Message.GetTrigger(); slices.ContainsFunc(trigger.GetAttempts(), own) {
			line = append(line, fmt.Sprint("trigger ", trigger.Checkpoint))
		}
	}
	return line
}

// deleted is the files that the shell would delete.
func (r *rig) deleted() (keys []string) {
	for _, discard := range effectsOf[Discard](r) {
		keys = append(keys, slices.DeleteFunc(slices.Clone(discard.Keys), r.state.Referenced)...)
	}
	return keys
}

func key(checkpoint uint64, name string) string { return filekey.Prefix("c", 1, checkpoint) + name }

func files(keys ...string) *api.WorkerMessage_OperatorAck {
	part := &api.WorkerMessage_OperatorAck{Operator: "write"}
	for _, k := range keys {
		part.Pieces = append(part.Pieces, &api.Piece{Name: "s", End: 1, File: &api.FileHandle{Key: k, Size: 1}})
	}
	return part
}

func tagged(tags ...uint64) (items []*api.Tagged) {
	for _, tag := range tags {
		items = append(items, &api.Tagged{Checkpoint: tag, Payload: fmt.Append(nil, "of ", tag)})
	}
	return items
}

func committables(tags ...uint64) *api.WorkerMessage_OperatorAck {
	return &api.WorkerMessage_OperatorAck{Operator: "write", Committables: tagged(tags...)}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatalf("%s: got %s, want %s", what, g, w)
	}
}

func items(c *api.Commit) string { return fmt.Sprintf("%s", c.Items) }
