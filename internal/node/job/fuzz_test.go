package job

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/node/job/backoff"
)

// midway is a job on worker 1 with a file in checkpoint 2, a commit under way and checkpoint 3 pending.
func midway(t *testing.T) *rig {
	r := running(t, keyedSpec())
	part := files(key(r.next(), "kept"))
	part.Committables = tagged(2)
	r.say("read/0", ackOf(2))
	r.say("write/0", ackOf(2, part))
	r.wantLatest(2)
	r.next()
	return r
}

func seedFrames(f *testing.F) {
	const read, write = 1, 2
	by := func(attempt uint64, m *api.WorkerMessage) *api.WorkerMessage {
		m.Attempt = &api.AttemptID{Epoch: 1, Number: attempt}
		return m
	}
	failed := func(kind api.WorkerMessage_Failed_Kind) *api.WorkerMessage {
		return by(
			write,
			&api.WorkerMessage{
				Body: &api.WorkerMessage_Failed_{Failed: &api.WorkerMessage_Failed{Kind: kind, Cause: []byte("\xff")}},
			},
		)
	}
	full := files(key(2, "kept"), key(3, "new"))
	full.Committables, full.Reports = tagged(2, 3), tagged(3)
	full.Pieces = append(full.Pieces, &api.Piece{Name: "k", Keyed: true, Start: 1, End: 5, Inline: []byte("x")})
	first, second := by(read, ackOf(3)), by(write, ackOf(3, full))
	for _, messages := range [][]*api.WorkerMessage{
		{first, second, second, failed(api.WorkerMessage_Failed_KIND_ERROR)},
		{first, second, failed(api.WorkerMessage_Failed_KIND_FATAL)},
		{second, failed(api.WorkerMessage_Failed_KIND_EDGE), first},
		{by(9, ackOf(3, full)), by(9, ackOf(2, full)), first, second},
		{first, by(write, ackOf(3, files(key(1, "gone"), "../x")))},
		{second, by(read, &api.WorkerMessage{Body: &api.WorkerMessage_Decline_{Decline: &api.WorkerMessage_Decline{Checkpoint: 3}}})},
		{first, second, by(read, &api.WorkerMessage{Body: &api.WorkerMessage_Idle_{}}), by(read, ackOf(4)), by(write, ackOf(4))},
		{by(read, &api.WorkerMessage{Body: &api.WorkerMessage_Request_{Request: &api.WorkerMessage_Request{Operator: "read"}}})},
		{{Body: &api.WorkerMessage_Committed_{Committed: &api.WorkerMessage_Committed{Token: &api.CommitToken{Sink: "c/1/write", Checkpoint: 2}, Error: []byte("e")}}}},
		{{Body: &api.WorkerMessage_Hello_{Hello: &api.WorkerMessage_Hello{Name: "w1", Spec: keyedSpec(), Held: []*api.TaskID{{Head: "read", Index: 7}}}}}},
		{{Body: &api.WorkerMessage_Leaving_{}}, first, second},
	} {
		data, err := proto.Marshal(&api.WorkerFrame{Messages: messages})
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data, uint8(0))
		f.Add(data, uint8(0xff))
	}
}

// Whatever a worker says, no file that a checkpoint names is deleted, and the next worker can go on.
// Each bit of pace lets the log catch up after one message.
func FuzzWorkerFrame(f *testing.F) {
	seedFrames(f)
	f.Fuzz(func(t *testing.T, data []byte, pace uint8) {
		var frame api.WorkerFrame
		// The shell refuses unknown fields in what is stored, and ignores them elsewhere.
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &frame) != nil {
			return
		}
		r := midway(t)
		equal(t, "the attempt that the seeds speak for", r.attempts["write/0"].Attempt.Number, 2)
		var gone []string
		audit := func() {
			gone, r.effects = append(gone, r.deleted()...), nil
			if i := slices.IndexFunc(gone, r.state.Referenced); i >= 0 {
				t.Fatalf("%s was deleted, and a checkpoint names it", gone[i])
			}
		}
		catchUp := func() {
			for r.proposal != nil {
				r.commit()
				audit()
			}
		}

		r.slowLog = true
		mayEnd := false
		for i, m := range frame.Messages {
			mayEnd = mayEnd || m.GetIdle() != nil || m.GetCommitted().GetFatal() ||
				m.GetFailed().GetKind() == api.WorkerMessage_Failed_KIND_FATAL
			if hello := m.GetHello(); i == 0 && fits(hello) {
				r.step(WorkerJoined{Worker: 2, Hello: hello})
			} else {
				r.step(WorkerSaid{Worker: 1, Messages: []*api.WorkerMessage{m}})
			}
			audit()
			if pace>>(i%8)&1 == 1 {
				catchUp()
			}
		}
		r.step(WorkerLost{Worker: 1})
		r.step(WorkerLost{Worker: 2})
		audit()
		catchUp()
		r.slowLog = false

		if r.record().Phase == api.Phase_PHASE_ACTIVE {
			r.checkpointOn(3)
			audit()
		} else if !mayEnd {
			t.Fatalf("the job is in %v, which the worker did not ask for", r.record().Phase)
		}
		var snapshot bytes.Buffer
		if _, err := r.state.Snapshot().WriteTo(&snapshot); err != nil {
			t.Fatal(err)
		}
		if err := fsm.New().Restore(&snapshot); err != nil {
			t.Fatalf("no replica can load the state: %v", err)
		}
	})
}

// fits reports whether the shell would pass the hello on, and it asks for no upgrade.
func fits(hello *api.WorkerMessage_Hello) bool {
	if hello.GetSpec().GetName() != "j" || hello.Spec.Revision > 0 {
		return false
	}
	_, err := graph.Normalize(hello.Spec)
	return err == nil
}

// checkpointOn has a new worker take all tasks and complete a checkpoint.
func (r *rig) checkpointOn(w WorkerID) {
	before := record.Latest(r.record()).GetId()
	clear(r.attempts)
	r.join(w, r.spec)
	r.pass(backoff.Max + time.Second)
	r.runAll()
	id := r.next()
	r.ackAll(id)
	r.wantLatest(id)
	if id <= before {
		r.t.Fatalf("checkpoint %d followed %d", id, before)
	}
}
