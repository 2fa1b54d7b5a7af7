package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

var errBroken = errors.New("broken")

// addCounter emits how many records its plain variable and its state have seen. The first "fail" fails.
func addCounter(in worker.Stream[string]) worker.Stream[string] {
	var failed atomic.Bool
	open := func(ctx context.Context, t *worker.Task, out *worker.Output[string]) (worker.Handler[string], error) {
		stored, err := worker.OpenList(ctx, t, "seen", worker.StringCodec())
		plain := 0
		return worker.Handler[string]{Process: func(ctx context.Context, record string) error {
			if record == "fail" && !failed.Swap(true) {
				return errBroken
			}
			plain, stored.Items = plain+1, append(stored.Items, record)
			return out.Emit(ctx, fmt.Sprintf("%s %d/%d", record, plain, len(stored.Items)))
		}}, err
	}
	return worker.Add(in, "count", worker.Operator[string, string]{Open: open})
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestACrashLosesWhatNoCheckpointHolds(t *testing.T) {
	t.Setenv("COORDD_TLS_DIR", "/no/such/directory")
	h := workertest.StartOperator(t, addCounter)
	h.Send("a")
	h.Checkpoint()
	h.Send("b")
	expect(t, h.Records(), "a 1/1", "b 2/2")
	for range 3 {
		h.Crash()
		expect(t, h.Records(), "a 1/1", "b 1/2")
		expect(t, h.Committed(), "a 1/1")
	}
	h.Finish()
	expect(t, h.Committed(), "a 1/1", "b 1/2")
}

func TestTheJobGoesOnAfterAnExpectedFailure(t *testing.T) {
	h := workertest.StartOperator(t, addCounter)
	if err := h.Failure(func() { h.Send("a", "fail") }); !errors.Is(err, errBroken) {
		t.Fatal(err)
	}
	h.Send("b")
	expect(t, h.Records(), "a 1/1", "fail 2/2", "b 3/3")
}

// spy is a test that keeps the reason for which it was ended.
type spy struct {
	testing.TB
	reason string
}

func (s *spy) Fatal(args ...any)                 { s.reason = fmt.Sprint(args...); runtime.Goexit() }
func (s *spy) Fatalf(format string, args ...any) { s.Fatal(fmt.Sprintf(format, args...)) }

func TestTheTestEndsWithTheReason(t *testing.T) {
	type harness = workertest.Operator[string, string]
	for want, steps := range map[string]func(*harness){
		`the job failed: operator "count"`: func(h *harness) { h.Send("fail") },
		"the job did not fail":             func(h *harness) { _ = h.Failure(func() { h.Send("a") }) },
		`has no operator "typo"`:           func(h *harness) { h.Rescale("typo", 2) },
		"Send was called after Finish":     func(h *harness) { h.Finish(); h.Send("a") },
	} {
		s, ended := &spy{TB: t}, make(chan struct{})
		go func() {
			defer close(ended)
			steps(workertest.StartOperator(s, addCounter))
		}()
		if <-ended; !strings.Contains(s.reason, want) {
			t.Errorf("got %q, want %q", s.reason, want)
		}
	}
}
