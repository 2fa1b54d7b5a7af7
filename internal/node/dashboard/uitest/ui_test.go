package uitest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/worker"
)

// orders is a keyed job whose subtask totals/1 is slow, and can be made to fail or to hang.
type orders struct {
	failure atomic.Pointer[string]
	hang    sync.RWMutex
}

// addShards adds a source of two subtasks, each with a new record after every pause.
func addShards(job *worker.Job, pause time.Duration) worker.Stream[string] {
	return worker.AddSource(job, "shards", worker.Source[string]{
		Parallelism: 2,
		Discover: func(context.Context) ([]worker.Split, error) {
			return []worker.Split{{ID: "a", Endless: true}, {ID: "b", Endless: true}}, nil
		},
		Read: func(ctx context.Context, r *worker.Reader[string]) error {
			for {
				time.Sleep(pause)
				if err := r.Emit(ctx, nil, fmt.Sprint(r.Split.ID, time.Now().UnixNano())); err != nil {
					return err
				}
			}
		},
	})
}

func (o *orders) job(name string) *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: name, Interval: 150 * time.Millisecond})
	customers := addShards(job, 5*time.Millisecond)
	byCustomer := customers.KeyBy(func(s string) string { return s }, worker.StringCodec())
	worker.Add(
		byCustomer,
		"totals",
		worker.Sink[string]{
			Parallelism: 3,
			Open:        o.open,
			Commit:      func(context.Context, *worker.Commit) error { return nil },
		},
	)
	return job
}

func (o *orders) open(ctx context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[string], error) {
	totals, err := worker.OpenMap(ctx, t, "totals", worker.Int64Codec())
	return worker.Handler[string]{
		Process: func(_ context.Context, customer string) error {
			if cause := o.failure.Swap(nil); cause != nil {
				return errors.New(*cause)
			}
			return totals.Put(customer, 1)
		},
		Snapshot: func(_ context.Context, s *worker.Snapshot) error {
			if t.Index == 1 {
				s.Prepare(func(context.Context) ([]byte, error) {
					o.hang.RLock()
					defer o.hang.RUnlock()
					time.Sleep(110 * time.Millisecond)
					return nil, nil
				})
			}
			return nil
		},
	}, err
}

func runWorker(t *testing.T, job *worker.Job, name string, cfg worker.Config) {
	cfg.Name, cfg.Log, cfg.HandOverTimeout = name, hclog.NewNullLogger(), time.Nanosecond
	var running sync.WaitGroup
	running.Go(func() {
		if err := job.Run(t.Context(), cfg); err != nil && !errors.Is(err, worker.ErrFailed) {
			t.Errorf("worker %s: %v", name, err)
		}
	})
	t.Cleanup(running.Wait)
}

func moreCheckpoints(c *harnesstest.Cluster, n int) {
	var last uint64
	_, err := c.AwaitJob(c.Ctx, "orders", func(s *api.JobStatus) bool {
		if id := s.Summary.LastCheckpoint.GetId(); id > last {
			last, n = id, n-1
		}
		return n == 0
	})
	c.Must(err)
}

