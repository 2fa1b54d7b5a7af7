package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

// service answers a call once the test has released its record.
type service struct {
	mu       sync.Mutex
	released map[string]chan struct{}
	running  int
	all      chan struct{}
}

func newService() *service {
	return &service{released: map[string]chan struct{}{}, all: make(chan struct{})}
}

func (s *service) gate(record string, change int) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running += change; s.released[record] == nil {
		s.released[record] = make(chan struct{})
	}
	return s.released[record]
}

func (s *service) release(record string) { close(s.gate(record, 0)) }

func (s *service) has(running int) func() bool {
	return func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.running == running
	}
}

func (s *service) call(ctx context.Context, record string) (string, error) {
	defer s.gate(record, -1)
	select {
	case <-s.gate(record, 1):
	case <-s.all:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	return record, nil
}

func startCalls(t *testing.T, keyed bool, c worker.Calls[string, string]) *workertest.Operator[string, string] {
	c.Codec = texts
	return workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		if keyed {
			in = in.KeyBy(func(r string) string { return r[:1] }, texts)
		}
		return worker.AddCalls(in, "call", c)
	})
}

func counted(n int) (records []string) {
	for i := range n {
		records = append(records, strconv.Itoa(i))
	}
	return records
}

func TestResultsLeaveWhenReadyOrInOrder(t *testing.T) {
	t.Parallel()
	for ordered, want := range map[bool][]string{false: {"b", "c", "a"}, true: {"a", "b", "c"}} {
		s := newService()
		h := startCalls(t, false, worker.Calls[string, string]{Call: s.call, Limit: 2, Ordered: ordered})
		h.Send("a", "b", "c")
		h.Await(s.has(2))
		s.release("c") // which has not begun, since two calls run
		s.release("b")
		h.Await(func() bool { return s.has(1)() && (ordered || len(h.Records()) == 2) })
		s.release("a")
		h.Finish()
		expect(t, h.Committed(), want...)
	}
}

func TestHungCallsHoldUpNoCheckpointStopOrRescale(t *testing.T) {
	t.Parallel()
	// Behind a keyed edge, 40 records fill the operator and fit in the edge.
	for keyed, n := range map[bool]int{false: 1000, true: 40} {
		s, records := newService(), counted(n)
		h := startCalls(t, keyed, worker.Calls[string, string]{Call: s.call, Limit: 3, Ordered: true})
		h.Send(records[:20]...)
		h.Send(records[20:]...)
		h.Checkpoint()
		h.Crash()
		h.Await(s.has(3))
		h.StopAndResume()
		h.Rescale("call", 2)
		h.Rescale("call", 1)
		expect(t, h.Records())
		close(s.all)
		h.Finish()
		expect(t, sorted(h.Committed()), sorted(records)...)
	}
}

func TestAFullOperatorStopsItsSource(t *testing.T) {
	t.Parallel()
	s := newService()
	var taken *workertest.Output[string]
	h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		taken = workertest.AddOutput(in, "taken")
		return worker.AddCalls(in, "call", worker.Calls[string, string]{Call: s.call, Codec: texts, Limit: 2})
	})
	h.Send(counted(1000)...)
	h.Checkpoint()
	expect(t, taken.Records(), counted(8)...)
}

func TestCallsKeepEachKeysOrderThroughCrashesAndRescales(t *testing.T) {
	t.Parallel()
	slow := func(_ context.Context, record string) (string, error) {
		time.Sleep(rand.N(2 * time.Millisecond)) // so that answers overtake each other
		return record, nil
	}
	h := startCalls(t, true, worker.Calls[string, string]{Call: slow, Limit: 4, Ordered: true})
	var sent []string
	for round, parallelism := range []int{3, 2, 5, 1} {
		for i := range 150 {
			sent = append(sent, fmt.Sprintf("%c%d-%03d", 'a'+i%10, round, i))
		}
		h.Send(sent[round*150:]...)
		if h.Rescale("call", parallelism); round == 1 {
			h.Crash()
		}
	}
	h.Finish()
	got := h.Committed()
	slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
	expect(t, got, sorted(sent)...)
}

func TestAFailedOrSlowCallNamesItsRecord(t *testing.T) {
	t.Parallel()
	for want, call := range map[string]func(context.Context, string) (string, error){
		"refused":                           func(context.Context, string) (string, error) { return "", errors.New("refused") },
		"panic: broken":                     func(context.Context, string) (string, error) { panic("broken") },
		"its call has not returned in 20ms": newService().call,
	} {
		c := worker.Calls[string, string]{Call: call, Limit: 1}
		if want[:3] == "its" {
			c.Timeout = 20 * time.Millisecond
		}
		h := startCalls(t, true, c)
		expectError(t, h.Failure(func() { h.Send("k1"); h.Finish() }), `operator "call": key "k": `+want)
	}
}
