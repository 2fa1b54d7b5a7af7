package compat

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

func TestAMapInASavepointOfTheFirstReleaseCanBeGivenAnExpiry(t *testing.T) {
	dir := unpack(t, "testdata/v1.zip")
	out := &outcome{marks: map[string]uint64{}}
	openExpiring := func(ctx context.Context, t *worker.Task) (*worker.Map[string], error) {
		return worker.OpenExpiringMap(ctx, t, "sums", worker.StringCodec(), time.Hour)
	}
	_, _, cfg := start(t, server.Config{Dev: true})
	spec := worker.JobSpec{FromSavepoint: filepath.Join(dir, "savepoint")}
	must(t, sumJobWith(openExpiring, spec, 3, out, nil).Run(patient(t), cfg))
	must(t, out.check())
}
