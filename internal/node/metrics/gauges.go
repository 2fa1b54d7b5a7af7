package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coordd/coordd/api"
)

// jobsTimeout keeps a leader that has lost its quorum from failing the scrape.
const jobsTimeout = 2 * time.Second

// gauges reads the node at each scrape, so nothing is left over from a deleted job
// or a lost leadership.
type gauges struct{ Sources }

// Describe sends nothing, because which metrics exist depends on the node's state.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, value)
	}
	s := g.Stats()
	gauge("coordd_ready", "1 if /readyz answers 200.", one(g.Ready() == nil))
	gauge("coordd_has_leader", "1 if this node knows a leader.", one(s.Leader != ""))
	gauge("coordd_is_leader", "1 if this node leads.", one(s.IsLeader))
	gauge("coordd_voters", "Members with a vote.", float64(s.Voters))
	gauge("coordd_raft_term", "The Raft term.", float64(s.Term))
	gauge("coordd_raft_commit_index", "The last log entry known to be committed.", float64(s.CommitIndex))
	gauge("coordd_raft_applied_index", "The last log entry applied.", float64(s.AppliedIndex))
	gauge("coordd_raft_lag_entries", "Entries that the leader has committed and this node has not applied.",
		float64(s.Lag))
	gauge("coordd_raft_log_bytes", "Size of the Raft log.", float64(s.LogBytes))
	gauge("coordd_raft_snapshot_bytes", "Size of the latest Raft snapshot.", float64(s.SnapshotBytes))
	out <- prometheus.MustNewConstMetric(leaderChanges, prometheus.CounterValue, float64(s.LeaderChanges))
	if expiry := g.Expiry(); !expiry.IsZero() {
		gauge("coordd_certificate_expiry_timestamp_seconds", "When the node's certificate or its authority expires.",
			float64(expiry.Unix()))
	}
	if !s.IsLeader {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), jobsTimeout)
	defer cancel()
	if list, err := g.Jobs(ctx, &api.ListJobsRequest{}); err == nil {
		collectJobs(out, list.GetJobs())
	}
}

// jobDesc describes a gauge of each job. The label is not "job", which Prometheus gives to every target.
func jobDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("coordd_job_"+name, help, append([]string{"job_name"}, labels...), nil)
}

var (
	leaderChanges = prometheus.NewDesc("coordd_leader_changes_total",
		"Leaders that this node has known since it started.", nil, nil)
	jobsByState = prometheus.NewDesc("coordd_jobs", "Jobs in each state.", []string{"state"}, nil)

	jobState         = jobDesc("state", "Always 1, with the job's state.", "state")
	jobHealth        = jobDesc("health", "Always 1, with the job's health and the worker at fault.", "health", "worker")
	jobWorkers       = jobDesc("workers", "Workers attached to the job.")
	jobOutbox        = jobDesc("outbox_commits", "Commits that are not confirmed yet.")
	jobAge           = jobDesc("checkpoint_age_seconds", "Time since the job's last checkpoint completed.")
	jobHasCheckpoint = jobDesc("has_checkpoint", "1 once the job has completed a checkpoint.")
	jobCommitAge     = jobDesc("commit_age_seconds", "Age of the oldest unconfirmed commit, over all its tries.")
	jobDiscoveryAge  = jobDesc("discovery_age_seconds", "Age of the oldest unfinished discovery, over all its tries.")
	jobNotices       = jobDesc("notices", "Notices from the job's workers.")
	jobCounter       = jobDesc("counter", "A counter of the job's own, as of its last checkpoint.", "operator",
		"counter")
	jobLagRecords = jobDesc("lag_records", "Records that a source has not read.", "operator")
	jobLagBytes   = jobDesc("lag_bytes", "Bytes that a source has not read.", "operator")
	jobLagSeconds = jobDesc("lag_seconds", "Age of the oldest record that a source has not read.", "operator")
)

func collectJobs(out chan<- prometheus.Metric, jobs []*api.JobSummary) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counts := map[api.JobState]int{}
	for _, job := range jobs {
		counts[job.GetState()]++
		gauge(jobState, 1, job.GetName(), stateName(job.GetState()))
		gauge(jobHealth, 1, job.GetName(), job.GetHealth().GetStatus(), job.GetHealth().GetWorker())
		gauge(jobWorkers, float64(job.GetWorkers()), job.GetName())
		gauge(jobOutbox, float64(job.GetOutbox()), job.GetName())
		gauge(jobHasCheckpoint, one(job.GetLastCheckpoint() != nil), job.GetName())
		gauge(jobCommitAge, float64(job.GetCommitAgeMicros())/1e6, job.GetName())
		gauge(jobDiscoveryAge, float64(job.GetDiscoveryAgeMicros())/1e6, job.GetName())
		gauge(jobNotices, float64(job.GetNotices()), job.GetName())
		collectFigures(out, job)
		for _, c := range job.GetCounters() {
			gauge(jobCounter, float64(c.GetValue()), job.GetName(), c.GetOperator(), c.GetName())
		}
		for _, lag := range job.GetLags() {
			gauge(jobLagRecords, float64(lag.GetRecords()), job.GetName(), lag.GetOperator())
			gauge(jobLagBytes, float64(lag.GetBytes()), job.GetName(), lag.GetOperator())
			gauge(jobLagSeconds, float64(lag.GetMillis())/1e3, job.GetName(), lag.GetOperator())
		}
		if last := job.GetLastCheckpoint(); last != nil {
			micros := float64(time.Now().UnixMicro()-last.GetTriggeredUnixMicros()) - float64(last.GetDurationMicros())
			gauge(jobAge, max(0, micros/1e6), job.GetName())
		}
	}
	for number := range api.JobState_name {
		if state := api.JobState(number); state != api.JobState_JOB_STATE_UNSPECIFIED {
			gauge(jobsByState, float64(counts[state]), stateName(state))
		}
	}
}

func stateName(state api.JobState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "JOB_STATE_"))
}

func one(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
