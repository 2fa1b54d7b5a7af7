package python_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/coordd/coordd/internal/cli"
	"github.com/coordd/coordd/internal/storage/s3test"
)

// The tests here need servers that Go starts, or catch planted bugs. python/tests has the rest.

// TestMain lets the package run this program as its binary, so that a planted bug reaches the job.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// runPython calls a function of testdata/jobs.py.
func runPython(t *testing.T, function string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("it needs python3")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	args = append([]string{"-B", filepath.Join(here, "testdata", "jobs.py"), function}, args...)
	cmd := exec.CommandContext(ctx, "python3", args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Environ(), "COORDD_BIN="+self, "PYTHONPATH="+filepath.Join(here, "..", "..", "python"))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestACheckpointHoldsOpenBatchesAndLentState(t *testing.T) { runPython(t, "keyed") }

func TestKafka(t *testing.T) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "in", "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	runPython(t, "kafka", "kafka://"+fake.ListenAddrs()[0])
}

func TestS3(t *testing.T) { runPython(t, "s3", s3test.Bucket(t)) }
