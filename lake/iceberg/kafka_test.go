//go:build connectors

package iceberg

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/internal/testing/kafkatest"
	"github.com/coordd/coordd/internal/wait"
)

// Records keep coming during the kills. Each must end up once in the table, or once in the rejects if it does not fit.
func TestOthersReadATopicAfterKills(t *testing.T) {
	ctx, rejects := harnesstest.Context(t), t.TempDir()
	broker := must(kafkatest.Start(ctx, t.TempDir(), 2))
	t.Cleanup(broker.Close)
	client := must(kgo.NewClient(kgo.SeedBrokers(broker.Addr), kgo.DefaultProduceTopic("events")))
	defer client.Close()
	must(kadm.NewClient(client).CreateTopic(ctx, 4, 1, nil, "events"))
	d := startDrill(t, "schema=n int64, part string&partition_by=part",
		"--from", "kafka://"+broker.Addr+"/events", "--parallelism", "4", "--rejects", rejects)

	var rows, misfits []string
	var producer sync.WaitGroup
	producing, stop := context.WithCancel(ctx)
	defer producer.Wait()
	defer stop()
	producer.Go(func() {
		for wait.Sleep(producing, 20*time.Millisecond) == nil {
			misfits = append(misfits, fmt.Sprintf(`{"n":%d.5}`, len(misfits)))
			batch := []*kgo.Record{kgo.KeyStringRecord(fmt.Sprint(len(misfits)), misfits[len(misfits)-1])}
			for range 20 {
				row := fmt.Sprintf(`{"n":%d,"part":"p%d"}`, len(rows), len(rows)%3)
				rows, batch = append(rows, row), append(batch, kgo.KeyStringRecord(row, row))
			}
			check(client.ProduceSync(ctx, batch...).FirstErr())
		}
	})
	d.killEach()
	stop()
	producer.Wait()

	// Only a record that was written twice could be published after this, and the stop would publish it.
	must(d.AwaitJob(ctx, "job", func(*api.JobStatus) bool {
		return len(d.rows()) >= len(rows) && len(linesOf(rejects+"/part-*")) >= len(misfits)
	}))
	if stopped := d.Try("job", "stop", "job"); stopped.Code != 0 {
		t.Fatal(stopped)
	}
	expectReaders(t, "true", rows)
	if got := linesOf(rejects + "/part-*"); !slices.Equal(got, slices.Sorted(slices.Values(misfits))) {
		t.Errorf("the rejects are %q, and should be %q", got, misfits)
	}
	causes := linesOf(rejects + "/.errors/part-*")
	if len(causes) != len(misfits) || !strings.Contains(causes[0], "field n") {
		t.Errorf("%d records are rejected, and the causes are %q", len(misfits), causes)
	}
}

func linesOf(pattern string) (lines []string) {
	for _, name := range must(filepath.Glob(pattern)) {
		lines = append(lines, strings.Split(strings.TrimSpace(string(must(os.ReadFile(name)))), "\n")...)
	}
	slices.Sort(lines)
	return lines
}
