package session_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/worker"
)

const (
	pause  = api.SplitOrder_KIND_PAUSE
	resume = api.SplitOrder_KIND_RESUME
	skip   = api.SplitOrder_KIND_SKIP
	seek   = api.SplitOrder_KIND_SEEK
)

func TestOrdersTakeEffectOnceThroughFailoversASavepointAndARescale(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *feeds) {
		c := newThreeNodes(t)
		f.parallelism = 3
		f.allowed.Store(10)
		leave, wait := c.run(f.job())
		c.splitsAre("a reading 10", "b reading 10", "c reading 10")
		c.takeCheckpoint()

		// No checkpoint holds these three when the leader changes.
		c.order(pause, "a")
		c.order(seek, "b", "30", "40")
		c.order(seek, "c", "50")
		c.splitsAre("a paused 10", "b reading 10", "c reading 50")
		f.allowed.Store(55)
		c.splitsAre("a paused 10", "b reading 55", "c reading 55")
		c.changeLeader()
		c.takeCheckpoint()
		c.splitsAre("a paused 10", "b reading 55", "c reading 55")

		// Now one holds them, so they must not be obeyed again.
		c.takeCheckpoint()
		c.changeLeader()
		f.allowed.Store(60)
		c.splitsAre("a paused 10", "b reading 60", "c reading 60")

		c.operate(&api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_STOP})
		leave()
		c.must(wait())
		c.order(seek, "a", "15")
		c.order(skip, "c")
		c.splitsAre("a paused 10", "b waiting 60", "c waiting 60")
		url := []byte("file://" + filepath.Join(t.TempDir(), "saved"))
		c.operate(&api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_SAVEPOINT, Url: url})
		_, err := c.jobs.DeleteJob(c.ctx, &api.DeleteJobRequest{Job: "tally", RequestId: rand.Text()})
		c.must(err)
		_, err = c.jobs.RestoreJob(c.ctx, &api.RestoreJobRequest{Url: url, RequestId: rand.Text()})
		c.must(err)
		c.operate(&api.OperateRequest{
			Kind:        api.OperationKind_OPERATION_KIND_RESCALE,
			Parallelism: []*api.Parallelism{{Operator: "read", Subtasks: 1}},
		})
		_, wait = c.run(f.job())
		c.splitsAre("a paused 15", "b reading 60")
		f.allowed.Store(rowsPerFeed)
		c.splitsAre("a paused 15")
		c.takeCheckpoint()
		c.order(resume, "a")
		c.must(wait())
		f.expectOnce(t, "a/0-10", "a/15-100", "b/0-30", "b/40-100", "c/0-10", "c/50-60")

		var history []string
		for _, o := range c.until("a status", func(*api.JobStatus) bool { return true }).SplitOrders {
			if o.By != "tester" || o.UnixMicros == 0 {
				t.Errorf("order %d does not say who asked, and when: %v", o.Number, o)
			}
			history = append(history, fmt.Sprint(o.Number, " ", o.Kind, " ", o.State, " ", string(o.At)))
		}
		want := []string{
			"1 KIND_PAUSE STATE_DONE 10", "2 KIND_SEEK STATE_DONE 30", "3 KIND_SEEK STATE_DONE 10",
			"4 KIND_SEEK STATE_DONE 10", "5 KIND_SKIP STATE_DONE 60", "6 KIND_RESUME STATE_DONE ",
		}
		if !slices.Equal(history, want) {
			t.Errorf("the history is %q, want %q", history, want)
		}
	})
}

func TestTheSeekThatAnErrorGivesSkipsJustItsRecord(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *feeds) {
		c := newCluster(t)
		f.allowed.Store(rowsPerFeed)
		f.fault = func(row string) error {
			if row == "b/41" {
				return worker.Fatal(errors.New("not a row"))
			}
			return nil
		}
		_, wait := c.run(f.job())
		const advice = "to skip the record: coordd split seek tally --source=read --from=41 --to=42 b"
		if err := wait(); !errors.Is(err, worker.ErrFailed) || !strings.Contains(err.Error(), advice) {
			t.Fatalf("the job ended with %v", err)
		}
		c.order(seek, "b", "41", "42")
		c.operate(&api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_RESUME})
		_, wait = c.run(f.job())
		c.must(wait())
		f.expectOnce(t, "a/0-100", "b/0-41", "b/42-100", "c/0-100")
	})
}

