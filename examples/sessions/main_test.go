package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/examples/internal/exampletest"
	"github.com/coordd/coordd/server/servertest"
	"github.com/coordd/coordd/worker/workertest"
)

func TestAGapEndsASession(t *testing.T) {
	*gap = 30 * time.Minute
	h := workertest.StartOperator(t, addSessions)
	began := h.Now()
	h.Send(click{"ann", "/"}, click{"bob", "/"})
	h.Advance(20 * time.Minute)
	h.Send(click{"ann", "/cart"})
	h.Rescale("sessions", 3)
	h.Advance(29 * time.Minute)
	want := []session{{"bob", began, 1, "/"}}
	if got := h.Records(); !slices.Equal(got, want) {
		t.Fatal(got)
	}
	h.Crash()
	h.Advance(time.Minute)
	h.Send(click{"ann", "/back"})
	h.Finish()
	want = append(want, session{"ann", began, 2, "/cart"}, session{"ann", began.Add(50 * time.Minute), 1, "/back"})
	if got := h.Committed(); !slices.Equal(got, want) {
		t.Fatal(got)
	}
}

func TestEachClickIsInOneSessionThroughAFailover(t *testing.T) {
	*in, *out, *rejects, *gap = t.TempDir(), t.TempDir(), t.TempDir(), 300*time.Millisecond
	write := func() {
		lines := []string{"not a click"}
		for i := range 50 {
			lines = append(lines, fmt.Sprintf(`{"user": "u%d"}`, i%7))
		}
		exampletest.Append(t, filepath.Join(*in, "log"), lines...)
	}
	write()
	job, err := newJob(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	c := servertest.Start(t, servertest.Config{})
	c.Run(job)
	c.Run(job)
	checkpoint := func() { c.Checkpoint("sessions") }
	exampletest.Await(t, *rejects, checkpoint, exampletest.AtLeast(1))
	write()
	c.ChangeLeader()
	c.FailTask("sessions", "sessions", 1)

	clicks := func(lines []string) (total int) {
		for _, line := range lines {
			var s session
			if err := json.Unmarshal([]byte(line), &s); err != nil {
				t.Fatal(err)
			}
			total += s.Clicks
		}
		return total
	}
	lines := exampletest.Await(t, *out, checkpoint, func(lines []string) bool { return clicks(lines) >= 100 })
	bad := exampletest.Await(t, *rejects, checkpoint, exampletest.AtLeast(2))
	if clicks(lines) != 100 || len(bad) != 2 || !strings.Contains(bad[0], "at byte 0: invalid character") {
		t.Fatalf("got the sessions %q and the rejects %q", lines, bad)
	}
}
