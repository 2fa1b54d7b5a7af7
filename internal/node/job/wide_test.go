package job

import (
	"testing"
	"time"
)

// deployments counts the tasks that each worker was given.
func (r *rig) deployments() map[WorkerID]int {
	counts := map[WorkerID]int{}
	for _, send := range effectsOf[Send](r) {
		counts[send.Worker] += len(send.Message.GetDeploy().GetTasks())
	}
	return counts
}

func TestAWideJobPlacesItsTasksOnceForABurstOfWorkers(t *testing.T) {
	r := newRig(t, sourceSpec(2000))
	for w := range WorkerID(4) {
		r.join(w+1, r.spec)
		r.pass(5 * time.Millisecond)
	}
	r.pass(5 * time.Millisecond)
	for w := range WorkerID(4) {
		equal(t, "tasks of a worker", r.deployments()[w+1], 500)
	}
}

func TestWorkersThatKeepComingDoNotHoldAWideJobBack(t *testing.T) {
	r := newRig(t, sourceSpec(2000))
	for w := range WorkerID(25) {
		r.join(w+1, r.spec)
		r.pass(5 * time.Millisecond)
	}
	equal(t, "tasks deployed", len(r.attempts), 2000)
}
