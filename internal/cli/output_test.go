package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

func TestAWorkersTextCannotDriveTheTerminal(t *testing.T) {
	const hostile = "x\x1b]0;title\a\r\nState: finished\u009b2J\u202e\x7f\U000e0001"
	status := &api.JobStatus{
		Summary:      &api.JobSummary{Name: hostile, State: api.JobState_JOB_STATE_FAILED},
		Spec:         &api.JobSpec{Operators: []*api.OperatorSpec{{Name: hostile}}},
		Cause:        []byte(hostile),
		Workers:      []*api.JobStatus_Worker{{Name: hostile, EdgeAddress: hostile}},
		Tasks:        []*api.JobStatus_Task{{Head: hostile, Worker: hostile}},
		Pending:      []*api.JobStatus_Pending{{WaitingFor: []string{hostile}}},
		Failures:     []*api.JobStatus_Failure{{Subject: hostile, Cause: []byte(hostile)}},
		CommitErrors: []*api.JobStatus_CommitError{{Operator: hostile, Error: []byte(hostile)}},
		Operations:   []*api.JobStatus_Progress{{Url: []byte(hostile)}},
	}
	var asText, asJSON page
	renderJob(&asText, status)
	renderGraph(&asText, status)
	renderTasks(&asText, status, false)
	renderSlowCalls(&asText, status)
	renderFailures(&asText, status, false)
	status.SlowCalls = []*api.JobStatus_SlowCall{{Operator: hostile, Worker: hostile, Tries: 1, Error: []byte(hostile)}}
	status.Notices = []*api.JobStatus_Notice{{Worker: hostile, Operator: hostile, Text: []byte(hostile)}}
	status.Leftovers = [][]byte{[]byte(hostile)}
	renderSlowCalls(&asText, status)
	renderNotices(&asText, status, false)
	renderLeftovers(&asText, status)
	bad := []byte(hostile)
	culprit := &api.Culprit{Worker: hostile, Split: bad, Error: bad}
	status.Summary.Operators = []*api.OperatorFigures{
		{Operator: hostile, Hung: culprit, Source: &api.SourceFigures{Quietest: culprit, Failing: culprit}},
	}
	status.SplitOrders = []*api.SplitOrder{{Operator: hostile, Split: bad, From: bad, To: bad, At: bad, By: hostile}}
	renderFigures(&asText, status.GetSummary())
	renderOrders(&asText, status.GetSplitOrders(), false)
	renderSplits(&asText, &api.ListSplitsResponse{
		Splits: []*api.SplitStatus{
			{Id: bad, Position: bad, Worker: hostile, Error: bad, Tries: 1},
		},
		Gaps: []string{hostile},
	}, false)
	if err := asJSON.json(jobStatusOf(status)); err != nil {
		t.Fatal(err)
	}
	for _, out := range []string{string(asText.bytes()), string(asJSON.bytes())} {
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) ||
			strings.Contains(out, "\nState: finished") {
			t.Errorf("the text got through:\n%q", out)
		}
	}
	var decoded struct{ Cause string }
	if err := json.Unmarshal(asJSON.bytes(), &decoded); err != nil || decoded.Cause != hostile {
		t.Errorf("the JSON decodes to %q, %v", decoded.Cause, err)
	}
}

func TestRowsAlign(t *testing.T) {
	var p page
	p.row("NAME", "N", "NOTE")
	p.row("a\tb-é", 100, "")
	if got, want := string(p.bytes()), "NAME    N    NOTE\na\\tb-é  100  -\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTheSlowestSubtaskIsNamedWithItsLongestPhase(t *testing.T) {
	got := describeSlowest(&api.GetCheckpointResponse{Parts: []*api.GetCheckpointResponse_Part{
		{Operator: "read"},
		{Operator: "read", Subtask: proto.Uint32(0), Timings: &api.Timings{Upload: 900_000}},
		{Operator: "count", Subtask: proto.Uint32(3), Timings: &api.Timings{StartDelay: 300_000, Alignment: 800_000}},
	}})
	if want := "count/3 took 1.1s, of which alignment was 800ms: one input's barrier came late"; !strings.HasPrefix(
		got,
		want,
	) {
		t.Errorf("got %q, want it to start with %q", got, want)
	}
}

func TestALongListOfSubtasksKeepsThoseThatDoNotRun(t *testing.T) {
	var tasks []*api.JobStatus_Task
	for i := range uint32(100) {
		tasks = append(tasks, &api.JobStatus_Task{Head: "op", Index: i, State: "running"})
	}
	tasks[99].State = "deploying"
	var p page
	renderTasks(&p, &api.JobStatus{Tasks: tasks}, false)
	if out := string(p.bytes()); !strings.Contains(out, "op/99") || !strings.Contains(out, "and 68 more") {
		t.Errorf("got\n%s", out)
	}
}
