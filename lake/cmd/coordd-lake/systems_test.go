//go:build connectors

package main

import (
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/internal/testing/kafkatest"
	"github.com/coordd/coordd/internal/testing/pgtest"
)

// move runs a job to its end.
func (p place) move(from, to string, flags ...string) {
	p.Helper()
	argv := []string{lake(p), "pipe", "--standalone", p.TempDir(), "--from", from, "--to", to}
	p.run(0, append(argv, flags...))
}

var asEvents = []string{"--output-format", "parquet", "--schema", eventSchema, "--partition-by", "kind"}

func TestEventsPassThroughKafkaToParquetAndIceberg(t *testing.T) {
	p, ctx := newPlace(t), harnesstest.Context(t)
	peers := p.peers()
	broker, err := kafkatest.Start(ctx, t.TempDir(), 2)
	p.must(err)
	defer broker.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr))
	p.must(err)
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopic(ctx, 3, 1, nil, "events")
	p.must(err)
	topic := "kafka://" + broker.Addr + "/events"

	p.write("in", events(3000))
	p.move("in", "first", append(asEvents, "--format", "jsonl")...)
	p.move("first", topic, "--format", "parquet")
	p.move(topic+"?until=end", "second", append(asEvents, "--format", "jsonl")...)
	peers("check_events", "in", "second")

	t.Setenv("PYICEBERG_CATALOG__LAKE__URI", "sqlite:///"+filepath.Join(p.dir, "catalog.db"))
	t.Setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", "file://"+filepath.Join(p.dir, "lake"))
	p.move(topic+"?until=end", "iceberg://lake/web.events?create=true&schema="+url.QueryEscape(eventSchema),
		"--format", "jsonl")
	// The table has only been added to, so its data files hold its rows.
	files, err := filepath.Glob(filepath.Join(p.dir, "lake/*/events/data/*/*.parquet"))
	p.must(err)
	p.must(os.Mkdir(filepath.Join(p.dir, "data"), 0o700))
	for i, file := range files {
		p.must(os.Link(file, filepath.Join(p.dir, "data", strconv.Itoa(i))))
	}
	p.move("data", "third", append(asEvents, "--format", "parquet")...)
	peers("check_events", "in", "third")
}

func TestParquetIsLoadedIntoPostgreSQLAndItsEventsAreWrittenAsParquet(t *testing.T) {
	p, ctx := newPlace(t), harnesstest.Context(t)
	server, err := pgtest.Start(ctx)
	p.must(err)
	defer func() { p.must(server.Close()) }()
	t.Setenv("PGPASSWORD", server.Password)
	db, err := server.Connect(ctx, "postgres")
	p.must(err)
	_, err = db.Exec(ctx, "CREATE TABLE t (id bigint PRIMARY KEY, at timestamptz, price numeric(20,4), tags text[])")
	p.must(err)

	rows := []string{
		`{"id":1,"at":null,"price":null,"tags":null}`,
		`{"id":9007199254740993,"at":"2030-01-31T23:59:58.5Z","price":1234567890123456.7891,"tags":["é",null]}`,
	}
	p.write("in", strings.Join(rows, "\n"))
	typed := []string{
		"--output-format", "parquet", "--schema", "id int64, at timestamptz, price decimal(20,4), tags list<string>",
	}
	p.move("in", "first", append(typed, "--format", "jsonl")...)
	p.move("first", server.URL("postgres")+"&table=t", "--format", "parquet")
	p.move(server.URL("postgres")+"&tables=t&until=snapshot", "changes", "--output-format", "parquet")
	const keepAfter = `s/.*"after":([{][^}]*[}]).*/\1/`
	p.move("changes", "second", append(typed, "--format", "parquet", "--", "sed", "-E", keepAfter)...)
	p.expect("second", rows...)
}
