package job

import (
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job/operations"
	"github.com/coordd/coordd/internal/node/job/recovery"
)

// advanceOperations does what the operations need apart from commands: it answers those that have ended, fails
// those past their deadline, and has pinned savepoints copied out.
func (j *Job) advanceOperations() {
	for _, op := range j.record.Operations {
		if op.Ended {
			j.forgetOperation(op.Id)
			j.answerOperation(op)
			continue
		}
		j.operations.Track(op)
		switch deadline := time.UnixMicro(op.DeadlineUnixMicros); {
		case j.operations.Decided(op.Id):
		case j.due(deadline):
			j.operations.Expire(j.record, op)
			if op.Kind == api.OperationKind_OPERATION_KIND_STOP {
				j.abortUnwantedStop()
			}
		default:
			j.wakeAt(deadline)
			if op.Pinned != nil && !j.operations.Exporting(op.Id) {
				j.operations.StartExport(op.Id)
				j.emit(Export{URL: string(op.Url), Savepoint: op.Pinned})
			}
		}
	}
}

func (j *Job) forgetOperation(id string) {
	if wasExporting := j.operations.Forget(id); wasExporting {
		j.emit(CancelExport{Operation: id})
	}
}

func (j *Job) answerOperation(op *api.Operation) {
	for _, request := range j.clients.TakeOperation(op.Id) {
		answer := Reply{Ticket: request.Ticket, Checkpoint: op.Checkpoint, Order: op.SplitOrder}
		if len(op.Error) > 0 {
			answer.Err = refusal.New(refusal.Conflict, "%s", op.Error)
		} else {
			answer.Older = j.freshness.Older(j.record, op, request.Timeout)
		}
		j.emit(answer)
	}
}

// abortUnwantedStop aborts the checkpoint of a stop that has failed. Otherwise the job would stop after its client
// was told that it had not.
func (j *Job) abortUnwantedStop() {
	if j.epoch == nil || j.operations.StopWanted(j.record) {
		return
	}
	if c := j.epoch.pending.Ending(); c != nil && !c.Proposed() && c.Kind() == api.CheckpointKind_CHECKPOINT_KIND_STOP {
		j.abort(c, abortCause{reason: reasonStopExpired, text: "the stop passed its deadline", harmless: true})
	}
}

// proposeOperation proposes the next command of the oldest operation that needs one.
func (j *Job) proposeOperation() {
	for _, op := range j.record.Operations {
		if j.inFlight != nil {
			return
		}
		next := j.operations.NextStep(j.record, op)
		if (next == operations.PinLatestIfStuck || next == operations.HaltIfStuck) && !j.stuck() {
			j.wakeWhenStuck()
			continue
		}
		switch next {
		case operations.End:
			failure := recovery.Clip(j.operations.Failure(op.Id))
			end := &api.Command_EndOperation{Operation: op.Id, Error: []byte(failure)}
			j.propose(&api.Command{Change: &api.Command_EndOperation_{EndOperation: end}}, ignoreOutcome)
		case operations.PinLatest, operations.PinLatestIfStuck:
			j.proposePin(op)
		case operations.HaltIfStuck:
			j.endEpoch(Close{})
			j.propose(&api.Command{Change: &api.Command_Halt_{Halt: &api.Command_Halt{}}}, ignoreOutcome)
		}
	}
}

func (j *Job) trackDowntime() {
	switch {
	case j.running() || record.AtRest(j.record):
		j.downSince = time.Time{}
	case j.downSince.IsZero():
		j.downSince = j.now
	}
}

// stuck reports whether a stop or a savepoint should give up on a new checkpoint, and use the latest. What counts is
// how long the job has been down, and not how long the operation has waited: otherwise one task failure during a
// slow checkpoint would throw away all the work since the last.
func (j *Job) stuck() bool {
	return !j.downSince.IsZero() && (j.unattended() || j.due(j.downSince.Add(operations.FallbackDelay)))
}

func (j *Job) wakeWhenStuck() {
	if !j.downSince.IsZero() {
		j.wakeWhenUnattended()
		j.wakeAt(j.downSince.Add(operations.FallbackDelay))
	}
}

func (j *Job) proposePin(op *api.Operation) {
	pin := &api.Command_Pin{Operation: op.Id, ClusterId: j.config.ClusterID}
	j.propose(&api.Command{Change: &api.Command_Pin_{Pin: pin}}, func(rejected error) {
		if rejected != nil && !isStale(rejected) {
			j.operations.Fail(op.Id, rejected.Error())
		}
	})
}
