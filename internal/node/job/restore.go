package job

import (
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/node/job/events"
	"github.com/coordd/coordd/internal/node/job/pending"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

// restore starts a global restore: it ends the epoch, and reconcile proposes the next. Between two epochs it does
// nothing, and neither do its two variants below.
func (j *Job) restore(reason Reason, cause string) {
	if j.epoch == nil {
		return
	}
	j.report(Incident{Kind: KindGlobal, Reason: reason, Cause: cause, Routine: reason == reasonChange})
	j.endEpoch(Close{})
	j.recovery.SetCause(cause)
}

// restoreAfterDelay is restore for a cause that the next epoch may meet again. The regions' own delays end with the
// epoch, so without this one the job would spin.
func (j *Job) restoreAfterDelay(reason Reason, cause string) {
	if j.epoch != nil {
		j.restore(reason, cause)
		j.recovery.Delay(j.now)
	}
}

// restoreAfterFailure is restoreAfterDelay for a failure that counts toward the job's limit.
func (j *Job) restoreAfterFailure(reason Reason, cause string) {
	if j.epoch != nil {
		j.restoreAfterDelay(reason, cause)
		j.countFailure(cause)
	}
}

func (j *Job) countFailure(cause string) {
	if err := j.recovery.Count(j.record, cause); err != nil {
		j.failForGood(err.Error())
	}
}

// failForGood ends the job until someone resumes it. It keeps its checkpoints.
func (j *Job) failForGood(cause string) {
	j.endEpoch(Close{})
	j.recovery.SetFatal(cause)
}

// endEpoch drops the pending checkpoints, cancels every attempt and closes the coordinators. A checkpoint whose
// completion is proposed keeps its files, since the log may yet complete it.
func (j *Job) endEpoch(closing Close) {
	e := j.epoch
	if e == nil {
		return
	}
	for _, c := range e.pending.Abortable() {
		j.dropCheckpoint(c)
		j.clients.Unbind(c.ID())
		j.report(Incident{Kind: KindCheckpoint, Reason: reasonGlobalRestore, Subject: c.String(), Routine: true})
	}
	j.cancelAttempts(e.tasks.Live())
	j.call(e.tasks.Coordinators(), closing)
	j.epoch = nil
}

func (j *Job) proposeFailure() {
	if cause := j.recovery.Fatal(); cause != "" {
		halt := &api.Command_Halt{Cause: []byte(cause)}
		j.propose(&api.Command{Change: &api.Command_Halt_{Halt: halt}}, func(error) { j.recovery.ClearFatal() })
	}
}

// proposeEpoch begins the next epoch through the log. From then on the log rejects the commands of every earlier
// epoch, so no checkpoint can complete behind the one that the new epoch restores.
func (j *Job) proposeEpoch() {
	if j.epoch != nil {
		return
	}
	begin := &api.Command_BeginEpoch{Nonce: j.config.Nonce, Cause: j.recovery.Cause()}
	successor := j.workers.Successor(j.record)
	switch {
	case successor != nil:
		hello := successor.Hello()
		begin.Upgrade, begin.AllowUnmatchedState = hello.Spec, hello.AllowUnmatchedState
		begin.Cause = upgradeCause(successor)
		// The log gets the spec with its defaults resolved, so that what it means never depends on the node that
		// applies it. If the spec no longer fits the job, the log rejects it as declared, and says why.
		if resolved, err := graph.Inherit(hello.Spec, j.record.Spec); err == nil {
			begin.Upgrade = resolved
		}
	case record.AtRest(j.record):
		return
	case !j.due(j.recovery.NotBefore()):
		j.wakeAt(j.recovery.NotBefore())
		return
	}
	j.propose(&api.Command{Change: &api.Command_BeginEpoch_{BeginEpoch: begin}}, func(rejected error) {
		switch {
		case rejected == nil && successor != nil:
			j.recovery.Reset("")
			j.dismissMisfits()
			j.beginEpoch()
		case rejected == nil:
			j.beginEpoch()
		case successor != nil && !isStale(rejected):
			j.dismiss(successor, rejected)
		}
	})
}

// beginEpoch creates the coordinators anew from the latest checkpoint. Every region is down, and reconcile deploys it.
func (j *Job) beginEpoch() {
	table, latest := tasks.NewTable(j.record, j.format()), record.Latest(j.record)
	set := pending.NewSet(table, j.files(), j.record.FirstId)
	j.epoch = &epoch{began: j.now, tasks: table, pending: set, events: events.NewSequencer(len(table.All()), set)}
	j.restoredFrom = latest.GetId()
	j.trend.BeginEpoch(latest)
	j.placement.Invalidate()
	j.outbox.BeginEpoch()
	if j.record.Phase == api.Phase_PHASE_IMPORTING {
		j.emit(Import{Epoch: table.Epoch(), URL: string(j.record.Origin.Url), Checkpoint: j.record.FirstId})
	}
	for _, op := range table.Coordinators() {
		state := tasks.StateOf(latest, op.Name)
		j.emit(Call{Operator: op.Name, Method: Reset{
			Epoch: table.Epoch(), Spec: op, Checkpoint: latest.GetId(),
			State: state.GetCoordinator(), Reports: state.GetReports(), InlineLimit: table.InlineLimit(),
			DiscoverTimeout: graph.DiscoverTimeout(table.Spec()),
		}})
	}
}

// isCurrent reports whether a coordinator belongs to the present epoch. An instance that has been replaced may
// still be running, and all that it says is ignored.
func (j *Job) isCurrent(instance Instance) bool {
	return j.epoch != nil && j.epoch.tasks.Epoch() == instance.Epoch &&
		graph.Operator(j.epoch.tasks.Spec(), instance.Operator).GetCoordinator() != nil
}

func (j *Job) onCoordinatorFailed(in CoordinatorFailed) {
	if !j.isCurrent(in.Instance) {
		return
	}
	cause := fmt.Sprintf("the coordinator of %q failed: %v", in.Operator, in.Err)
	switch {
	case record.Draining(j.record):
		// The last checkpoint has completed, so the job needs its coordinators no more.
		j.report(Incident{Kind: KindGlobal, Reason: reasonCoordinator, Cause: cause})
	case in.Fatal:
		j.report(Incident{Kind: KindGlobal, Reason: reasonCoordinator, Cause: cause})
		j.failForGood(cause)
	case in.StorageMissing:
		// The job waits for the storage. Counting each try would use up its limit of failures within seconds.
		j.restoreAfterDelay(reasonCoordinator, cause)
	default:
		j.restoreAfterFailure(reasonCoordinator, cause)
	}
}
