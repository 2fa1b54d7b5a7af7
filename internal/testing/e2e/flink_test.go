package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
)

func TestAFlinkClustersRecordsAreShownSavedAndRestored(t *testing.T) {
	t.Parallel()
	c := harnesstest.Start(t, harness.Config{Nodes: 1})
	const name, path = "team/../a\x1b[2J", "s3://bucket/job/chk-7"
	stream, err := c.Client.Elections().Campaign(c.Ctx,
		&api.CampaignRequest{Election: name, Contender: &api.Contender{Id: "id", Name: "jm-1", TimeoutMillis: 600_000}})
	c.Must(err)
	for stream.Receive() && stream.Msg().Token == 0 {
		continue
	}
	_, err = c.Client.Elections().Write(c.Ctx, &api.ElectionWrite{
		Election: name, Contender: "id", Token: stream.Msg().GetToken(), Sequence: 1,
		Changes: []*api.ElectionWrite_Change{{Change: &api.ElectionWrite_Change_Put{Put: &api.ElectionRecord{
			Key: "k", Value: []byte("handle"), Job: "0a1b", JobName: "orders",
			Checkpoint: &api.ExternalCheckpoint{Id: 7, Path: path},
		}}}},
	})
	c.Must(err)
	says := func(code int, want string, args ...string) {
		t.Helper()
		r := c.Try(args...)
		if all := r.Stdout + r.Stderr; r.Code != code || !strings.Contains(all, want) || strings.Contains(all, "\x1b") {
			t.Errorf("coordd %q should exit with %d and say %q: %+v", args, code, want, r)
		}
	}
	says(0, "jm-1", "flink", "list")
	says(0, `"leader":{"id":"id","name":"jm-1","attached":true`, "flink", "list", "--json")
	says(0, "Job 0a1b orders", "flink", "show", "/"+name)
	says(1, `in use by JobManager "jm-1"`, "flink", "delete", name)
	says(1, "there is no Flink cluster", "flink", "show", "other")
	says(0, "Saved the records", "cluster", "backup", c.Path("online"))
	says(0, `"flinkClusters":[]`, "cluster", "backup", c.Path("without"), "--skip", name, "--json")
	_, err = c.Client.Elections().Resign(c.Ctx, &api.ResignRequest{Election: name, Contender: "id"})
	c.Must(err)

	c.Nodes[0].Kill()
	says(0, "Saved the records", "cluster", "backup", c.Path("offline"), "--from-data", c.Nodes[0].DataDir)
	c.Must(c.Nodes[0].Restart())
	c.MustLeader()
	says(0, "no JobManager is running", "flink", "show", name)
	for _, backup := range []string{"online", "offline"} {
		restore := []string{"cluster", "restore", c.Path(backup), "--accept-repeats"}
		says(1, "already has Flink cluster", restore...)
		says(0, "Deleted", "flink", "delete", name)
		says(0, "[]", "flink", "list", "--json")
		says(0, "Restored the records", restore...)
		says(0, `"path":"`+path, "flink", "show", name, "--json")
	}
	read, err := c.Client.Elections().Read(c.Ctx, &api.ReadRecordsRequest{Election: name})
	if err != nil || len(read.Records) != 1 || string(read.Records[0].Value) != "handle" {
		t.Errorf("the restored records are %v: %v", read, err)
	}

	says(0, "Deleted", "flink", "delete", name)
	files, _ := filepath.Glob(c.Path("online/_flink/*"))
	c.Must(os.Truncate(files[0], 20))
	says(1, "is damaged", "cluster", "restore", c.Path("online"))
}
