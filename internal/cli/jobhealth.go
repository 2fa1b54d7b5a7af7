package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
)

type healthJSON struct {
	Status string    `json:"status"`
	Cause  string    `json:"cause"`
	Worker string    `json:"worker"`
	Task   string    `json:"task"`
	Since  time.Time `json:"since,omitzero"`
}

func healthOf(h *api.Health) *healthJSON {
	if h == nil {
		return nil
	}
	value := &healthJSON{Status: h.Status, Cause: h.Cause, Worker: h.Worker, Task: h.Task}
	if h.SinceUnixMicros > 0 {
		value.Since = timeOf(h.SinceUnixMicros)
	}
	return value
}

// describeHealth returns a line such as "stuck for 12s in task sink/3 on worker w1: a call does not return".
func describeHealth(job *api.JobSummary) string {
	h := job.GetHealth()
	words := []string{h.GetStatus()}
	if since := h.GetSinceUnixMicros(); since > 0 {
		words = append(words, "for", text.Duration(timeOf(job.NowUnixMicros).Sub(timeOf(since)).Round(time.Second)))
	}
	if h.GetTask() != "" {
		words = append(words, "in task", h.Task)
	}
	if h.GetWorker() != "" {
		words = append(words, "on worker", h.Worker)
	}
	if h.GetCause() == "" {
		return strings.Join(words, " ")
	}
	return strings.Join(words, " ") + ": " + h.Cause
}

func worstFirst(jobs []*api.JobSummary) []*api.JobSummary {
	return slices.SortedStableFunc(slices.Values(jobs), func(a, b *api.JobSummary) int {
		return cmp.Compare(b.GetHealth().GetSeverity(), a.GetHealth().GetSeverity())
	})
}
