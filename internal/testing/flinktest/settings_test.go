//go:build flink

package flinktest_test

import (
	"archive/zip"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/flinktest"
)

func TestEachMistakeIsOneLineInTheLog(t *testing.T) {
	r := start(t, flinktest.Flink2, harness.Config{Nodes: 1, Unformed: true})
	down, old := r.Nodes[0], r.addNodeOfFormat1()
	down.Kill()
	mistakes := []struct {
		name     string
		settings flinktest.Settings
		want     string
	}{
		{
			"certificate",
			flinktest.Settings{"high-availability.coordd.tls-dir": r.Path("none")},
			"ca.crt does not exist",
		},
		{"format", nil, "coordd cluster upgrade"},
		{"address", flinktest.OnCoordd(down.Addr), down.Addr + ": nothing listens there"},
	}
	ours := regexp.MustCompile(`(?m)^\d+ (ERROR|WARN) (Nodes|Settings|Contender|TlsDirectory) .*`)
	var f *flinktest.Cluster
	for _, m := range mistakes {
		f = r.flink(m.name, flinktest.OnCoordd(old), m.settings)
		p := must(f.AddJobManager())(t)
		// By this line of Flink's, the JobManager has tried both to campaign and to watch addresses.
		r.Must(flinktest.Until(r.Ctx, "the line about the "+m.name, func() (bool, error) {
			log := p.Log()
			return !p.Running() ||
				ours.MatchString(log) && strings.Contains(log, "Starting resource manager service"), nil
		}))
		if lines := ours.FindAllString(p.Log(), -1); len(lines) != 1 || !strings.Contains(lines[0], m.want) {
			t.Errorf("a wrong %s gave %q, want one line with %q", m.name, lines, m.want)
		} else {
			t.Log(lines[0])
		}
		if m.name != "address" {
			p.Kill()
		}
	}
	// The last JobManager has kept trying.
	r.Must(down.Start())
	r.Must(down.AwaitLive(r.Ctx))
	r.Coordd("cluster", "init", "--storage", r.Config.Storage)
	must(f.Await(r.Ctx, flinktest.Granted, time.Time{}, 1))(t)
}

// addNodeOfFormat1 starts a node on a data directory of the first release, and returns its address.
func (r *rig) addNodeOfFormat1() string {
	packed := must(zip.OpenReader(filepath.Join(r.jars.Root, "internal/testing/compat/testdata/v1.zip")))(r.t)
	r.Must(errors.Join(os.CopyFS(r.Path("v1"), packed), packed.Close()))
	// That cluster's storage is a bucket, which nothing here needs. Its endpoint is a closed port.
	addr, bucket := must(r.FreeAddr())(r.t), must(r.FreeAddr())(r.t)
	node := &harness.Node{Addr: addr}
	node.Process = must(r.Spawn("old", "env", "AWS_ENDPOINT_URL_S3=http://"+bucket,
		"AWS_ENDPOINT_URL=http://"+bucket, "AWS_REGION=none", "AWS_ACCESS_KEY_ID=none", "AWS_SECRET_ACCESS_KEY=none",
		r.Config.Binary, "serve", "--id", "n1", "--listen", addr, "--data", r.Path("v1/data")))(r.t)
	r.Must(node.AwaitReady(r.Ctx))
	return addr
}
