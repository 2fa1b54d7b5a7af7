package metrics

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
)

// busyLeader is a node on which everything has happened once.
func busyLeader() (*Metrics, Sources) {
	m := New()
	m.Committed(2 * time.Millisecond)
	m.Completed(&api.CheckpointSummary{DurationMicros: 250_000, SizeBytes: 1000, NewBytes: 10})
	m.Aborted("timeout")
	m.Restored("global")
	m.Refused("role")
	m.Deleted(3, 1)
	m.ShowFlink(func() bool { return true },
		func(context.Context, *api.ListElectionsRequest) (*api.ListElectionsResponse, error) {
			flink := &api.ElectionStatus{Name: "f", Holder: &api.ContenderStatus{}, LastCheckpointUnixMillis: 1}
			return &api.ListElectionsResponse{Elections: []*api.ElectionStatus{flink}}, nil
		})
	last := &api.CheckpointSummary{TriggeredUnixMicros: time.Now().Add(-time.Minute).UnixMicro(), DurationMicros: 15e6}
	return m, Sources{
		Stats:  func() cluster.Stats { return cluster.Stats{Leader: "n1", IsLeader: true, LeaderChanges: 2, Lag: 5} },
		Ready:  func() error { return nil },
		Expiry: func() time.Time { return time.Unix(1234, 0) },
		Jobs: func(context.Context, *api.ListJobsRequest) (*api.ListJobsResponse, error) {
			return &api.ListJobsResponse{Jobs: []*api.JobSummary{
				{
					Name: "a", State: api.JobState_JOB_STATE_RUNNING, Outbox: 4, LastCheckpoint: last,
					CommitAgeMicros: 7e6, Counters: []*api.JobSummary_Counter{{Operator: "o", Name: "rows", Value: 9}},
					Lags: []*api.JobSummary_Lag{{Operator: "o", Millis: 1500}},

					NowUnixMicros: 9e6,
					Operators: []*api.OperatorFigures{{
						Operator: "o", RecordsOut: 12, Hung: &api.Culprit{SinceUnixMicros: 7e6},
						Gauges: []*api.OperatorFigures_Gauge{{Name: "open", Value: 3}},
						Source: &api.SourceFigures{ProgressUnixMicros: 4e6},
					}},
				},
				{Name: "b", State: api.JobState_JOB_STATE_WAITING},
			}}, nil
		},
	}
}

func scrape(t *testing.T, m *Metrics, sources Sources) string {
	t.Helper()
	w := httptest.NewRecorder()
	m.Handler(sources).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if w.Code != http.StatusOK {
		t.Fatal(w.Code, w.Body)
	}
	return w.Body.String()
}

func TestPageShowsWhatHappenedByPrometheusConventions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, sources := busyLeader()
		page := scrape(t, m, sources)
		for _, line := range []string{
			"coordd_leader_changes_total 2", "coordd_raft_lag_entries 5", "coordd_raft_commit_duration_seconds_sum 0.002",
			"coordd_checkpoint_duration_seconds_sum 0.25", "coordd_checkpoint_written_bytes_total 10",
			`coordd_checkpoint_aborts_total{reason="timeout"} 1`, "coordd_garbage_deleted_files_total 3",
			"coordd_certificate_expiry_timestamp_seconds 1234", `coordd_jobs{state="running"} 1`, `coordd_jobs{state="failed"} 0`,
			`coordd_job_checkpoint_age_seconds{job_name="a"} 45`, `coordd_job_outbox_commits{job_name="a"} 4`,
			`coordd_job_has_checkpoint{job_name="a"} 1`, `coordd_job_has_checkpoint{job_name="b"} 0`,
			`coordd_job_commit_age_seconds{job_name="a"} 7`, `coordd_job_lag_seconds{job_name="a",operator="o"} 1.5`,
			`coordd_job_counter{counter="rows",job_name="a",operator="o"} 9`,
		} {
			if !strings.Contains(page, "\n"+line+"\n") {
				t.Errorf("no line %s", line)
			}
		}
		if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
			t.Error(problems, err)
		}
	})
}

func TestLeaderWithoutAQuorumStillAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, sources := busyLeader()
		sources.Ready = func() error { return errors.New("no quorum") }
		sources.Jobs = func(ctx context.Context, _ *api.ListJobsRequest) (*api.ListJobsResponse, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		if page := scrape(t, m, sources); !strings.Contains(page, "\ncoordd_ready 0\n") ||
			strings.Contains(page, "coordd_job") {
			t.Error(page)
		}
	})
}

func TestAlertsAndManualNameExactlyTheMetricsThatExist(t *testing.T) {
	m, sources := busyLeader()
	page, names := scrape(t, m, sources), regexp.MustCompile(`coordd_[a-z_]+`)
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	manual := read("../../../docs/metrics.md")
	for _, name := range names.FindAllString(read("../../../deploy/alerts.yml")+manual, -1) {
		if !regexp.MustCompile(name + `[ {]`).MatchString(page) {
			t.Errorf("%s does not exist", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (coordd_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("%s is not in the manual", match[1])
		}
	}
}

func TestLiveFiguresAreShownAsAges(t *testing.T) {
	m, sources := busyLeader()
	page := scrape(t, m, sources)
	for _, want := range []string{
		`coordd_job_records_out_total{job_name="a",operator="o"} 12`,
		`coordd_job_hung_seconds{job_name="a",operator="o"} 2`,
		`coordd_job_source_quiet_seconds{job_name="a",operator="o"} 5`,
		`coordd_job_split_quiet_seconds{job_name="a",operator="o"} 0`,
	} {
		if !strings.Contains(page, want+"\n") {
			t.Errorf("the page lacks %s", want)
		}
	}
}
