package compat

import (
	"archive/zip"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/s3test"
	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

// A data directory names its storage, so the fixture's is a bucket, which can be anywhere.
const storageURL = "s3://fixture"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantLines compares lines in any order.
func wantLines(t *testing.T, got, want []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, line := range got {
		surplus[line]++
	}
	for _, line := range want {
		surplus[line]--
	}
	if maps.DeleteFunc(surplus, func(_ string, n int) bool { return n == 0 }); len(surplus) > 0 {
		t.Errorf("the output has these lines too often or, below zero, too seldom: %#v", surplus)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// unpack returns a new directory with a fixture's files.
func unpack(t *testing.T, fixture string) string {
	dir := t.TempDir()
	packed, err := zip.OpenReader(fixture)
	must(t, err)
	must(t, errors.Join(os.CopyFS(dir, packed), packed.Close()))
	return dir
}

func emptyBucket(t *testing.T) storage.Store {
	s3test.Fake(t, nil)
	c, err := storage.S3Client(t.Context())
	must(t, err)
	_, err = c.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("fixture")})
	must(t, err)
	return open(t, storageURL)
}

func open(t *testing.T, url string) storage.Store {
	store, err := storage.Open(t.Context(), url)
	must(t, err)
	return store
}

func copyAll(t *testing.T, to, from storage.Store) {
	must(t, from.List(t.Context(), "", func(file storage.Info) error {
		r, err := from.Get(t.Context(), file.Key, 0, -1)
		if err != nil {
			return err
		}
		return errors.Join(to.Put(t.Context(), file.Key, r), r.Close())
	}))
}

func start(t *testing.T, cfg server.Config) (*server.Server, *client.Client, worker.Config) {
	cfg.Listen = "127.0.0.1:0"
	node, err := server.Start(cfg)
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	c, err := client.New(client.Config{Addrs: []string{node.Addr()}})
	must(t, err)
	t.Cleanup(c.Close)
	return node, c, worker.Config{Addrs: []string{node.Addr()}, HandOverTimeout: time.Millisecond}
}

// fixtures returns the files that match, of which there must be one at least.
func fixtures(t *testing.T, pattern string) []string {
	t.Helper()
	found, _ := filepath.Glob(pattern)
	if len(found) == 0 {
		t.Fatal("there is no fixture")
	}
	return found
}

func TestWhatEveryReleaseStoredStillOpensWhole(t *testing.T) {
	for _, fixture := range fixtures(t, "testdata/v*.zip") {
		dir := unpack(t, fixture)
		finish := func(t *testing.T, node server.Config, spec worker.JobSpec) {
			_, c, cfg := start(t, node)
			out := &outcome{marks: map[string]uint64{}}
			must(t, sumJob(spec, 3, out, nil).Run(patient(t), cfg))
			must(t, out.check())
			audit, err := c.Jobs().AuditStorage(patient(t), &api.AuditStorageRequest{})
			if err != nil || audit.Files == 0 || audit.MissingCount+audit.DamagedCount > 0 {
				t.Fatal(audit, err)
			}
		}
		t.Run(filepath.Base(fixture)+" data directory", func(t *testing.T) {
			copyAll(t, emptyBucket(t), open(t, filepath.Join(dir, "storage")))
			finish(t, server.Config{ID: "n1", Data: filepath.Join(dir, "data")}, worker.JobSpec{})
		})
		t.Run(filepath.Base(fixture)+" savepoint", func(t *testing.T) {
			finish(t, server.Config{Dev: true}, worker.JobSpec{FromSavepoint: filepath.Join(dir, "savepoint")})
		})
	}
}
