package compat

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/archive"
	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

// emptyJob finishes at once.
func emptyJob(spec worker.JobSpec) *worker.Job {
	job := worker.NewJob(spec)
	worker.AddSource(job, "none", worker.Source[int]{
		Discover: func(context.Context) ([]worker.Split, error) { return nil, nil },
		Read:     func(context.Context, *worker.Reader[int]) error { return nil },
	})
	return job
}

// writeSavepoint returns the URL of a savepoint of a job with one committing operator.
func writeSavepoint(t *testing.T, name string, change func(*api.Savepoint)) string {
	sp := &api.Savepoint{
		Spec:       &api.JobSpec{Name: name, Operators: []*api.OperatorSpec{{Name: "op", Commits: true}}},
		Checkpoint: &api.Checkpoint{Id: 5},
	}
	change(sp)
	url := t.TempDir()
	must(t, archive.Export(t.Context(), storage.NewMemory(), sp, url, nil))
	return url
}

func TestWhatNeedsFormat2IsRefusedUntilTheClusterIsUpgraded(t *testing.T) {
	dir, ctx := unpack(t, "testdata/v1.zip"), patient(t)
	copyAll(t, emptyBucket(t), open(t, filepath.Join(dir, "storage")))
	_, c, cfg := start(t, server.Config{ID: "n1", Data: filepath.Join(dir, "data")})

	timed := writeSavepoint(t, "timed", func(sp *api.Savepoint) { sp.Spec.DiscoverTimeout = durationpb.New(time.Hour) })
	large := writeSavepoint(t, "large", func(sp *api.Savepoint) {
		items := slices.Repeat([][]byte{make([]byte, api.MaxPayloadSize)}, 9)
		sp.Outbox = []*api.Commit{{Operator: "op", Sink: "s", Checkpoint: 5, Items: items}}
	})
	restore := func(url string) error {
		_, err := c.Jobs().RestoreJob(ctx, &api.RestoreJobRequest{Url: []byte(url), RequestId: "r"})
		return err
	}
	tries := []struct {
		names string
		try   func() error
	}{
		{"commit_timeout", func() error {
			return emptyJob(worker.JobSpec{Name: "new", CommitTimeout: time.Hour}).Run(ctx, cfg)
		}},
		{"discover_timeout", func() error {
			higher := worker.JobSpec{Revision: 1, DiscoverTimeout: time.Hour}
			return sumJob(higher, 2, &outcome{marks: map[string]uint64{}}, nil).Run(ctx, cfg)
		}},
		{"discover_timeout", func() error { return restore(timed) }},
		{"more than 8388608 bytes", func() error { return restore(large) }},
	}
	for _, c := range tries {
		if err := c.try(); err == nil || !strings.Contains(err.Error(), c.names) ||
			!strings.Contains(err.Error(), "`coordd cluster upgrade`") {
			t.Errorf("got %v, want a refusal with %q and the remedy", err, c.names)
		}
	}
	list, err := c.Jobs().ListJobs(ctx, &api.ListJobsRequest{})
	if err != nil || len(list.Jobs) != 1 {
		t.Fatalf("the refusals left the jobs %v, %v", list, err)
	}

	_, err = c.Cluster().Upgrade(ctx, &api.ClusterUpgradeRequest{})
	must(t, err)
	for _, c := range tries {
		must(t, c.try())
	}
	for name, timeout := range map[string]func(*api.JobSpec) time.Duration{
		"new": graph.CommitTimeout, "sums": graph.DiscoverTimeout, "timed": graph.DiscoverTimeout,
	} {
		status, err := c.Jobs().GetJob(ctx, &api.GetJobRequest{Job: name})
		if err != nil || timeout(status.Spec) != time.Hour {
			t.Errorf("job %s has the spec %v, %v", name, status.GetSpec(), err)
		}
	}
}
