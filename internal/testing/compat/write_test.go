package compat

import (
	"archive/zip"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

var write = flag.String("write", "", "write a fixture of the present formats to this new file")

// pack writes a directory to the file that -write names.
func pack(t *testing.T, dir string) {
	file, err := os.OpenFile(*write, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	packed := zip.NewWriter(file)
	must(t, errors.Join(packed.AddFS(os.DirFS(dir)), packed.Close(), file.Close()))
}

// admin steers a cluster's jobs, and ends the test on an error.
type admin struct {
	*client.Client
	t   *testing.T
	ctx context.Context
}

func (a admin) operate(request *api.OperateRequest) {
	a.t.Helper()
	request.RequestId = rand.Text()
	_, err := a.Jobs().Operate(a.ctx, request)
	must(a.t, err)
}

func (a admin) steer(order *api.SplitOrder) {
	a.t.Helper()
	order.Operator, order.By = "numbers", "fixture"
	a.operate(&api.OperateRequest{Job: "mixed", Kind: api.OperationKind_OPERATION_KIND_STEER, SplitOrder: order})
}

func (a admin) savepoint(job, url string) {
	a.t.Helper()
	a.operate(&api.OperateRequest{Job: job, Kind: api.OperationKind_OPERATION_KIND_SAVEPOINT, Url: []byte(url)})
}

func (a admin) checkpoint(job string) {
	a.t.Helper()
	_, err := a.Jobs().TriggerCheckpoint(a.ctx, &api.TriggerCheckpointRequest{Job: job})
	must(a.t, err)
}

func (a admin) status(job string) *api.JobStatus {
	a.t.Helper()
	status, err := a.Jobs().GetJob(a.ctx, &api.GetJobRequest{Job: job})
	must(a.t, err)
	return status
}

func (a admin) until(what string, done func() bool) {
	a.t.Helper()
	must(a.t, harness.Until(a.ctx, what, func() (bool, error) { return done(), nil }))
}

func (a admin) coordd(addr string, args ...string) {
	a.t.Helper()
	if code := cli.Main(append(args, "--addr", addr)); code != 0 {
		a.t.Fatalf("coordd %q exited with %d", args, code)
	}
}

// orders spells the split orders of the job "mixed".
func (a admin) orders() (texts []string) {
	a.t.Helper()
	for _, o := range a.status("mixed").SplitOrders {
		texts = append(texts, fmt.Sprintf("%d %v %s %q %q %v at %q by %s",
			o.Number, o.Kind, o.Split, o.From, o.To, o.State, o.At, o.By))
	}
	return texts
}

// campaign returns the token with which the contender has won the election.
func (a admin) campaign(election, contender string) uint64 {
	a.t.Helper()
	stream, err := a.Elections().Campaign(a.ctx, &api.CampaignRequest{
		Election: election, Contender: &api.Contender{Id: contender, Name: contender, TimeoutMillis: 3_600_000},
	})
	must(a.t, err)
	a.t.Cleanup(func() { _ = stream.Close() })
	for stream.Receive() && stream.Msg().Token == 0 {
		continue
	}
	must(a.t, stream.Err())
	return stream.Msg().Token
}

func (a admin) writeRecords(
	holder string, token, sequence uint64, changes ...*api.ElectionWrite_Change,
) api.ElectionOutcome_Kind {
	a.t.Helper()
	outcome, err := a.Elections().Write(a.ctx, &api.ElectionWrite{
		Election: flinkCluster, Contender: holder, Token: token, Sequence: sequence, Changes: changes,
	})
	must(a.t, err)
	return outcome.Kind
}

func put(record *api.ElectionRecord) *api.ElectionWrite_Change {
	return &api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_Put{Put: record}}
}

// restoreLarge creates a job from a savepoint that is too large for one log entry.
func (a admin) restoreLarge(name string) {
	a.t.Helper()
	url := storageURL + "/scratch/" + name
	dir := writeSavepoint(a.t, name, func(sp *api.Savepoint) {
		sp.Outbox = []*api.Commit{{Operator: "op", Sink: "s", Checkpoint: 5, Items: largeItems(name)}}
		sp.SplitOrders = []*api.SplitOrder{importedOrder}
	})
	copyAll(a.t, open(a.t, url), open(a.t, dir))
	_, err := a.Jobs().RestoreJob(a.ctx, &api.RestoreJobRequest{Url: []byte(url), RequestId: name})
	must(a.t, err)
}

// TestWriteFixture does some of everything before a Raft snapshot and some after it, so that both the snapshot and the
// log hold each kind of thing.
func TestWriteFixture(t *testing.T) {
	if *write == "" {
		t.Skip("runs with -write")
	}
	dir, bucket := t.TempDir(), emptyBucket(t)
	node, c, cfg := start(t, server.Config{ID: "n1", Data: filepath.Join(dir, "data")})
	a := admin{c, t, patient(t)}
	_, err := c.Cluster().Init(a.ctx, &api.ClusterInitRequest{Storage: storageURL})
	must(t, err)

	running, stop := context.WithCancel(a.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	cfg.Name = "worker"
	run := func(job *worker.Job) {
		workers.Go(func() {
			if err := job.Run(running, cfg); err != nil {
				t.Error(err)
			}
		})
	}
	halfway, read, mixed := make(chan struct{}), make(chan string), &mixedJob{writing: true}
	run(sumJob(worker.JobSpec{}, 2, &outcome{}, halfway))
	run(mixed.declare("", 2))
	run(watchJob([]string{"a", "b", "c"}, read, new(sync.Map)))
	<-halfway
	_, _ = <-read, <-read
	for _, id := range []string{"rules", "finished", "paused", "jumps", "skipped", "moved"} {
		a.until("the split "+id, func() bool { _, ok := mixed.reached.Load(id); return ok })
	}
	a.steer(&api.SplitOrder{Kind: api.SplitOrder_KIND_PAUSE, Split: []byte("paused")})
	a.steer(&api.SplitOrder{Kind: api.SplitOrder_KIND_SKIP, Split: []byte("skipped")})
	a.until("the orders' effect", func() bool { return slices.Equal(a.orders(), storedOrders[:2]) })
	a.checkpoint("sums")

	token := a.campaign(flinkCluster, holder)
	a.writeRecords(holder, token, 1, put(flinkRecords[0]), put(&api.ElectionRecord{Key: "old"}),
		put(&api.ElectionRecord{Key: "older/1"}),
		&api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_Publish{Publish: flinkAddress}})
	_, err = c.Elections().RestoreElection(a.ctx,
		&api.ElectionBackup{Election: "deleted", Records: flinkRecords, RequestId: "1"})
	must(t, err)

	// The next snapshot is due when the log has grown by the size of this one.
	a.restoreLarge("in-snapshot")
	a.until("a snapshot", func() bool {
		a.checkpoint("sums")
		found, _ := fs.Glob(os.DirFS(dir), "data/snapshots/*[0-9]/meta.json")
		return len(found) > 0
	})
	a.restoreLarge("in-log")

	a.operate(&api.OperateRequest{
		Job: "mixed", Kind: api.OperationKind_OPERATION_KIND_RESCALE,
		Parallelism: []*api.Parallelism{{Operator: "tally", Subtasks: storedParallelism}},
	})
	a.steer(&api.SplitOrder{Kind: api.SplitOrder_KIND_SEEK, Split: []byte("moved"), To: []byte("470")})
	a.steer(&api.SplitOrder{
		Kind: api.SplitOrder_KIND_SEEK, Split: []byte("jumps"), From: []byte("260"), To: []byte("290"),
	})
	a.until("the orders' effect", func() bool { return slices.Equal(a.orders(), storedOrders) })
	a.checkpoint("mixed")

	a.writeRecords(holder, token, 2, put(flinkRecords[1]),
		&api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_Remove{Remove: "old"}},
		&api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_RemovePrefix{RemovePrefix: "older/"}})
	_, err = c.Elections().DeleteElection(a.ctx, &api.DeleteElectionRequest{Election: "deleted", RequestId: "2"})
	must(t, err)
	_, err = c.Elections().RestoreElection(a.ctx,
		&api.ElectionBackup{Election: "restored", Records: flinkRecords, RequestId: "3"})
	must(t, err)
	a.campaign("restored", "second")

	a.savepoint("sums", storageURL+"/savepoint")
	a.savepoint("mixed", storageURL+"/savepoint-mixed")
	a.coordd(node.Addr(), "cluster", "backup", storageURL+"/backup", "--skip", "in-snapshot,in-log")
	must(t, node.Close())

	copyAll(t, open(t, filepath.Join(dir, "storage")), bucket)
	for _, name := range []string{"savepoint", "savepoint-mixed", "backup"} {
		must(t, os.Rename(filepath.Join(dir, "storage", name), filepath.Join(dir, name)))
	}
	must(t, os.RemoveAll(filepath.Join(dir, "storage", "scratch")))
	pack(t, dir)
}
