package task_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/inprocess"
	"github.com/coordd/coordd/internal/runtime/clock"
	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

// runAndWatch runs a job whose chains have one task each, and returns their attempts by head.
func runAndWatch(t *testing.T, job *worker.Job, heads ...string) map[string]*task.Attempt {
	node, err := server.Start(server.Config{Dev: true, Listen: inprocess.AnyPort})
	if err != nil {
		t.Fatal(err)
	}
	started := map[string]chan *task.Attempt{}
	for _, head := range heads {
		started[head] = make(chan *task.Attempt, 8)
	}
	ctx := task.WithRig(t.Context(), &task.Rig{
		Clock:   clock.System{},
		Started: func(head string, _ int, a *task.Attempt) { started[head] <- a },
		Failed:  func(err error) { t.Error(err) },
	})
	ended := make(chan error)
	go func() {
		ended <- job.Run(ctx, worker.Config{Addrs: []string{node.Addr()}, Log: hclog.NewNullLogger()})
	}()
	t.Cleanup(func() { t.Log("the worker ended with:", <-ended); _ = node.Close() })
	attempts := map[string]*task.Attempt{}
	for _, head := range heads {
		attempts[head] = await(t, "the attempt", started[head])
	}
	return attempts
}

func hangsUntilTheEnd(ctx context.Context, hung chan<- struct{}) error {
	close(hung)
	<-ctx.Done()
	return ctx.Err()
}

func TestActivityNamesAHungOperatorAndTheTaskThatWaitsForIt(t *testing.T) {
	job, hung := worker.NewJob(worker.JobSpec{Name: "j"}), make(chan struct{})
	lines := worker.AddSource(job, "lines", worker.Source[string]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "s"}}, nil },
		Read: func(ctx context.Context, r *worker.Reader[string]) error {
			return r.Emit(ctx, nil, "a b", "skip hang", strings.Repeat("more ", 1<<20))
		},
	})
	words := worker.AddFlatMap(lines, "words", strings.Fields).KeyBy(strings.Clone, worker.StringCodec())
	kept := worker.AddFilter(words, "filter", func(word string) bool { return word != "skip" })
	worker.Add(kept, "sink", sink(handler{Process: func(ctx context.Context, word string) error {
		if word == "hang" {
			return hangsUntilTheEnd(ctx, hung)
		}
		return nil
	}}))
	attempts := runAndWatch(t, job, "lines", "filter")
	await(t, "the hang", hung)

	first := attempts["filter"].Activity()
	assertEqual(t, "counts", first.Operators,
		task.OperatorCounts{Operator: "filter", In: 4, Out: 3}, task.OperatorCounts{Operator: "sink", In: 3})
	again := attempts["filter"].Activity()
	if again.Inside != "sink" || again.Callback != "Process" || again.WaitingFor != "" || again.Since != first.Since {
		t.Fatalf("got %+v, and then %+v", first, again)
	}
	stacks := attempts["filter"].Stacks()
	if !strings.Contains(stacks, "hangsUntilTheEnd") || strings.Contains(stacks, "awaitCredit") {
		t.Fatalf("these are not just the hung task's stacks:\n%s", stacks)
	}

	// The source's reader holds the chain's lock while it waits for the edge.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	source := attempts["lines"].Activity()
	for ; source.WaitingFor != "filter" || source.Blocked == 0; source = attempts["lines"].Activity() {
		if wait.Sleep(ctx, time.Millisecond) != nil {
			t.Fatalf("the source is not shown to wait: %+v", source)
		}
	}
	if source.Inside != "words" || source.Operators[0].Out == 0 || source.Operators[0].Out != source.Operators[1].In {
		t.Fatalf("got %+v", source)
	}
}
