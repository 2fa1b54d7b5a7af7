package job

import (
	"testing"
	"time"

	"github.com/coordd/coordd/api"
)

func TestRestoresBackOffWhileTheFinalCheckpointKeepsFailing(t *testing.T) {
	r := running(t, sourceSpec(1))
	for _, delay := range []time.Duration{firstRestartDelay, 2 * firstRestartDelay, 4 * firstRestartDelay} {
		r.idle("read/0", 0)
		r.wantState(api.JobState_JOB_STATE_STOPPING)
		epoch := r.record().Epoch
		r.fail("read/0", api.WorkerMessage_Failed_KIND_ERROR, "the end hook failed")
		r.pass(delay - time.Millisecond)
		equal(t, "epoch before the delay", r.record().Epoch, epoch)
		r.pass(time.Millisecond)
		equal(t, "epoch after it", r.record().Epoch, epoch+1)
		r.runAll()
		r.ackAll(r.pendingID())
	}
	equal(t, "counted failures", r.record().Failures, 3)
}
