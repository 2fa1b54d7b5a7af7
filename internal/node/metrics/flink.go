package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coordd/coordd/api"
)

func flinkDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("coordd_flink_"+name, help, append([]string{"flink_cluster"}, labels...), nil)
}

var (
	flinkHasLeader   = flinkDesc("has_leader", "1 if a JobManager leads the Flink cluster.")
	flinkLeader      = flinkDesc("leader", "Always 1, with the leading JobManager's name.", "job_manager")
	flinkToken       = flinkDesc("token", "The leader's token, which changes with each failover.")
	flinkStandbys    = flinkDesc("standbys", "JobManagers that wait to take over.")
	flinkJobs        = flinkDesc("jobs", "Jobs that the Flink cluster would recover.")
	flinkCheckpoints = flinkDesc("checkpoints", "Retained checkpoints of all its jobs.")
	flinkAge         = flinkDesc("checkpoint_age_seconds", "Time since the last checkpoint of any of its jobs.")
	flinkBytes       = flinkDesc("stored_bytes", "What its records count toward their limit.")
)

// flinkGauges reads the Flink clusters at each scrape of the leader.
type flinkGauges struct {
	leads func() bool
	list  func(context.Context, *api.ListElectionsRequest) (*api.ListElectionsResponse, error)
}

// ShowFlink adds the Flink clusters that list returns, which is called only while leads holds. Call it once.
func (m *Metrics) ShowFlink(
	leads func() bool,
	list func(context.Context, *api.ListElectionsRequest) (*api.ListElectionsResponse, error),
) {
	m.registry.MustRegister(flinkGauges{leads, list})
}

// Describe sends nothing, because which metrics exist depends on the node's state.
func (flinkGauges) Describe(chan<- *prometheus.Desc) {}

func (g flinkGauges) Collect(out chan<- prometheus.Metric) {
	if !g.leads() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), jobsTimeout)
	defer cancel()
	list, _ := g.list(ctx, &api.ListElectionsRequest{}) // A leader that has lost its quorum shows none.
	for _, s := range list.GetElections() {
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{s.Name}, labels...)...)
		}
		gauge(flinkHasLeader, one(s.Holder != nil))
		gauge(flinkStandbys, float64(len(s.Standbys)))
		gauge(flinkJobs, float64(s.Jobs))
		gauge(flinkCheckpoints, float64(s.Checkpoints))
		gauge(flinkBytes, float64(s.Bytes))
		if s.Holder != nil {
			gauge(flinkLeader, 1, s.Holder.Name)
			gauge(flinkToken, float64(s.Token))
		}
		if s.LastCheckpointUnixMillis != 0 {
			gauge(flinkAge, max(0, time.Since(time.UnixMilli(s.LastCheckpointUnixMillis)).Seconds()))
		}
	}
}
