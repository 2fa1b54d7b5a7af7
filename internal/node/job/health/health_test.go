package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
)

func TestLiveFiguresCountOnlyOnceTheyHaveLasted(t *testing.T) {
	culprit := &api.Culprit{Subtask: 14, Worker: "west", Split: []byte("feed"), Error: []byte("429\xff")}
	for _, c := range []struct {
		figures       *api.OperatorFigures
		after         time.Duration
		status, cause string
	}{
		{&api.OperatorFigures{Hung: culprit}, stuckAfter, "stuck", "does not return"},
		{&api.OperatorFigures{Source: &api.SourceFigures{Failing: culprit}}, failingAfter, "stalled", "429?"},
		{&api.OperatorFigures{Source: &api.SourceFigures{Quietest: culprit}}, quietAfter, "stalled", `"feed"`},
	} {
		facts := Facts{
			Now: time.UnixMicro(0).Add(c.after - 1),
			Summary: &api.JobSummary{
				State:     api.JobState_JOB_STATE_RUNNING,
				Operators: []*api.OperatorFigures{c.figures},
			},
			Locate: func(_ string, subtask uint32) string { return fmt.Sprint("head/", subtask) },
		}
		if early := Judge(facts, &Trend{}); early.Status != OK || early.Severity != 0 {
			t.Errorf("before %s: %v", c.after, early)
		}
		facts.Now = facts.Now.Add(1)
		h := Judge(facts, &Trend{})
		if h.Status != c.status || !strings.Contains(h.Cause, c.cause) || h.Task != "head/14" || h.Worker != "west" {
			t.Errorf("after %s: %v", c.after, h)
		}
	}
}
