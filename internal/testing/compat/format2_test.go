package compat

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/internal/storage/archive"
	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

// What v2.zip holds, beside the job of every fixture.
const (
	storedParallelism = 3
	flinkCluster      = "team/flink"
	holder            = "jobmanager"
)

var (
	storedOrders = []string{
		`1 KIND_PAUSE paused "" "" STATE_HOLDING at "150" by fixture`,
		`2 KIND_SKIP skipped "" "" STATE_DONE at "350" by fixture`,
		`3 KIND_SEEK moved "" "470" STATE_DONE at "450" by fixture`,
		`4 KIND_SEEK jumps "260" "290" STATE_WAITING at "" by fixture`,
	}
	importedOrder = &api.SplitOrder{Number: 4, Kind: api.SplitOrder_KIND_PAUSE, Operator: "op", Split: []byte("s")}
	flinkAddress  = &api.PublishedAddress{Component: "dispatcher", Address: "pekko://jm:6123", Session: "session"}
	flinkRecords  = []*api.ElectionRecord{
		{Key: "a/graph", Value: []byte("\x00\xff"), Job: "0a1b", JobName: "orders"},
		{Key: "b/checkpoint", Value: []byte("handle"), Job: "0a1b", Checkpoint: &api.ExternalCheckpoint{
			Id: 7, CompletedUnixMillis: 1_800_000_000_000, Bytes: 99, Path: "s3://flink/chk-7", Savepoint: true,
		}},
	}
)

// largeItems returns the committables of the jobs "in-snapshot" and "in-log". They differ, and compress well.
func largeItems(job string) (items [][]byte) {
	for i := range map[string]int{"in-snapshot": 11, "in-log": 9}[job] {
		items = append(items, bytes.Repeat([]byte{byte(i)}, api.MaxPayloadSize))
	}
	return items
}

func TestWhatFormat2AddsStillOpensWhole(t *testing.T) {
	dir := unpack(t, "testdata/v2.zip")
	t.Run("savepoint", func(t *testing.T) {
		_, c, cfg := start(t, server.Config{Dev: true})
		finishMixedJob(admin{c, t, patient(t)}, cfg, filepath.Join(dir, "savepoint-mixed"), 5)
	})
	t.Run("backup", func(t *testing.T) {
		node, c, cfg := start(t, server.Config{Dev: true})
		a := admin{c, t, patient(t)}
		a.coordd(node.Addr(), "cluster", "restore", filepath.Join(dir, "backup"))
		out := &outcome{marks: map[string]uint64{}}
		must(t, sumJob(worker.JobSpec{}, 2, out, nil).Run(a.ctx, cfg))
		must(t, out.check())
		finishMixedJob(a, cfg, "", storedParallelism)
		goOnWatching(a, cfg)
		wantFlinkRecords(a)
	})
	t.Run("data directory", func(t *testing.T) {
		copyAll(t, emptyBucket(t), open(t, filepath.Join(dir, "storage")))
		_, c, cfg := start(t, server.Config{ID: "n1", Data: filepath.Join(dir, "data")})
		a := admin{c, t, patient(t)}
		wantFlinkRecords(a)
		wantGrant(a)
		if left := a.status("mixed").Leftovers; len(left) != 1 || string(left[0]) != mixedLeaves {
			t.Errorf("the job leaves behind %q", left)
		}
		finishMixedJob(a, cfg, "", storedParallelism)
		goOnWatching(a, cfg)
		for _, job := range []string{"in-snapshot", "in-log"} {
			url := t.TempDir()
			a.savepoint(job, url)
			saved, err := archive.Read(a.ctx, url)
			must(t, err)
			if len(saved.Outbox) != 1 || !slices.EqualFunc(saved.Outbox[0].Items, largeItems(job), bytes.Equal) {
				t.Errorf("job %s has other committables than it was restored with", job)
			}
			if len(saved.SplitOrders) != 1 || !proto.Equal(saved.SplitOrders[0], importedOrder) {
				t.Errorf("job %s has the split orders %v", job, saved.SplitOrders)
			}
		}
	})
}

// finishMixedJob needs the stored spec to equal the job's, timeouts and inputs included, or the worker is refused.
func finishMixedJob(a admin, cfg worker.Config, fromSavepoint string, parallelism int) {
	job, running, ended := newMixedJob(), make(chan struct{}), make(chan error, 1)
	started := sync.OnceFunc(func() { close(running) })
	cfg.OnStatus = func(s worker.Status) {
		if s.State == worker.StateRunning {
			started()
		}
	}
	declared := parallelism
	if fromSavepoint == "" {
		declared = 2 // The job was rescaled from that.
	}
	go func() { ended <- job.declare(fromSavepoint, declared).Run(a.ctx, cfg) }()
	select {
	case <-running:
	case err := <-ended:
		a.t.Fatalf("the job has ended with a split paused: %v", err)
	}
	a.checkpoint("mixed")
	// The last order may have been obeyed by now. The output shows that it was.
	if got := a.orders(); len(got) != len(storedOrders) || !slices.Equal(got[:3], storedOrders[:3]) {
		a.t.Errorf("the split orders are %q", got)
	}
	a.steer(&api.SplitOrder{Kind: api.SplitOrder_KIND_RESUME, Split: []byte("paused")})
	must(a.t, <-ended)

	want, numbers := job.want(parallelism)
	wantLines(a.t, job.lines, want)
	counters := a.status("mixed").Summary.Counters
	if len(counters) != 1 || counters[0].Value != numbers {
		a.t.Errorf("the counters are %v, and the job has read %d numbers", counters, numbers)
	}
}

