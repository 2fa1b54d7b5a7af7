package job

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/filekey"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/node/job/pending"
)

// handles returns a part with files of checkpoint 2, whose pieces take about that many bytes.
func handles(bytes int) *api.WorkerMessage_OperatorAck {
	part := &api.WorkerMessage_OperatorAck{Operator: "write"}
	meta := make([]byte, api.MaxMetaSize)
	for i := range bytes / len(meta) {
		file := &api.FileHandle{Key: fmt.Sprint(filekey.Prefix("c", 1, 2), i), Size: 1}
		part.Pieces = append(part.Pieces, &api.Piece{Name: "s", End: 1, File: file, Meta: meta})
	}
	return part
}

func TestTheLimitsOfACheckpointFollowTheFormat(t *testing.T) {
	output := committables(2, 2, 2, 2, 2, 2, 2, 2)
	for _, item := range output.Committables {
		item.Payload = make([]byte, api.MaxPayloadSize)
	}
	tiny := &api.WorkerMessage_OperatorAck{Operator: "write", Pieces: make([]*api.Piece, pending.MaxItems+1)}
	piece := &api.Piece{Name: "s"}
	for i := range tiny.Pieces {
		tiny.Pieces[i] = piece
	}
	for _, c := range []struct {
		format uint32
		part   *api.WorkerMessage_OperatorAck
		cause  string
	}{
		{format.V1, handles(pending.MaxSizeV1), "coordd cluster upgrade"},
		{format.V2, handles(pending.MaxSizeV1), ""},
		{format.V2, handles(pending.MaxSize), fmt.Sprint("over ", pending.MaxSize)},
		{format.V2, handles(pending.MaxTaskSize), "the limit of one task"},
		{format.V2, output, "its committables take over"},
		{format.V2, tiny, fmt.Sprint("is ", pending.MaxItems)},
	} {
		r := running(t, sourceSpec(1))
		r.format = c.format
		r.say("read/0", ackOf(r.next(), c.part))
		if c.cause == "" {
			r.wantLatest(2)
			continue
		}
		r.wantLatest(1)
		if cause := string(r.job.Status(r.now).Failures[0].Cause); !strings.Contains(cause, c.cause) {
			t.Errorf("got %q, want %q", cause, c.cause)
		}
	}
}

func TestUnchangedPiecesStayOutOfTheLogOnceTheClusterIsUpgraded(t *testing.T) {
	r := running(t, sourceSpec(1))
	part := handles(50 << 10)
	r.say("read/0", ackOf(r.next(), part))
	for _, c := range []struct{ format, logged uint32 }{{format.V1, 50}, {format.V2, 0}} {
		r.format, r.effects = c.format, nil
		id := r.next()
		r.say("read/0", ackOf(id, part))
		r.wantLatest(id)
		logged := uint32(0)
		for _, p := range effectsOf[Propose](r) {
			for range checkpoint.Files(p.Command.GetComplete().GetCheckpoint()) {
				logged++
			}
		}
		equal(t, "handles in the log", logged, c.logged)
		stored := record.Latest(r.record()).Operators[1].Subtasks[0]
		if !proto.Equal(stored, &api.SubtaskState{Pieces: part.Pieces, Timings: stored.Timings}) {
			t.Fatalf("format %d stored other pieces than the task sent", c.format)
		}
	}
}

func TestARegionTooLargeForItsWorkersWaitsForMore(t *testing.T) {
	spec := sourceSpec(1)
	spec.Operators[1].Inputs[0].Keyed, spec.Operators[1].Parallelism = true, 3
	r := running(t, spec)
	id := r.next()
	r.say("read/0", ackOf(id))
	for i := range 3 {
		r.say(fmt.Sprint("write/", i), ackOf(id, handles(6<<20)))
	}
	r.wantLatest(id)

	r.elect()
	r.join(1, spec)
	r.pass(time.Minute)
	status := r.job.Status(r.now)
	equal(t, "phase", r.record().Phase, api.Phase_PHASE_ACTIVE)
	equal(t, "tasks deployed on one worker", len(r.attempts), 0)
	if len(status.Failures) != 1 || !strings.Contains(string(status.Failures[0].Cause), "add workers") {
		t.Fatalf("the failures are %v", status.Failures)
	}

	r.join(2, spec)
	equal(t, "tasks deployed on two", len(r.attempts), 4)
	equal(t, "checkpoint restored", r.attempts["write/2"].checkpoint, id)
}
