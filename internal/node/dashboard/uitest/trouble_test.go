package uitest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/worker"
)

// ailment is what goes wrong in a job's sink. Both functions may be nil.
type ailment struct {
	process func(context.Context, *worker.Task) error
	commit  func(context.Context, *worker.Commit) error
}

func (a ailment) job(name string, parallelism int) *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: name})
	keyed := addShards(job, 20*time.Millisecond).KeyBy(func(s string) string { return s }, worker.StringCodec())
	sink := worker.Sink[string]{Parallelism: parallelism, Commit: a.commit}
	if a.commit == nil {
		sink.Commit = func(context.Context, *worker.Commit) error { return nil }
	}
	sink.Open = func(_ context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[string], error) {
		return worker.Handler[string]{
			Process: func(ctx context.Context, _ string) error {
				if a.process == nil {
					return nil
				}
				return a.process(ctx, t)
			},
			Snapshot: func(_ context.Context, s *worker.Snapshot) error {
				s.Prepare(func(context.Context) ([]byte, error) { return []byte("part"), nil })
				return nil
			},
		}, nil
	}
	worker.Add(keyed, "totals", sink)
	return job
}

// startSickJobs runs five jobs with one ailment each among 26 healthy ones, and returns the hung subtask's worker.
func startSickJobs(t *testing.T, c *harnesstest.Cluster) (atFault string) {
	cfg := worker.Config{Addrs: strings.Split(c.Addrs(), ",")}
	for i := range 25 {
		runWorker(t, ailment{}.job(fmt.Sprintf("ingest-%02d", i), 1), "east", cfg)
	}
	runWorker(t, ailment{}.job(strings.Repeat("long", 32), 1), "east", cfg)
	for name, a := range map[string]ailment{
		"invoices": {commit: func(context.Context, *worker.Commit) error { return errors.New("permission denied") }},
		"clicks": {process: func(_ context.Context, t *worker.Task) error {
			t.Counter("rejected").Add(1)
			return nil
		}},
		"refunds": {process: func(context.Context, *worker.Task) error {
			return errors.New("the currency XTS is unknown" + strings.Repeat("\n\tat a line of its stack", 12))
		}},
		"exports": {process: func(context.Context, *worker.Task) error { return worker.Fatal(errors.New("no such table")) }},
	} {
		runWorker(t, a.job(name, 1), "east", cfg)
	}
	var placed atomic.Bool
	hangs := ailment{process: func(ctx context.Context, t *worker.Task) error {
		if t.Index == 14 && placed.Load() {
			<-ctx.Done()
		}
		return nil
	}}
	runWorker(t, hangs.job("payments", 16), "east", cfg)
	runWorker(t, hangs.job("payments", 16), "west", cfg)
	status, err := c.AwaitJob(c.Ctx, "payments", func(s *api.JobStatus) bool {
		// The subtask hangs only once no task is left to move.
		if len(s.Workers) == 2 && s.Workers[0].Tasks == 9 && s.Workers[1].Tasks == 9 {
			placed.Store(true)
		}
		return strings.Contains(s.Summary.Health.Cause, "does not return")
	})
	c.Must(err)
	hung := slices.IndexFunc(
		status.Tasks,
		func(t *api.JobStatus_Task) bool { return t.Head == "totals" && t.Index == 14 },
	)
	return status.Tasks[hung].Worker
}

// startFlink has a JobManager lead a Flink cluster with one checkpoint.
func startFlink(c *harnesstest.Cluster) {
	stream, err := c.Client.Elections().Campaign(c.Ctx, &api.CampaignRequest{
		Election: "analytics", Contender: &api.Contender{Id: "1", Name: "jm-1", TimeoutMillis: 600_000},
	})
	c.Must(err)
	for stream.Receive() && stream.Msg().Token == 0 {
		continue
	}
	checkpoint := &api.ExternalCheckpoint{
		Id:                  7,
		CompletedUnixMillis: time.Now().UnixMilli(),
		Path:                "s3://state/0a1b/chk-7",
	}
	_, err = c.Client.Elections().Write(c.Ctx, &api.ElectionWrite{
		Election: "analytics", Contender: "1", Token: stream.Msg().GetToken(), Sequence: 1,
		Changes: []*api.ElectionWrite_Change{{Change: &api.ElectionWrite_Change_Put{
			Put: &api.ElectionRecord{Key: "k", Job: "0a1b", Checkpoint: checkpoint},
		}}},
	})
	c.Must(err)
}

