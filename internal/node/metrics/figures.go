package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coordd/coordd/api"
)

var (
	jobRecordsIn  = jobDesc("records_in_total", "Records that an operator has taken under this leader.", "operator")
	jobRecordsOut = jobDesc(
		"records_out_total",
		"Records that an operator has emitted under this leader.",
		"operator",
	)
	jobBackPressure = jobDesc("back_pressure_ratio",
		"The highest share of the last second that one of an operator's tasks waited for those downstream.", "operator")
	jobHungTasks = jobDesc(
		"hung_tasks",
		"Tasks that have been in one callback of an operator for a second.",
		"operator",
	)
	jobHungSeconds = jobDesc(
		"hung_seconds",
		"The longest that a task has been in one callback of an operator.",
		"operator",
	)
	jobGauge       = jobDesc("value", "A gauge of the job's own, summed over its subtasks.", "operator", "gauge")
	jobSplits      = jobDesc("splits", "Splits that a source's running subtasks own.", "operator", "state")
	jobSourceQuiet = jobDesc("source_quiet_seconds", "Time since any split of a source made progress.", "operator")
	jobSplitQuiet  = jobDesc("split_quiet_seconds",
		"The longest that a split which is being read, or backs off, has gone without progress.", "operator")
)

// collectFigures gives a series for each operator, and none for each subtask or split, of which there may be very many.
func collectFigures(out chan<- prometheus.Metric, job *api.JobSummary) {
	since := func(unixMicros int64) float64 {
		if unixMicros == 0 {
			return 0
		}
		return float64(max(job.GetNowUnixMicros()-unixMicros, 0)) / 1e6
	}
	for _, f := range job.GetOperators() {
		put := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
			labels = append([]string{job.GetName(), f.GetOperator()}, labels...)
			out <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
		}
		const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
		put(jobRecordsIn, counter, float64(f.GetRecordsIn()))
		put(jobRecordsOut, counter, float64(f.GetRecordsOut()))
		put(jobBackPressure, gauge, f.GetBackPressure())
		put(jobHungTasks, gauge, float64(f.GetHungTasks()))
		put(jobHungSeconds, gauge, since(f.GetHung().GetSinceUnixMicros()))
		for _, g := range f.GetGauges() {
			put(jobGauge, gauge, g.GetValue(), g.GetName())
		}
		if s := f.GetSource(); s != nil {
			put(jobSplits, gauge, float64(s.GetReading()), "reading")
			put(jobSplits, gauge, float64(s.GetPaused()), "paused")
			put(jobSplits, gauge, float64(s.GetBackingOff()), "backing_off")
			put(jobSourceQuiet, gauge, since(s.GetProgressUnixMicros()))
			put(jobSplitQuiet, gauge, since(s.GetQuietest().GetSinceUnixMicros()))
		}
	}
}
