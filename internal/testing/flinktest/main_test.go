//go:build flink

// Tests with Long in their names are left out of CI.
package flinktest_test

import (
	"context"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/flinktest"
	"github.com/coordd/coordd/internal/testing/harnesstest"
)

func TestMain(m *testing.M) { harnesstest.Main(m) }

var build = sync.OnceValues(func() (flinktest.Jars, error) { return flinktest.Build(context.Background()) })

// rig is coordd's nodes, and the jars to start Flink beside them.
type rig struct {
	*harnesstest.Cluster
	t    *testing.T
	jars flinktest.Jars
}

func start(t *testing.T, version string, cfg harness.Config) *rig {
	t.Helper()
	t.Parallel()
	jars, err := build()
	if err == nil {
		jars, err = jars.WithFlink(t.Context(), version)
	}
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Cluster: harnesstest.Start(t, cfg), t: t, jars: jars}
	// This only ends a test that hangs. Many JVMs on a busy machine need longer than harnesstest allows.
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	r.Ctx = ctx
	return r
}

// must is for calls with one result: must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func (r *rig) flink(name string, settings ...flinktest.Settings) *flinktest.Cluster {
	r.t.Helper()
	settings = append([]flinktest.Settings{flinktest.Impatient, {
		"execution.checkpointing.interval": "300 ms",
		// A busy machine must not be taken for a failure.
		"pekko.ask.timeout":     "60 s",
		"pekko.startup-timeout": "120 s",
	}}, settings...)
	return must(flinktest.New(r.Cluster.Cluster, name, r.jars, flinktest.QuickStart, settings...))(r.t)
}

func (r *rig) feed() *flinktest.Feed {
	r.t.Helper()
	feed := must(flinktest.StartFeed(r.Ctx, r.Config.Dir))(r.t)
	r.t.Cleanup(feed.Stop)
	return feed
}

// progress waits for two more checkpoints, and returns the JobManager that completed the second.
func (r *rig) progress(f *flinktest.Cluster) *harness.Process {
	r.t.Helper()
	return must(f.Await(r.Ctx, flinktest.Completed, time.Now(), 2))(r.t).By
}

// check compares the output with the input, and each restore with the checkpoints before it.
func (r *rig) check(f *flinktest.Cluster, feed *flinktest.Feed, leastRestores int) {
	r.t.Helper()
	lines, restores := must(feed.Check(r.Ctx))(r.t), must(f.CheckRestores())(r.t)
	if restores < leastRestores {
		r.t.Errorf("the job was restored %d times, want at least %d", restores, leastRestores)
	}
	r.t.Logf("%d lines came out once each, over %d restores", lines, restores)
}

// issue returns a new TLS directory from an authority, which it makes if need be.
func (r *rig) issue(authority, role, name string, flags ...string) string {
	r.t.Helper()
	if _, err := os.Stat(r.Path(authority)); err != nil {
		r.Coordd("tls", "init", "--dir", r.Path(authority))
	}
	dir := r.Path("tls/" + name)
	r.Coordd(append([]string{"tls", "issue", "--dir", r.Path(authority), "--role", role, "--name", name, "--out", dir},
		flags...)...)
	return dir
}

// addTLSNode starts a cluster of one node with a certificate from the authority "ca", and returns its address.
func (r *rig) addTLSNode(flags ...string) string {
	r.t.Helper()
	node := must(r.AddNode("--tls-dir", r.issue("ca", "node", "node", flags...)))(r.t)
	admin := must(client.New(client.Config{Addrs: []string{node.Addr}, TLSDir: r.issue("ca", "admin", "admin")}))(r.t)
	defer admin.Close()
	r.Must(flinktest.Until(r.Ctx, "the TLS node", func() (bool, error) {
		conn, err := new(net.Dialer).DialContext(r.Ctx, "tcp", node.Addr)
		return err == nil && conn.Close() == nil, nil
	}))
	must(admin.Cluster().Init(r.Ctx, &api.ClusterInitRequest{Storage: r.Path("tls-storage")}))(r.t)
	return node.Addr
}

// show returns what `coordd flink show` says of Flink's default cluster id.
func (r *rig) show() string { return r.Coordd("flink", "show", "default") }
