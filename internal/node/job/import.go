package job

import (
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
)

// onImported turns the savepoint that was copied in into the job's first checkpoint.
func (j *Job) onImported(in Imported) {
	if j.epoch == nil || j.epoch.tasks.Epoch() != in.Epoch || j.record.Phase != api.Phase_PHASE_IMPORTING {
		return
	}
	spec, saved, err := j.record.Spec, in.Savepoint, in.Err
	if err == nil {
		err = graph.Match(spec, saved.Checkpoint.GetOperators(), saved.Outbox, j.record.Origin.AllowUnmatchedState)
	}
	if err != nil {
		j.failImport(err)
		return
	}
	first := &api.Checkpoint{Id: j.record.FirstId, Epoch: in.Epoch, TriggeredUnixMicros: j.now.UnixMicro()}
	if saved.Checkpoint.GetKind() == api.CheckpointKind_CHECKPOINT_KIND_FINAL {
		first.Kind = api.CheckpointKind_CHECKPOINT_KIND_FINAL
	}
	for _, op := range saved.Checkpoint.GetOperators() {
		if graph.Operator(spec, op.Name) != nil {
			first.Operators = append(first.Operators, op)
		}
	}
	j.epoch.imported = &api.Command_Complete{
		Checkpoint:  first,
		Imported:    graph.Committable(spec, saved.Outbox),
		ClusterId:   j.config.ClusterID,
		SplitOrders: saved.SplitOrders,
	}
}

func (j *Job) proposeImport() {
	complete := j.epoch.imported
	j.epoch.imported = nil
	j.propose(&api.Command{Change: &api.Command_Complete_{Complete: complete}}, func(rejected error) {
		switch {
		case rejected == nil:
			j.restore(reasonChange, "start from a savepoint")
		case !isStale(rejected) && j.record.Phase == api.Phase_PHASE_IMPORTING:
			j.failImport(rejected)
		}
	})
}

func (j *Job) failImport(err error) {
	const advice = "mend it and resume the job, or delete the job and start it from another"
	j.failForGood(fmt.Sprintf("cannot start from the savepoint %q: %v; %s", j.record.Origin.Url, err, advice))
}
