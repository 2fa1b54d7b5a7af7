package session_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

func figuresOf(s *api.JobStatus, operator string) *api.OperatorFigures {
	for _, f := range s.Summary.Operators {
		if f.Operator == operator {
			return f
		}
	}
	return nil
}

//go:noinline
func stuckInTheCheck(release <-chan struct{}) { <-release }

func TestFiguresCountChainedOperatorsAndNameTheTaskThatHangs(t *testing.T) {
	c, f, release := newCluster(t), newFeeds(), make(chan struct{})
	f.parallelism, f.endless = 3, true
	f.allowed.Store(10)
	f.fault = func(row string) error {
		if row == "b/4" {
			stuckInTheCheck(release)
		}
		return nil
	}
	c.run(f.job())
	free := sync.OnceFunc(func() { close(release) })
	t.Cleanup(free)

	b := c.splitsAre("a reading 10", "b reading 4", "c reading 10")[1]
	status := c.until("the hang", func(s *api.JobStatus) bool {
		return figuresOf(s, "check").GetHung() != nil && figuresOf(s, "publish").GetRecordsIn() == 24
	})
	check, task := figuresOf(status, "check"), status.Tasks[b.GetSubtask()]
	if check.RecordsIn != 25 || check.RecordsOut != 24 || figuresOf(status, "read").RecordsOut != 25 ||
		check.HungTasks != 1 || check.Hung.Subtask != b.GetSubtask() || check.Hung.Worker != b.Worker ||
		len(check.Gauges) != 1 || check.Gauges[0].Value != 3 {
		t.Errorf("the figures are %v", status.Summary.Operators)
	}
	if since := task.Figures.GetHungSinceUnixMicros(); task.Figures.GetHungIn() != "check" ||
		since == 0 || since >= status.Summary.NowUnixMicros {
		t.Errorf("the task is %v at %d", task, status.Summary.NowUnixMicros)
	}
	for subtask := range uint32(3) {
		got, err := c.jobs.GetStack(c.ctx, &api.GetStackRequest{Job: "tally", Operator: "check", Subtask: subtask})
		if c.must(err); strings.Contains(string(got.Stack), "stuckInTheCheck") != (subtask == b.GetSubtask()) {
			t.Errorf("subtask %d hangs, and the stack of %d is\n%s", b.GetSubtask(), subtask, got.Stack)
		}
	}

	free()
	c.until("the hang's end", func(s *api.JobStatus) bool {
		check := figuresOf(s, "check")
		return check.Hung == nil && check.RecordsOut == 30 && check.OutPerSecond > 0 &&
			s.Tasks[b.GetSubtask()].Figures == nil
	})
}

func TestOneHungFeedShowsWhileTheOthersMakeProgress(t *testing.T) {
	c, f := newCluster(t), newFeeds()
	job := worker.NewJob(worker.JobSpec{Name: "tally"})
	rows := worker.AddSource(job, "read", worker.Source[string]{
		Discover: func(context.Context) ([]worker.Split, error) {
			return []worker.Split{{ID: "polled", Endless: true}, {ID: "hung", Endless: true}}, nil
		},
		Read: func(ctx context.Context, r *worker.Reader[string]) error {
			for r.Split.ID == "polled" && wait.Sleep(ctx, 10*time.Millisecond) == nil {
				worker.Polled(ctx)
			}
			<-ctx.Done()
			return ctx.Err()
		},
	})
	worker.Add(rows, "publish", worker.Sink[string]{Open: f.buffer, Commit: f.commit})
	c.run(job)
	c.until("the hung split to fall behind", func(s *api.JobStatus) bool {
		source := figuresOf(s, "read").GetSource()
		return source.GetReading() == 2 && string(source.Quietest.Split) == "hung" &&
			source.ProgressUnixMicros-source.Quietest.SinceUnixMicros > 1e6
	})
}

func TestATaskThatWaitsForAHungOneHasBackPressureAndDoesNotHang(t *testing.T) {
	c := newCluster(t)
	job := worker.NewJob(worker.JobSpec{Name: "tally", Interval: time.Hour})
	rows := worker.AddSource(job, "read", worker.Source[string]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "a"}}, nil },
		Read: func(ctx context.Context, r *worker.Reader[string]) (err error) {
			for i := 0; err == nil; i++ {
				err = r.Emit(ctx, nil, fmt.Sprintf("%01000d", i))
			}
			return err
		},
	})
	worker.Add(rows.KeyBy(func(string) string { return "k" }, worker.StringCodec()), "stuck", worker.Sink[string]{
		Open: func(context.Context, *worker.Task, *worker.Output[struct{}]) (worker.Handler[string], error) {
			return worker.Handler[string]{
				Process: func(ctx context.Context, _ string) error { <-ctx.Done(); return nil },
			}, nil
		},
	})
	c.run(job)
	t.Cleanup(func() { // A hand-over would wait for a checkpoint.
		_, _ = c.jobs.DeleteJob(
			context.Background(),
			&api.DeleteJobRequest{Job: "tally", RequestId: "end", Force: true},
		)
	})
	status := c.until("back pressure", func(s *api.JobStatus) bool {
		return figuresOf(s, "read").GetBackPressure() > 0.9 && figuresOf(s, "stuck").GetHungTasks() == 1
	})
	if source := status.Tasks[0].Figures; source.GetBackPressure() <= 0.9 || source.GetHungIn() != "" {
		t.Errorf("the source's task has %v", source)
	}
}