func TestOnlyTheSplitWithAPassingErrorBacksOff(t *testing.T) {
	inEveryMode(t, func(t *testing.T, f *feeds) {
		c := newCluster(t)
		f.allowed.Store(rowsPerFeed)
		f.fetch = func(_ context.Context, row string) error {
			if row == "a/7" {
				return worker.Passing(errors.New("429 Too Many Requests"), time.Hour)
			}
			return nil
		}
		_, wait := c.run(f.job())
		a := c.splitsAre("a backing_off 7")[0]
		if string(a.Error) != "429 Too Many Requests" || a.Tries != 1 || a.RetryInMicros < 3000e6 || a.Worker == "" {
			t.Errorf("the split is listed as %v", a)
		}
		c.order(seek, "a", "8") // which also ends the wait
		c.must(wait())
		f.expectOnce(t, "a/0-7", "a/8-100", "b/0-100", "c/0-100")
		if failures := c.until("a status", func(*api.JobStatus) bool { return true }).Failures; len(failures) > 0 {
			t.Errorf("the job has failed: %v", failures)
		}
	})
}

func TestASplitIsReadAgainAfterItsWaitEvenIfItsReaderDropsTheError(t *testing.T) {
	c, f := newCluster(t), newFeeds()
	var tries atomic.Int32
	careless := worker.Source[string]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "a"}}, nil },
		Read: func(ctx context.Context, r *worker.Reader[string]) error {
			for i := len(r.Start); i < 5; i++ {
				_ = r.Emit(context.WithoutCancel(ctx), make([]byte, i+1), fmt.Sprint("a/", i))
			}
			return nil
		},
	}
	apply := func(_ context.Context, b *worker.Batch[string]) ([]string, error) {
		if b.Records[0] == "a/2" && tries.Add(1) <= 2 {
			return nil, worker.Passing(errors.New("busy"), 0)
		}
		return b.Records, nil
	}
	job := worker.NewJob(worker.JobSpec{Name: "tally", Interval: time.Hour})
	rows := worker.AddSource(job, "read", worker.Transform(careless,
		func(context.Context, *worker.Task) (worker.Transformer[string, string], error) {
			return worker.Transformer[string, string]{Apply: apply}, nil
		}))
	worker.Add(rows, "publish", worker.Sink[string]{Open: f.buffer, Commit: f.commit})
	_, wait := c.run(job)
	c.must(wait())
	f.expectOnce(t, "a/0-5")
	if s := c.until("a status", func(*api.JobStatus) bool { return true }); len(s.Failures) > 0 || tries.Load() != 3 {
		t.Errorf("after %d tries, the failures are %v", tries.Load(), s.Failures)
	}
}

func TestOrdersForQueuedSplitsWaitAndThoseThatCanDoNothingAreRefused(t *testing.T) {
	c, f := newCluster(t), newFeeds()
	_, wait := c.run(f.job())
	c.splitsAre("a reading", "b queued", "c queued")
	c.order(skip, "a")
	c.order(seek, "b", "nonsense")
	c.order(seek, "c", "1", "2")
	c.order(api.SplitOrder_KIND_CANCEL, "c")
	c.order(seek, "c", "90")
	c.splitsAre("b reading", "c queued")
	c.takeCheckpoint()
	c.until("the refusal of the seek, with its reason", func(s *api.JobStatus) bool {
		return s.SplitOrders[1].State == api.SplitOrder_STATE_REFUSED && len(s.Notices) == 1 &&
			strings.Contains(string(s.Notices[0].Text), "nonsense")
	})
	for _, bad := range []struct {
		order *api.SplitOrder
		code  connect.Code
	}{
		{&api.SplitOrder{Kind: pause, Split: []byte("a")}, connect.CodeFailedPrecondition}, // finished
		{&api.SplitOrder{Kind: resume, Split: []byte("b")}, connect.CodeFailedPrecondition},
		{&api.SplitOrder{Kind: pause, Split: []byte("typo")}, connect.CodeNotFound},
		{&api.SplitOrder{Kind: pause, Operator: "check", Split: []byte("b")}, connect.CodeInvalidArgument},
		{&api.SplitOrder{Kind: seek, Split: []byte("b"), To: make([]byte, 17<<10)}, connect.CodeInvalidArgument},
		{&api.SplitOrder{Split: []byte("b")}, connect.CodeInvalidArgument},
	} {
		if err := c.tryOrder(bad.order); connect.CodeOf(err) != bad.code {
			t.Errorf("%v of %s: got %v, want %v", bad.order.Kind, bad.order.Split, err, bad.code)
		}
	}
	f.allowed.Store(rowsPerFeed)
	c.must(wait())
	f.expectOnce(t, "b/0-100", "c/90-100")
}
