//go:build flink

package flinktest_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/flinktest"
)

func TestASessionClusterSurvivesEveryFault(t *testing.T) { testSession(t, flinktest.Flink2) }

func TestLongASessionClusterOfFlink1SurvivesEveryFault(t *testing.T) {
	testSession(t, flinktest.Flink1)
}

func testSession(t *testing.T, version string) {
	r := start(t, version, harness.Config{})
	f := r.flink("flink", flinktest.OnCoordd(r.Addrs()), flinktest.Settings{"high-availability.coordd.timeout": "5 s"})
	must(f.Start(2))(t)
	feed := r.feed()
	must(f.Await(r.Ctx, flinktest.Granted, time.Time{}, 1))(t)
	job := r.run(f, feed)
	leader := r.progress(f)

	t.Log("kill the leading JobManager")
	leader.Kill()
	restarted := time.Now()
	r.Must(leader.Start())
	leader = r.progress(f)
	must(f.Await(r.Ctx, flinktest.Started, restarted, 1))(t)

	t.Log("pause it past the timeout, and wake it")
	leader.Pause()
	if next := r.progress(f); next == leader {
		t.Fatal("the paused JobManager completed a checkpoint")
	}
	woken := time.Now()
	leader.Resume()
	if deposed := must(f.Await(r.Ctx, flinktest.Deposed, woken, 1))(t); deposed.By != leader {
		t.Fatalf("%s was deposed, and not %s, which woke", deposed.By.Name, leader.Name)
	}
	r.progress(f)

	t.Log("kill coordd's leader")
	calm := time.Now()
	node := r.MustLeader()
	node.Kill()
	r.progress(f)
	r.Must(node.Start())
	r.Must(node.AwaitReady(r.Ctx))
	r.progress(f)
	for _, kind := range []flinktest.Kind{flinktest.Deposed, flinktest.Interrupted, flinktest.FailedCheckpoint} {
		if events := must(f.Events(kind, calm))(t); len(events) > 0 {
			t.Errorf("a change of coordd's leader led to %s on %s", kind, events[0].By.Name)
		}
	}

	t.Log("lose coordd's quorum until the JobManager steps down, and bring it back")
	lost := time.Now()
	r.Nodes[0].Kill()
	r.Nodes[1].Kill()
	must(f.Await(r.Ctx, flinktest.Deposed, lost, 1))(t)
	r.Must(r.Nodes[0].Start())
	r.Must(r.Nodes[1].Start())
	r.progress(f)

	t.Log("kill everything")
	var all []*harness.Process
	for _, p := range r.Processes() {
		if p.Running() {
			all = append(all, p)
			p.Pause()
		}
	}
	if want := len(r.Nodes) + 3; len(all) != want {
		t.Fatalf("%d processes have lived until now, want %d", len(all), want)
	}
	for _, p := range all {
		p.Kill()
	}
	for _, p := range all[:len(r.Nodes)] {
		r.Must(p.Start())
	}
	r.MustLeader()
	shown := regexp.MustCompile(`file:(\S+/chk-\d+)`).FindAllStringSubmatch(r.show(), -1)
	if len(shown) == 0 {
		t.Fatalf("with no JobManager, no checkpoint is shown:\n%s", r.show())
	}
	for _, path := range shown {
		must(os.Stat(path[1] + "/_metadata"))(t)
	}
	for _, p := range all[len(r.Nodes):] {
		r.Must(p.Start())
	}
	r.progress(f)
	r.check(f, feed, 4)

	t.Log("use Flink's command line")
	r.expect(f, job+" : number-lines (RUNNING)", "list")
	r.expect(f, "Savepoint completed", "savepoint", job, r.Path("savepoints"))
	r.expect(f, "Cancelled job "+job, "cancel", job)
	r.Must(flinktest.Until(r.Ctx, "the job's records to go", func() (bool, error) {
		return !strings.Contains(r.show(), job), nil
	}))
}

