package session_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness/embedded"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

const rowsPerFeed = 100

// feeds is a job that publishes the rows of the splits a, b and c, one to an Emit. It takes a checkpoint only when it
// is asked to, so a test decides what a failure takes back.
type feeds struct {
	*tally
	together, endless bool
	parallelism       int
	// fetch runs before each row is read.
	fetch func(ctx context.Context, row string) error
}

// inEveryMode runs a test for each way in which a source can read its splits.
func inEveryMode(t *testing.T, test func(*testing.T, *feeds)) {
	t.Parallel()
	for _, together := range []bool{false, true} {
		for _, endless := range []bool{false, true} {
			t.Run(fmt.Sprintf("together=%t,endless=%t", together, endless), func(t *testing.T) {
				f := newFeeds()
				f.together, f.endless = together, endless
				test(t, f)
			})
		}
	}
}

func newFeeds() *feeds {
	return &feeds{tally: newTally(), parallelism: 1, fetch: func(context.Context, string) error { return nil }}
}

func (f *feeds) job() *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: "tally", Interval: time.Hour})
	rows := worker.AddSource(job, "read", worker.Source[string]{
		Parallelism: f.parallelism,
		CheckSeek:   func(_ worker.Split, to []byte) error { _, err := strconv.Atoi(string(to)); return err },
		Discover: func(context.Context) ([]worker.Split, error) {
			e := f.endless
			return []worker.Split{{ID: "a", Endless: e}, {ID: "b", Endless: e}, {ID: "c", Endless: e}}, nil
		},
		Open: func(context.Context, *worker.Task) (worker.SourceHandler[string], error) {
			if f.together {
				return worker.SourceHandler[string]{ReadTogether: f.readTogether}, nil
			}
			return worker.SourceHandler[string]{Read: f.readOne}, nil
		},
	})
	checked := worker.Add(rows, "check", worker.Operator[string, string]{Parallelism: f.parallelism, Open: f.check})
	worker.Add(checked, "publish", worker.Sink[string]{Open: f.buffer, Commit: f.commit})
	return job
}

func (f *feeds) check(_ context.Context, t *worker.Task, out *worker.Output[string]) (worker.Handler[string], error) {
	t.Gauge("attempts").Set(1)
	return worker.Handler[string]{Process: func(ctx context.Context, row string) error {
		if err := f.fault(row); err != nil {
			return err
		}
		return out.Emit(ctx, row)
	}}, nil
}

func (f *feeds) readOne(ctx context.Context, r *worker.Reader[string]) error {
	for next, _ := strconv.Atoi(string(r.Start)); next < rowsPerFeed; next++ {
		for next >= int(f.allowed.Load()) && wait.Sleep(ctx, time.Millisecond) == nil {
		}
		row := fmt.Sprintf("%s/%d", r.Split.ID, next)
		if err := f.fetch(ctx, row); err != nil {
			return err
		}
		// An Emit after an interruption must be refused, even with a context that has not ended.
		if err := r.Emit(context.WithoutCancel(ctx), []byte(strconv.Itoa(next+1)), row); err != nil {
			return err
		}
	}
	return nil
}

func (f *feeds) readTogether(ctx context.Context, g *worker.Group[string]) error {
	for wait.Sleep(ctx, time.Millisecond) == nil {
		assigned, _ := g.Splits()
		var rows []string
		var positions []worker.Position
		for _, a := range assigned {
			next, _ := strconv.Atoi(string(a.Start))
			row := fmt.Sprintf("%s/%d", a.Split.ID, next)
			if next >= int(f.allowed.Load()) {
				continue
			}
			if err := f.fetch(ctx, row); err != nil {
				g.BackOff(a.Split.ID, err, time.Hour)
				continue
			}
			rows, positions = append(rows, row), append(positions, worker.Position{
				Split: a.Split.ID, At: []byte(strconv.Itoa(next + 1)), Finished: next+1 == rowsPerFeed, Records: 1,
			})
		}
		if err := g.Emit(context.WithoutCancel(ctx), positions, rows...); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// expectOnce checks that exactly the rows in these ranges, such as "a/0-10", were published, and each once.
func (f *feeds) expectOnce(t *testing.T, ranges ...string) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	surplus := maps.Clone(f.published)
	for _, r := range ranges {
		var from, to int
		if _, err := fmt.Sscanf(r[2:], "%d-%d", &from, &to); err != nil {
			t.Fatal(err)
		}
		for i := from; i < to; i++ {
			surplus[r[:2]+strconv.Itoa(i)]--
		}
	}
	if maps.DeleteFunc(surplus, func(_ string, n int) bool { return n == 0 }); len(surplus) > 0 {
		t.Errorf("rows that were published too often or too seldom: %v", surplus)
	}
}

func newThreeNodes(t *testing.T) *cluster {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	nodes := embedded.Start(ctx, t, embedded.Config{Nodes: 3, Log: hclog.NewNullLogger()})
	return &cluster{t: t, ctx: ctx, addr: nodes.Addrs[0], jobs: nodes.Client.Jobs(), node: nodes.Client.Cluster()}
}

func (c *cluster) tryOrder(order *api.SplitOrder) error {
	order.By = "tester"
	_, err := c.jobs.Operate(c.ctx, &api.OperateRequest{
		Job: "tally", RequestId: rand.Text(), Kind: api.OperationKind_OPERATION_KIND_STEER, SplitOrder: order,
	})
	return err
}

// order gives an order. A seek takes the position to go to, and may take the one to go from before it.
func (c *cluster) order(kind api.SplitOrder_Kind, split string, positions ...string) {
	c.t.Helper()
	order := &api.SplitOrder{Kind: kind, Split: []byte(split)}
	if n := len(positions); n > 0 {
		order.To = []byte(positions[n-1])
	}
	if len(positions) == 2 {
		order.From = []byte(positions[0])
	}
	c.must(c.tryOrder(order))
}

// splitsAre waits until the job's splits, such as "a paused 10", are those given, and returns them.
func (c *cluster) splitsAre(want ...string) []*api.SplitStatus {
	c.t.Helper()
	var got []string
	for wait.Sleep(c.ctx, 2*time.Millisecond) == nil {
		list, err := c.jobs.ListSplits(c.ctx, &api.ListSplitsRequest{Job: "tally"})
		if err != nil {
			continue
		}
		got = nil
		for _, s := range list.Splits {
			state := strings.ToLower(strings.TrimPrefix(s.State.String(), "STATE_"))
			got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s %s", s.Id, state, s.Position)))
		}
		if slices.Equal(got, want) {
			return list.Splits
		}
	}
	c.t.Fatalf("the splits are %q, want %q", got, want)
	return nil
}

func (c *cluster) takeCheckpoint() {
	c.t.Helper()
	c.until("the job to run", func(s *api.JobStatus) bool { return s.Summary.State == api.JobState_JOB_STATE_RUNNING })
	_, err := c.jobs.TriggerCheckpoint(c.ctx, &api.TriggerCheckpointRequest{Job: "tally"})
	c.must(err)
}

func (c *cluster) changeLeader() {
	c.t.Helper()
	_, err := c.node.Transfer(c.ctx, &api.ClusterTransferRequest{})
	c.must(err)
}
