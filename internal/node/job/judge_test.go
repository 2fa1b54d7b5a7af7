package job

import (
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/counter"
	"github.com/coordd/coordd/internal/node/job/backoff"
)

func (r *rig) wantHealth(status, task, cause string) {
	r.t.Helper()
	h := r.job.Summary(r.now).Health
	if h.Status != status || h.Task != task || !strings.Contains(h.Cause, cause) || task != "" && h.Worker == "" {
		r.t.Errorf("the health is %v, want %s in %q, with a worker and %q", h, status, task, cause)
	}
}

// checkpoints completes one each second, with what part gives for it.
func (r *rig) checkpoints(n int, part func(i int) *api.WorkerMessage_OperatorAck) {
	for i := range n {
		id := r.next()
		for _, task := range r.tasks() {
			r.say(task, ackOf(id, part(i)))
		}
	}
}

func nothing(int) *api.WorkerMessage_OperatorAck {
	return &api.WorkerMessage_OperatorAck{Operator: "read"}
}

func TestAStuckCheckpointNamesItsTaskAndKeepsItsBreakdown(t *testing.T) {
	r := running(t, sourceSpec(2))
	id := r.next()
	r.say("read/0", ackOf(id))
	r.pass(9 * time.Second)
	r.wantHealth("ok", "", "")
	r.pass(time.Second)
	r.wantHealth("stuck", "read/1", "waits for read/1")

	late := ackOf(id)
	late.GetAck().Timings = &api.Timings{Upload: 10e6}
	r.say("read/1", late)
	r.ackAll(r.pendingID())
	r.checkpoints(2, nothing)
	r.wantHealth("ok", "", "")
	slowest := r.job.Status(r.now).SlowestCheckpoint
	equal(t, "the slowest", []any{slowest.Checkpoint, slowest.Tasks[0].Name}, []any{id, "read/1"})
}

func TestAJobThatKeepsFailingIsRestartingUntilItHasRunForAWhile(t *testing.T) {
	r := running(t, sourceSpec(2))
	for range 3 {
		r.wantHealth("ok", "", "")
		r.fail("read/1", userError, "exit status 3\n\tat a line\nno such column")
		r.pass(backoff.First * 8)
		r.runAll()
		r.ackAll(r.next())
	}
	r.wantHealth("restarting", "read/1", "exit status 3 no such column")
	r.checkpoints(60, nothing)
	r.wantHealth("ok", "", "")

	r.fail("read/0", api.WorkerMessage_Failed_KIND_FATAL, "bad schema")
	r.wantHealth("failed", "read/0", "bad schema")
	failures := r.job.Status(r.now).Failures
	equal(t, "fatal", []bool{failures[0].Fatal, failures[len(failures)-1].Fatal}, []bool{false, true})
}

func TestAFailingCommitAndAMissingWorkerShow(t *testing.T) {
	r := running(t, quietSpec())
	r.commitOne()
	commit := sent(r, (*api.LeaderMessage).GetCommit)[0]
	r.answerCommit(1, commit, "permission denied")
	r.wantHealth("failing-commits", "", "permission denied")
	r.pass(time.Second)
	r.answerCommit(1, commit, "")
	r.wantHealth("ok", "", "")
	r.step(WorkerLost{Worker: 1})
	r.pass(time.Minute)
	r.wantHealth("waiting", "", "no worker")
}

func TestRejectsAndAGrowingBacklogShowWhileTheyLast(t *testing.T) {
	r := running(t, sourceSpec(1))
	part := func(rejected, backlog int) *api.WorkerMessage_OperatorAck {
		return &api.WorkerMessage_OperatorAck{
			Operator: "read", Pieces: []*api.Piece{counter.Piece("records_rejected", uint64(rejected))},
			Lag: &api.WorkerMessage_Lag{Records: uint64(backlog)},
		}
	}
	r.checkpoints(30, func(i int) *api.WorkerMessage_OperatorAck { return part(2, 100+i) })
	r.wantHealth("rejecting", "", "rejected 2")
	r.checkpoints(60, func(i int) *api.WorkerMessage_OperatorAck { return part(2, 200+i) })
	r.wantHealth("lagging", "", "grows faster")
	r.checkpoints(300, func(i int) *api.WorkerMessage_OperatorAck { return part(2, 300-i) })
	r.wantHealth("ok", "", "rejected 2")

	r.elect()
	r.join(1, r.spec, &api.TaskID{Head: "read"})
	r.runAll()
	r.checkpoints(3, func(int) *api.WorkerMessage_OperatorAck { return part(2, 0) })
	r.wantHealth("ok", "", "rejected 2")
}