// run submits FilesJob with `flink run`, and returns its id.
func (r *rig) run(f *flinktest.Cluster, feed *flinktest.Feed, flags ...string) string {
	r.t.Helper()
	args := append(append([]string{"run", "-d"}, flags...), "-c", flinktest.FilesJob, r.jars.Jobs, feed.In, feed.Out)
	return r.expect(f, "Job has been submitted with JobID ", args...)[:32]
}

// expect runs Flink's command line, which must print want, and returns what it printed after that.
func (r *rig) expect(f *flinktest.Cluster, want string, args ...string) string {
	r.t.Helper()
	out := must(f.Flink(r.Ctx, args...))(r.t)
	_, after, found := strings.Cut(out, want)
	if !found {
		r.t.Fatalf("flink %q did not print %q:\n%s", args, want, out)
	}
	return after
}

func TestAnApplicationFailsOverAndEndsOnTLS(t *testing.T) {
	r := start(t, flinktest.Flink2, harness.Config{Nodes: 1, Unformed: true})
	addr := r.addTLSNode()
	f := r.flink("flink", flinktest.OnCoordd(addr), flinktest.Settings{
		"high-availability.coordd.tls-dir":  r.issue("ca", "worker", "flink"),
		"job-result-store.delete-on-commit": "false",
	})
	feed := r.feed()
	must(f.Start(2, flinktest.FilesJob, feed.In, feed.Out))(t)
	standby := r.progress(f)
	killed := time.Now()
	r.Must(standby.Restart())
	leader := r.progress(f)
	r.check(f, feed, 1)
	must(f.Await(r.Ctx, flinktest.Started, killed, 1))(t)

	job := regexp.MustCompile(`checkpoint \d+ for job (\w+)`).FindStringSubmatch(leader.Log())[1]
	r.expect(f, "Savepoint completed", "stop", "--savepointPath", r.Path("savepoints"), job)
	// The standby takes over, finds that the application has ended, and ends too.
	r.Must(leader.Wait(r.Ctx))
	r.Must(standby.Wait(r.Ctx))
	r.check(f, feed, 1)
	r.Must(flinktest.Until(r.Ctx, "the Flink cluster to go", func() (bool, error) {
		return !strings.Contains(
			r.Coordd("flink", "list", "--addr", addr, "--tls-dir", r.Path("tls/admin")),
			"default",
		), nil
	}))
}

// This follows "Move from ZooKeeper" and "Start from a retained checkpoint" in docs/flink.md.
func TestLongAJobMovesFromZooKeeperAndOutlivesItsCluster(t *testing.T) {
	r := start(t, flinktest.Flink2, harness.Config{})
	feed := r.feed()
	onward := func(name string, settings flinktest.Settings, flags ...string) (*flinktest.Cluster, string, func()) {
		f := r.flink(name, settings)
		taskManager := must(f.Start(1))(t)
		must(f.Await(r.Ctx, flinktest.Granted, time.Time{}, 1))(t)
		job := r.run(f, feed, flags...)
		r.progress(f)
		return f, job, func() {
			_ = f.JobManagers[0].Stop(r.Ctx) // A JVM that is told to stop exits with 143.
			taskManager.Kill()
		}
	}
	zooKeeper := must(r.jars.StartZooKeeper(r.Ctx, r.Cluster.Cluster, 2*time.Second))(t)
	f, job, stop := onward("before", zooKeeper.Settings)
	savepoint := strings.Fields(r.expect(f, "Savepoint completed. Path: ", "stop", "--savepointPath", r.Path("sp"), job))[0]
	stop()

	_, _, stop = onward("after", flinktest.OnCoordd(r.Addrs()), "-s", savepoint)
	if refused := r.Try("flink", "delete", "default"); refused.Code == 0 {
		t.Fatal("a Flink cluster was deleted under its JobManager")
	}
	stop()
	checkpoint := regexp.MustCompile(`file:\S+/chk-\d+`).FindString(r.show())
	r.Coordd("flink", "delete", "default")

	f, _, _ = onward("again", flinktest.OnCoordd(r.Addrs()), "-s", checkpoint)
	r.check(f, feed, 1)
}
