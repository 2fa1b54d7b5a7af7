package steering

import (
	"bytes"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

func newJob() *api.JobRecord {
	return &api.JobRecord{Spec: &api.JobSpec{Name: "j", Operators: []*api.OperatorSpec{{Name: "one"}, {Name: "two"}}}}
}

func give(t *testing.T, job *api.JobRecord, kind api.SplitOrder_Kind, split string, from []byte) {
	t.Helper()
	before := proto.CloneOf(job)
	orders, err := Accept(job, &api.SplitOrder{Kind: kind, Operator: "one", Split: []byte(split), From: from})
	if err != nil || !proto.Equal(job, before) {
		t.Fatalf("Accept failed or changed the record: %v", err)
	}
	job.SplitOrders = orders
}

func complete(t *testing.T, job *api.JobRecord, source string, report *api.SourceReport) {
	t.Helper()
	payload, err := proto.Marshal(report)
	before := proto.CloneOf(job)
	state := &api.OperatorState{Name: source, Reports: []*api.Report{{Payload: payload}}}
	orders := Settle(job.SplitOrders, &api.Checkpoint{Id: 7, Operators: []*api.OperatorState{state}})
	if err != nil || !proto.Equal(job, before) {
		t.Fatalf("Settle changed the record: %v", err)
	}
	job.SplitOrders = orders
}

func expectStates(t *testing.T, job *api.JobRecord, want string) {
	t.Helper()
	var got []string
	for _, o := range job.SplitOrders {
		got = append(got, strings.ToLower(strings.TrimPrefix(o.State.String(), "STATE_")))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("the orders are %v, want %s", got, want)
	}
}

func TestAnOrderEndsWithItsReportItsSplitOrItsReplacement(t *testing.T) {
	job := newJob()
	give(t, job, api.SplitOrder_KIND_PAUSE, "a", nil)
	give(t, job, api.SplitOrder_KIND_SEEK, "a", []byte{})
	give(t, job, api.SplitOrder_KIND_SEEK, "a", []byte("5"))
	give(t, job, api.SplitOrder_KIND_SEEK, "a", []byte("5"))
	give(t, job, api.SplitOrder_KIND_SKIP, "b", nil)
	give(t, job, api.SplitOrder_KIND_CANCEL, "b", nil)
	expectStates(t, job, "waiting waiting withdrawn waiting withdrawn done")
	complete(t, job, "two", &api.SourceReport{Finished: [][]byte{[]byte("a")}})
	expectStates(t, job, "waiting waiting withdrawn waiting withdrawn done")
	// The skip was obeyed before the cancel reached its subtask.
	complete(t, job, "one", &api.SourceReport{Obeyed: []*api.SourceReport_Obeyed{{Order: 1}, {Order: 2}, {Order: 5}}})
	expectStates(t, job, "holding done withdrawn waiting done done")
	complete(t, job, "one", &api.SourceReport{Finished: [][]byte{[]byte("a")}})
	expectStates(t, job, "done done withdrawn overtaken done done")
}

func TestTheRecordKeepsEveryOrderInForceAndBoundsTheRest(t *testing.T) {
	job := newJob()
	give(t, job, api.SplitOrder_KIND_PAUSE, "kept", nil)
	for range keptEnded {
		give(t, job, api.SplitOrder_KIND_PAUSE, "a", nil)
		give(t, job, api.SplitOrder_KIND_RESUME, "a", nil)
	}
	if o := job.SplitOrders; len(o) != keptEnded+1 || o[0].Number != 1 || o[keptEnded].Number != 2*keptEnded+1 {
		t.Fatalf("%d orders are kept, from %v to %v", len(o), o[0], o[len(o)-1])
	}
	var err error
	inForce := 0
	for ; err == nil; inForce++ {
		order := &api.SplitOrder{Kind: api.SplitOrder_KIND_SKIP, Operator: "one", Split: []byte(strconv.Itoa(inForce))}
		var orders []*api.SplitOrder
		if orders, err = Accept(job, order); err == nil {
			job.SplitOrders = orders
		}
	}
	if inForce != maxInForce {
		t.Errorf("with %d in force: %v", inForce, err)
	}
	give(t, job, api.SplitOrder_KIND_RESUME, "kept", nil)
}

func TestAShellReadsTheAdviceBackAsItsWords(t *testing.T) {
	split, from, to := "-it's $(x) `y` \"z\" *", "\x1b[2J\n", "hex:1"
	advice := SeekAdvice("j", "read", []byte(split), []byte(from), []byte(to))
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+advice).Output()
	want := []string{
		"coordd",
		"split",
		"seek",
		"j",
		"--source=read",
		"--from=hex:1b5b324a0a",
		"--to=hex:6865783a31",
		"--",
		split,
		"",
	}
	if got := strings.Split(string(out), "\n"); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s gives %q, %v", advice, got, err)
	}
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{"", "41", "hex:", "hex:4", "hex:zz", "\xff\x00", "a\u202eb", "é b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if back, err := Parse(Text(b)); err != nil || back == nil || !bytes.Equal(back, b) {
			t.Errorf("%q comes back as %q, %v", b, back, err)
		}
		if parsed, err := Parse(
			string(b),
		); err == nil && !bytes.HasPrefix(b, []byte("hex:")) &&
			!bytes.Equal(parsed, b) {
			t.Errorf("%q is read as %q", b, parsed)
		}
	})
}
