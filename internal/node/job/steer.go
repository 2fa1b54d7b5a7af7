package job

import (
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job/roster"
)

func speaks(w *roster.Worker, feature string) bool {
	return slices.Contains(w.Hello().Features, feature)
}

// announceOrders gives each worker the split orders in force. That must come before any deploy: an attempt that read
// without them would pass a pause, and one with an older list would repeat a seek that its checkpoint holds.
func (j *Job) announceOrders() {
	if len(j.record.SplitOrders) == 0 {
		return
	}
	inForce := j.live.Orders.Follow(j.record.SplitOrders)
	if len(inForce) > 0 {
		for w := j.deafWorker(); w != nil; w = j.deafWorker() {
			j.dismiss(w, refusal.New(refusal.Conflict, "job %[1]q has split orders in force, and this worker is of a "+
				"release that would ignore them; build it anew, or end the orders that `coordd job show %[1]s` lists",
				j.record.Spec.Name))
		}
	}
	for w := range j.workers.All() {
		if j.live.Orders.Tell(w) && speaks(w, api.FeatureOrders) {
			orders := &api.LeaderMessage_Orders{Orders: inForce}
			j.send(w, &api.LeaderMessage{Body: &api.LeaderMessage_Orders_{Orders: orders}})
		}
	}
}

// deafWorker returns a worker that may run the job's tasks and does not obey split orders, or nil.
func (j *Job) deafWorker() *roster.Worker {
	return j.workers.Find(func(w *roster.Worker) bool {
		return !speaks(w, api.FeatureOrders) && (w.Revision() >= j.record.Spec.Revision || j.attemptsOn(w) > 0)
	})
}

// CheckSteerable refuses a split order that one of the job's workers would not obey.
func (j *Job) CheckSteerable() error {
	if w := j.deafWorker(); w != nil {
		return refusal.New(refusal.Conflict,
			"worker %s is of a release that cannot steer splits; build the job's workers anew", w.Name())
	}
	return nil
}

// Placed is a subtask's attempt, as the shell needs it to put a question to its worker.
type Placed struct {
	Attempt *api.AttemptID
	Running bool
	Worker  WorkerID
	Name    string
	// Answers says that the worker answers questions.
	Answers bool
}

// Placements returns the attempts of an operator's subtasks by index. Those that have none are nil.
func (j *Job) Placements(operator *api.OperatorSpec) []*Placed {
	placed := make([]*Placed, operator.Parallelism)
	if !j.active() {
		return placed
	}
	chain := j.epoch.tasks.Graph().ChainOf(operator.Name)
	for _, a := range j.epoch.tasks.Live() {
		if index := a.Task.Key.Index; a.Task.Chain == chain && index < len(placed) {
			placed[index] = &Placed{
				Attempt: a.ID, Running: a.Running(), Worker: a.Worker.ID(), Name: a.Worker.Name(),
				Answers: speaks(a.Worker, api.FeatureFigures),
			}
		}
	}
	return placed
}
