package servertest_test

import (
	"testing"

	"github.com/coordd/coordd/server/servertest"
	"github.com/coordd/coordd/worker"
)

// The function is the body of a test of yours. It needs a [testing.T], so this example only compiles.
func Example() {
	_ = func(t *testing.T, job *worker.Job, endInput func()) {
		c := servertest.Start(t, servertest.Config{})
		w := c.Run(job)

		c.Checkpoint("ingest")
		c.FailTask("ingest", "table", 0)
		c.Checkpoint("ingest")
		c.ChangeLeader()

		// A job that has finished takes no faults, so its input ends only now.
		endInput()
		if err := w.Wait(); err != nil {
			t.Fatal(err)
		}
		// Compare the job's output with its input here.
	}
}