// goOnWatching wants the splits a and b known as finished, and c as being read.
func goOnWatching(a admin, cfg worker.Config) {
	ctx, stop := context.WithCancel(a.ctx)
	read, ended, firsts := make(chan string), make(chan error, 1), new(sync.Map)
	go func() { ended <- watchJob([]string{"a", "b", "c", "d"}, read, firsts).Run(ctx, cfg) }()
	defer func() { stop(); must(a.t, <-ended) }()
	for _, want := range []string{"c", "d"} {
		select {
		case got := <-read:
			if got != want {
				a.t.Fatalf("the split %s is read, and %s is next", got, want)
			}
		case <-ctx.Done():
			a.t.Fatalf("the split %s is never read", want)
		}
	}
	if _, told := firsts.Load(true); told {
		a.t.Error("a discovery was taken for the job's first")
	}
}

func wantFlinkRecords(a admin) {
	for _, name := range []string{flinkCluster, "restored"} {
		read, err := a.Elections().Read(a.ctx, &api.ReadRecordsRequest{Election: name})
		if err != nil || !proto.Equal(read, &api.ReadRecordsResponse{Records: flinkRecords}) {
			a.t.Errorf("the Flink cluster %s has %v, %v", name, read, err)
		}
	}
	if list, err := a.Elections().ListElections(a.ctx, &api.ListElectionsRequest{}); len(list.GetElections()) != 2 {
		a.t.Errorf("the Flink clusters are %v, %v", list, err)
	}
}

// wantGrant wants the holder to go on with its token, its addresses and its sequence numbers.
func wantGrant(a admin) {
	status, err := a.Elections().GetElection(a.ctx, &api.GetElectionRequest{Election: flinkCluster})
	must(a.t, err)
	if status.Holder.GetId() != holder || status.Token != 1 || len(status.Addresses) != 1 ||
		!proto.Equal(status.Addresses[0], flinkAddress) {
		a.t.Fatalf("the election is %v", status)
	}
	late := put(&api.ElectionRecord{Key: "late"})
	if got := a.writeRecords(holder, 1, 1, late); got != api.ElectionOutcome_KIND_OVERTAKEN {
		a.t.Errorf("a late copy of the first write is %v", got)
	}
	if got := a.writeRecords(holder, 1, 3, late); got != api.ElectionOutcome_KIND_DONE {
		a.t.Errorf("the holder's next write is %v", got)
	}
	if token := a.campaign("new", "third"); token != 3 {
		a.t.Errorf("after two grants, the next has the token %d", token)
	}
}

// fieldFinder is a state machine that only notes which fields are set in the snapshot and in the log.
type fieldFinder struct {
	found map[string]bool
	parts []byte
}

func (f *fieldFinder) note(where string, m proto.Message) error {
	return protorange.Range(m.ProtoReflect(), func(v protopath.Values) error {
		if field := v.Index(-1).Step.FieldDescriptor(); field != nil {
			f.found[where+" "+string(field.Parent().Name())+"."+string(field.Name())] = true
		}
		return nil
	})
}

func (f *fieldFinder) Snapshot() io.WriterTo { return nil }

func (f *fieldFinder) Apply(data []byte) (any, error) {
	command := &api.Command{}
	if err := errors.Join(proto.Unmarshal(data, command), f.note("log", command)); err != nil {
		return nil, err
	}
	if f.parts = append(f.parts, command.GetPart().GetData()...); !command.GetPart().GetLast() {
		return nil, nil
	}
	data, f.parts = f.parts, nil
	return f.Apply(data)
}

func (f *fieldFinder) Restore(r io.Reader) error {
	in := bufio.NewReader(r)
	for m := proto.Message(&api.SnapshotHeader{}); ; m = new(api.JobRecord) {
		if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(in, m); errors.Is(err, io.EOF) {
			return nil
		} else if err := errors.Join(err, f.note("snapshot", m)); err != nil {
			return err
		}
	}
}

// The test above proves only as much as the fixture holds.
func TestTheFixtureOfFormat2HoldsWhatThatFormatAdds(t *testing.T) {
	dir, found := unpack(t, "testdata/v2.zip"), map[string]bool{}
	clusterID, _, err := cluster.ReadOffline(filepath.Join(dir, "data"), &fieldFinder{found: found})
	must(t, err)
	for _, field := range []string{
		"snapshot JobSpec.commit_timeout", "snapshot JobSpec.discover_timeout", "snapshot JobSpec.worker_timeout",
		"snapshot Input.broadcast", "snapshot Input.side", "snapshot JobRecord.split_orders",
		"snapshot SnapshotHeader.elections",
		"log Command.part", "log Complete.base", "log Complete.reused", "log Complete.split_orders",
		"log Operation.split_order", "log Operation.max_subtasks",
		"log ElectionCommand.grant", "log ElectionCommand.write", "log ElectionCommand.delete",
		"log ElectionCommand.restore",
	} {
		if !found[field] {
			t.Errorf("it lacks: %s", field)
		}
	}
	_, err = open(t, filepath.Join(dir, "storage")).Stat(t.Context(), clusterID+"/mark")
	must(t, err)
}
