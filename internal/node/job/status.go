package job

import (
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/residue"
	"github.com/coordd/coordd/internal/node/job/health"
	"github.com/coordd/coordd/internal/node/job/roster"
)

// State is the job's state as people see it.
func (j *Job) State() api.JobState {
	switch phase := j.record.Phase; {
	case phase == api.Phase_PHASE_STOPPED:
		return api.JobState_JOB_STATE_STOPPED
	case phase == api.Phase_PHASE_FINISHED:
		return api.JobState_JOB_STATE_FINISHED
	case phase == api.Phase_PHASE_FAILED:
		return api.JobState_JOB_STATE_FAILED
	case record.Draining(j.record) || j.epoch != nil && j.epoch.pending.Ending() != nil:
		return api.JobState_JOB_STATE_STOPPING
	case j.running():
		return api.JobState_JOB_STATE_RUNNING
	case phase == api.Phase_PHASE_ACTIVE && j.unattended():
		return api.JobState_JOB_STATE_WAITING
	}
	return api.JobState_JOB_STATE_RESTORING
}

func (j *Job) taskCount() int {
	if j.epoch != nil {
		return len(j.epoch.tasks.All())
	}
	return graph.Of(j.record.Spec).Tasks()
}

// announceStatus tells each worker what has changed for it: the split orders, and the job's status.
func (j *Job) announceStatus() {
	j.announceOrders()
	state, revision, allTasks := j.State(), j.record.Spec.Revision, j.taskCount()
	if state == api.JobState_JOB_STATE_RESTORING && j.record.Phase == api.Phase_PHASE_ACTIVE {
		j.wakeWhenUnattended() // The state then turns to waiting.
	}
	for w := range j.workers.All() {
		status := roster.Status{State: state, Revision: revision, OwnTasks: j.placement.Load(w), AllTasks: allTasks}
		cause := j.record.Cause
		if w.Revision() > revision && !w.Leaving() && state != api.JobState_JOB_STATE_FINISHED {
			// This worker's revision is about to revive a stopped or failed job, so it must not take that for the end.
			status.State, cause = api.JobState_JOB_STATE_RESTORING, nil
		}
		if changed := j.workers.UpdateStatus(w, status); changed {
			j.send(w, &api.LeaderMessage{Body: &api.LeaderMessage_Status_{Status: &api.LeaderMessage_Status{
				State:    status.State,
				Cause:    cause,
				Revision: status.Revision,
				OwnTasks: uint32(status.OwnTasks),
				AllTasks: uint32(status.AllTasks),
			}}})
		}
	}
}

// Summary is the job in one line. Ages are as of now, which may be long after the last step.
func (j *Job) Summary(now time.Time) *api.JobSummary {
	r := j.record
	s := &api.JobSummary{
		Id:       r.Id,
		Name:     r.Spec.Name,
		State:    j.State(),
		Epoch:    r.Epoch,
		Revision: r.Spec.Revision,
		Workers:  uint32(j.workers.Len()),
		Tasks:    uint32(j.taskCount()),
		Outbox:   uint32(j.outbox.Unconfirmed()),
		Notices:  uint32(j.notices.Len()),

		NowUnixMicros: now.UnixMicro(),
	}
	if latest := record.Latest(r); latest != nil {
		s.LastCheckpoint = record.Summary(r, latest)
		s.Counters = health.Counters(latest)
	}
	if !record.AtRest(r) {
		s.CommitAgeMicros = uint64(j.outbox.OldestAge(now).Microseconds())
		s.Operators = j.live.Figures.Operators(r.Spec, now)
	}
	if j.active() {
		s.DiscoveryAgeMicros, s.Lags = uint64(j.epoch.discoveries.OldestAge(now).Microseconds()), j.epoch.lags
	}
	s.Health = j.judge(s, now)
	return s
}

// Status is the job in full. The shell adds the progress of copies.
func (j *Job) Status(now time.Time) *api.JobStatus {
	r := j.record
	s := &api.JobStatus{
		Summary:            j.Summary(now),
		Spec:               r.Spec,
		Cause:              r.Cause,
		RestoredCheckpoint: j.restoredFrom,
		Workers:            j.workers.Describe(j.attemptsOn),
		Failures:           j.failures.List(),
		History:            r.History,
		CommitErrors:       j.outbox.Errors(),
		SplitOrders:        r.SplitOrders,
	}
	for _, text := range residue.Texts(record.Latest(r)) {
		s.Leftovers = append(s.Leftovers, []byte(text))
	}
	s.Notices, s.DroppedNotices = j.notices.Describe()
	s.SlowCalls, s.SlowestCheckpoint = j.slowCalls(now), j.trend.Slowest()
	if latest := record.Latest(r); latest != nil {
		s.LatestCheckpoint = j.breakDown(latest)
	}
	if j.active() {
		s.EpochCause, s.EpochBeganUnixMicros = r.EpochCause, j.epoch.began.UnixMicro()
		s.Tasks, s.Pending = j.epoch.tasks.Describe(), j.epoch.pending.Describe()
		j.live.Figures.Annotate(s.Tasks, r.Epoch, now)
	}
	if r.Phase == api.Phase_PHASE_IMPORTING {
		s.Operations = append(s.Operations, &api.JobStatus_Progress{Url: r.Origin.Url})
	}
	for _, op := range r.Operations {
		if !op.Ended {
			s.Operations = append(s.Operations, &api.JobStatus_Progress{Id: op.Id, Kind: op.Kind, Url: op.Url})
		}
	}
	return s
}
