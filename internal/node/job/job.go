package job

import (
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job/clients"
	"github.com/coordd/coordd/internal/node/job/events"
	"github.com/coordd/coordd/internal/node/job/health"
	"github.com/coordd/coordd/internal/node/job/live"
	"github.com/coordd/coordd/internal/node/job/notices"
	"github.com/coordd/coordd/internal/node/job/operations"
	"github.com/coordd/coordd/internal/node/job/outbox"
	"github.com/coordd/coordd/internal/node/job/pending"
	"github.com/coordd/coordd/internal/node/job/placement"
	"github.com/coordd/coordd/internal/node/job/recovery"
	"github.com/coordd/coordd/internal/node/job/roster"
	"github.com/coordd/coordd/internal/node/job/tasks"
	"github.com/coordd/coordd/internal/node/job/tries"
)

// Config is what a job knows of the term of leadership.
type Config struct {
	ClusterID string
	// Nonce differs from that of every other Job ever made for this record.
	Nonce uint64
	// Format returns the format that the cluster writes, which may rise at any time. Nil stands for the first.
	Format func() uint32
}

// Job is one job for one term of leadership. It is not safe for concurrent use.
type Job struct {
	config Config
	// record is the job after the last command that this machine saw applied.
	record  *api.JobRecord
	deleted bool
	// inFlight takes the outcome of the proposed command. It is nil if there is none.
	inFlight func(Applied)

	workers    roster.Roster
	placement  placement.Plan
	outbox     outbox.Outbox
	clients    clients.Queue
	operations operations.Tracker
	freshness  *operations.Freshness
	notices    notices.Board
	live       live.Board
	recovery   recovery.Plan
	failures   recovery.History
	trend      health.Trend

	// epoch is the one that this machine began. While it is nil, a job that is not at rest needs a new one.
	epoch *epoch
	// restoredFrom is the checkpoint that the last such epoch began from.
	restoredFrom uint64
	// downSince is when the job was first seen not running, since it last ran or was at rest. It is zero otherwise.
	downSince time.Time

	step
}

// epoch is all that a global restore throws away.
type epoch struct {
	began       time.Time
	tasks       *tasks.Table
	pending     *pending.Set
	events      *events.Sequencer
	discoveries tries.Discoveries
	// lags is what the sources said in the last checkpoint that completed.
	lags []*api.JobSummary_Lag

	// beforeChange is the wait for a last checkpoint before a rescale or an upgrade, and beforeMove the wait for one
	// before tasks go to other workers. Each is nil if nothing waits.
	beforeChange, beforeMove *checkpointWait
	// imported is the command that ends a savepoint's import, until it is proposed.
	imported *api.Command_Complete
}

// New takes over a job. Nothing happens until the first Step, which should follow at once.
func New(r *api.JobRecord, config Config, now time.Time) *Job {
	j := &Job{config: config, record: r, freshness: operations.NewFreshness(r), step: step{now: now}}
	j.outbox.Sync(r.Outbox)
	j.recovery.Reset("start")
	if r.Epoch > 0 {
		j.recovery.Reset("leader change")
		j.placement.StartGrace(now)
	}
	return j
}

// Step handles an input. The job wants a Tick at the time returned, unless that is zero or another
// Step comes first.
func (j *Job) Step(now time.Time, in Input) (effects []Effect, wake time.Time) {
	j.step = step{now: now}
	if j.deleted {
		j.refuseAsDeleted(in)
		return j.effects, j.wake
	}
	j.handle(in)
	if !j.deleted {
		j.reconcile()
	}
	return j.effects, j.wake
}

// Record is the job's replicated state as this machine knows it.
func (j *Job) Record() *api.JobRecord { return j.record }

// Deleted reports whether the job is gone. It then only turns workers and clients away.
func (j *Job) Deleted() bool { return j.deleted }

func (j *Job) handle(in Input) {
	switch in := in.(type) {
	case WorkerJoined:
		j.onWorkerJoined(in)
	case WorkerSaid:
		j.onWorkerSaid(in)
	case WorkerLost:
		j.onWorkerLost(in.Worker, in.Cause)
	case Applied:
		j.onApplied(in)
	case CoordinatorEvent:
		j.onCoordinatorEvent(in)
	case CoordinatorCaptured:
		j.onCoordinatorCaptured(in)
	case CoordinatorStored:
		j.onCoordinatorStored(in)
	case CoordinatorFailed:
		j.onCoordinatorFailed(in)
	case CoordinatorDiscovery:
		j.onCoordinatorDiscovery(in)
	case Exported:
		j.operations.EndExport(j.record, in.Operation, in.Err)
	case Imported:
		j.onImported(in)
	case Requested:
		j.onRequested(in)
	case Withdrawn:
		j.clients.Withdraw(in.Ticket)
	}
}

// reconcile does whatever the job's state calls for now, and asks to be woken for what it calls for later.
func (j *Job) reconcile() {
	j.expireCheckpoints()
	j.reconfigure()
	j.refuseTriggers()
	j.advanceOperations()
	j.updatePlacement()
	j.moveTasks()
	j.announceStatus() // A worker has a status before it gets any work.
	j.deployRegions()
	j.triggerCheckpoint()
	j.trackDowntime()
	j.proposeNext()
	j.sendCommits()
	j.releaseWorkers()
	j.announceStatus()
}

// active reports whether the job's tasks should be running in the present epoch.
func (j *Job) active() bool { return j.epoch != nil && j.record.Phase == api.Phase_PHASE_ACTIVE }

// running reports whether they all are.
func (j *Job) running() bool { return j.active() && j.epoch.tasks.AllRunning() }

func (j *Job) format() uint32 {
	if j.config.Format == nil {
		return format.V1
	}
	return j.config.Format()
}

func (j *Job) files() pending.Files {
	return pending.Files{Cluster: j.config.ClusterID, Job: j.record.Id}
}

// adoptRecord moves on to the record that a command produced.
func (j *Job) adoptRecord(r *api.JobRecord) {
	j.record = r
	j.outbox.Sync(r.Outbox)
	nextID := r.LastCompleted + 1
	if j.epoch != nil {
		nextID = j.epoch.pending.NextID()
	}
	j.freshness.Observe(r, nextID)
	if record.AtRest(r) {
		j.recovery.Reset("resume")
	}
}

// onDeleted ends everything.
func (j *Job) onDeleted() {
	j.endEpoch(Close{})
	j.deleted = true
	for w := range j.workers.All() {
		j.emit(Disconnect{Worker: w.ID(), Err: j.errDeleted()})
	}
	j.workers, j.placement, j.notices = roster.Roster{}, placement.Plan{}, notices.Board{}
	j.reply(j.clients.TakeAll(), Reply{Err: j.errDeleted()})
	for _, op := range j.record.Operations {
		j.forgetOperation(op.Id)
	}
}

func (j *Job) refuseAsDeleted(in Input) {
	switch in := in.(type) {
	case WorkerJoined:
		j.emit(Disconnect{Worker: in.Worker, Err: j.errDeleted()})
	case Requested:
		j.emit(Reply{Ticket: in.Ticket, Err: j.errDeleted()})
	}
}

func (j *Job) errDeleted() error {
	return refusal.New(refusal.NotFound, "job %q has been deleted", j.record.Spec.Name)
}