func TestDashboardFollowsAJobThroughFailures(t *testing.T) {
	c := harnesstest.Start(t, harness.Config{})
	b := openChromium(t, c)
	old := c.MustLeader()
	own := c.Nodes[0]
	if own == old {
		own = c.Nodes[1]
	}
	b.navigate("http://" + own.Addr + "/")
	b.await("#members", old.Name+`\s+leader\s+`+old.Addr+`\s+0`)
	b.await("#jobs", "There are no jobs")

	var o orders
	cfg := worker.Config{Addrs: strings.Split(c.Addrs(), ",")}
	runWorker(t, o.job("orders"), "east", cfg)
	runWorker(t, o.job("orders"), "west", cfg)
	b.await("#jobs", `running\s+orders\s+2\s+5`)
	b.touch("#jobs a", "orders")
	b.await("#graph text", `(?s)keyed.*shards.*2 subtasks.*totals.*3 subtasks`)
	b.await("#tasks", `(?s)5 running.*(shards|totals)/\d\s+running\s+east`)

	t.Log("it says why checkpoints are slow")
	b.await("#latest", `totals/1 on \S+, with [\d.]+ m?s of upload`)
	o.hang.Lock()
	release := sync.OnceFunc(o.hang.Unlock)
	defer release()
	b.await("#pending", `began [\d.]+ s ago, and waits for totals/1 on \S+\.`)
	release()
	moreCheckpoints(c, 8)
	b.await("#slowest", `took [\d.]+ s\.`)

	t.Log("it stays live through a failover")
	old.Kill()
	b.await(".mark", "leader change")
	b.touch("main a", "← All jobs")
	b.await("#members", old.Name+`\s+unreachable`)
	c.Must(old.Start())
	b.await("#members", old.Name+`\s+follower`)
	b.touch("#jobs a", "orders")
	moreCheckpoints(c, 8)
	o.failure.Store(new("order 88213 has the unknown currency \"XTS\""))
	b.await("#failures", `totals/\d on \S+\s+.*unknown currency "XTS"`)
	b.await(".mark", "task restart")
	moreCheckpoints(c, 10)
	b.await("#liveness", "live")
	b.checkLooks()
	b.shoot("history")

	t.Log("users' text stays text")
	const markup = `<img src=x class=planted> né 東`
	o.failure.Store(new(markup + "\n<b class=planted>stack</b>"))
	b.await("#failures", markup)
	b.await("#failures", "<b class=planted>stack</b>")
	runWorker(t, new(orders).job("second"), "<i class=planted>", cfg)
	b.touch("main a", "← All jobs")
	b.touch("#jobs a", "second")
	b.await("#workers", "<i class=planted>")

	t.Log("it says when there is no leader, and when its own node is gone, and recovers")
	for _, n := range c.Nodes {
		if n != own {
			n.Kill()
		}
	}
	b.await("#notice", "No leader answers")
	own.Kill()
	b.await("#notice", regexp.QuoteMeta(own.Addr)+", is unreachable.*as of.*Other nodes: n. n.$")
	b.touch("main a", "← All jobs")
	b.touch("#jobs a", "orders")
	b.await("#failures", "XTS")
	b.checkLooks()
	b.shoot("unreachable")
	for _, n := range c.Nodes {
		c.Must(n.Start())
	}
	b.await("#liveness", "live")
	b.await("#notice", "^$")
}

func TestDashboardCommandIsAWayInUnderTLS(t *testing.T) {
	c := harnesstest.Start(t, harness.Config{Nodes: 1, Unformed: true})
	c.Coordd("tls", "init", "--dir", c.Path("ca"))
	for _, role := range []string{"node", "admin", "worker"} {
		c.Coordd("tls", "issue", "--dir", c.Path("ca"), "--role", role, "--name", role, "--host", "127.0.0.1", "--out",
			c.Path(role))
	}
	addr, err := c.FreeAddr()
	c.Must(err)
	_, err = c.Spawn("secure", c.Config.Binary, "serve", "--id", "secure", "--listen", addr, "--data", c.Path("secure"),
		"--tls-dir", c.Path("node"))
	c.Must(err)
	c.Coordd("cluster", "init", "--addr", addr, "--tls-dir", c.Path("admin"), "--storage", c.Path("storage"),
		"--timeout", "2m")
	runWorker(t, new(orders).job("orders"), "east", worker.Config{Addrs: []string{addr}, TLSDir: c.Path("worker")})

	relay, err := c.Spawn("dashboard", c.Config.Binary, "dashboard", "--addr", addr, "--tls-dir", c.Path("admin"),
		"--listen", "127.0.0.1:0")
	c.Must(err)
	b := openChromium(t, c)
	b.navigate(printed(c, relay, `http://\S+`))
	b.await("#members", `secure\s+leader`)
	b.touch("#jobs a", "orders")
	b.await("#latest", "totals/1")
	b.await("#liveness", "live")
	c.Must(relay.Stop(c.Ctx))
	b.await("#notice", "is unreachable. Start it again")
	b.await("#notice a", "^$")
}