func TestAnOperatorFindsTheSickJobs(t *testing.T) {
	c := harnesstest.Start(t, harness.Config{Nodes: 1})
	atFault := startSickJobs(t, c)
	startFlink(c)
	_, page, err := c.Nodes[0].Get(c.Ctx, "/metrics")
	c.Must(err)
	for shown, want := range map[string]string{
		c.Coordd("job", "list"):                       "in task totals/14 on worker " + atFault,
		c.Coordd("job", "show", "payments", "--json"): `"worker":"` + atFault + `","task":"totals/14"`,
		page: `coordd_job_health{health="stuck",job_name="payments",worker="` + atFault + `"} 1`,
	} {
		if !strings.Contains(shown, want) {
			t.Errorf("%q is not in:\n%s", want, shown)
		}
	}
	for name, open := range map[string]func(*testing.T, *harnesstest.Cluster) tab{
		"chromium": openChromium, "firefox": openFirefox,
	} {
		t.Run(name, func(t *testing.T) {
			b := open(t, c)
			b.navigate("http://" + c.Nodes[0].Addr + "/#job=")
			byKeyboard(b, name, atFault)
			byTouch(b, name)
		})
	}
}

func byKeyboard(b tab, name, atFault string) {
	b.await("#jobs", `(?s)31 jobs, 5 in trouble.*failed\s+exports.*no such table.*`+
		`stuck\s+payments.*worker `+atFault+` · task totals/14.*restarting\s+refunds.*XTS.*`+
		`failing commits\s+invoices.*permission denied.*rejecting\s+clicks.*running\s+ingest-00`)
	b.await("#flink", `analytics\s+jm-1`)
	b.checkLooks()
	b.shoot(name + "-jobs")

	b.press("\t\t" + atFault + " stuck")
	b.await("#jobs a", `^payments$`)
	for i := 0; b.run(`() => document.activeElement.textContent`) != "payments"; i++ {
		if b.press("\t"); i == 10 {
			b.t.Fatal("Tab does not reach the job")
		}
	}
	b.press("\r")
	b.await("h2:focus", "payments")
	b.await("#tasks tbody", `^totals/14\s+hung\s+in totals for \S+ \w+\s+`+atFault)
	b.await("#workers tbody", `^`+atFault+`\s+at fault`)
	b.await("#pending", `totals/14 on `+atFault)
	b.await("#graph text", `(?s)shards.*out [\d.,]+/s.*totals.*16 subtasks.*1 task hung`)
	b.checkLooks()
	b.shoot(name + "-job")
}

func byTouch(b tab, name string) {
	b.resize(390, 844)
	b.checkLooks()
	b.shoot(name + "-phone-job")
	b.touch("main a", "← All jobs")
	b.touch("#jobs button", "26 running")
	b.await("#jobs tbody", `^running\s+ingest-00`)
	b.checkLooks()
	b.touch("#jobs a", "ingest-03")
	b.await("#readout", "Checkpoint")
	b.touch("#history button", "← Earlier")
	b.await(".chart:has(.picked)", "Duration")
	b.checkLooks()
	b.shoot(name + "-phone-chart")
	b.touch("main a", "← All jobs")
	b.touch("#flink a", "analytics")
	b.await("main", `(?s)Leader: jm-1.*s3://state/0a1b/chk-7`)
	b.checkLooks()

	b.t.Log("an opened failure stays in its place while new ones come in above it")
	b.touch("main a", "← All jobs")
	b.touch("#jobs button", "1 restarting")
	b.touch("#jobs a", "refunds")
	b.touch("#failures summary", "8 more lines")
	b.await("#failures details[open]", "a line of its stack")
	const place = `() => {
		const open = document.querySelector("#failures details[open]");
		return [open.closest("li").dataset.key, open.contains(document.activeElement), Math.round(open.getBoundingClientRect().top / 4)];
	}`
	before := b.run(place)
	b.await("#failures li + li details[open]", "a line of its stack")
	if after := b.run(place); after != before {
		b.t.Errorf("the opened failure, its focus and its place were %s, and are %s", before, after)
	}
	b.checkLooks()
	b.shoot(name + "-phone-failures")
}
