package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func (s *servers) createTopic(ctx context.Context, name string) (url string, err error) {
	_, err = kadm.NewClient(s.producer).CreateTopic(ctx, 4, 1, nil, name)
	return fmt.Sprintf("kafka://%s/%s", s.broker.Addr, name), err
}

func (s *servers) deleteTopic(ctx context.Context, name string) error {
	_, err := kadm.NewClient(s.producer).DeleteTopic(ctx, name)
	return err
}

func (s *servers) column(ctx context.Context, query string) ([]string, error) {
	conn, err := s.database.Connect(ctx, "postgres")
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, query) // CollectRows reports errors.
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func numbered(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

// checkNumbered returns an error unless rows holds each of the first count numbered rows once.
func checkNumbered(rows []string, count int) error {
	want := map[string]int{}
	for n := range count {
		want[numbered(n)] = 1
	}
	got := map[string]int{}
	for _, row := range rows {
		got[row]++
	}
	return compareCounts("row", got, want)
}

// setUpLoad loads files into a PostgreSQL table that has no key, and so would take a row twice.
func (r *round) setUpLoad(ctx context.Context, j *job) error {
	j.usesDatabase = true
	r.runPipe(j, j.input(), r.servers.database.URL("postgres")+"&table="+j.name,
		"--block", "1K", "--rate", linesPerSecond)
	j.checkOutput = func(ctx context.Context) error {
		rows, err := r.servers.column(ctx, "SELECT row_to_json(t)::text FROM "+j.name+" t")
		if err != nil {
			return err
		}
		return checkNumbered(rows, inputFiles*linesPerFile)
	}
	for file := range inputFiles {
		var text strings.Builder
		for line := range linesPerFile {
			text.WriteString(numbered(file*linesPerFile+line) + "\n")
		}
		path := filepath.Join(j.input(), fmt.Sprint("file", file))
		if err := os.WriteFile(path, []byte(text.String()), 0o644); err != nil {
			return err
		}
	}
	return r.servers.database.Exec(ctx, "CREATE TABLE "+j.name+" (n int)")
}

// setUpLake copies a growing topic to an Iceberg table, which PyIceberg reads.
func (r *round) setUpLake(ctx context.Context, j *job) error {
	topic, err := r.servers.createTopic(ctx, j.name)
	j.usesBroker = true
	r.runPipe(j, topic, "iceberg://lake/db."+j.name+"?create=true&schema=n+int64&commit_interval=1s")
	produced := 0
	j.feed = func(ctx context.Context) error {
		var batch []*kgo.Record
		for range 10 {
			row := []byte(numbered(produced))
			batch, produced = append(batch, &kgo.Record{Topic: j.name, Key: row, Value: row}), produced+1
		}
		return r.servers.producer.ProduceSync(ctx, batch...).FirstErr()
	}
	j.checkOutput = func(ctx context.Context) error {
		reader := filepath.Join(r.programs.source, "lake/iceberg/testdata/read.py")
		rows, err := output(ctx, r.servers.python, reader, "pyiceberg", "db."+j.name)
		if err != nil {
			return err
		}
		return checkNumbered(strings.Fields(rows), produced)
	}
	j.tidy = func(ctx context.Context) error { return r.servers.deleteTopic(ctx, j.name) }
	return err
}

// setUpCapture sends the snapshot and the changes of a PostgreSQL table to a topic. Each change raises a row's version
// by one, so the topic shows any gap or repeat.
func (r *round) setUpCapture(ctx context.Context, j *job) error {
	topic, err := r.servers.createTopic(ctx, j.name)
	if err != nil {
		return err
	}
	j.usesBroker, j.usesDatabase = true, true
	r.runPipe(j, r.servers.database.URL("postgres")+"&chunk_rows=100&tables="+j.name, topic)
	j.operators = nil // This source has one subtask.
	changes := 0
	j.feed = func(ctx context.Context) error {
		changes++
		// It fails while the database is down. The check goes by what the table holds.
		_ = r.servers.database.Exec(ctx, fmt.Sprintf(`INSERT INTO %[1]s DEFAULT VALUES;
			UPDATE %[1]s SET version = version + 1 WHERE id %% 200 = %[2]d %% 200`, j.name, changes))
		return nil
	}
	j.checkOutput = func(ctx context.Context) error {
		rows, err := r.servers.column(ctx, "SELECT id || ' ' || version FROM "+j.name)
		if err != nil {
			return err
		}
		events, err := r.servers.committedValues(ctx, j.name)
		if err != nil {
			return err
		}
		return checkChanges(events, rows)
	}
	j.tidy = func(ctx context.Context) error {
		const dropSlots = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"
		if err := r.servers.database.Exec(ctx, dropSlots); err != nil {
			return err
		}
		return r.servers.deleteTopic(ctx, j.name)
	}
	return r.servers.database.Exec(ctx, fmt.Sprintf(`
		CREATE TABLE %[1]s (id serial PRIMARY KEY, version int NOT NULL DEFAULT 0);
		INSERT INTO %[1]s (version) SELECT 0 FROM generate_series(1, 2000)`, j.name))
}

// committedValues returns what a consumer of committed records gets from a topic now, in the order of each partition.
func (s *servers) committedValues(ctx context.Context, topic string) (values [][]byte, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.broker.Addr), kgo.ConsumeTopics(topic), kgo.KeepControlRecords(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListCommittedOffsets(ctx, topic)
	if err != nil {
		return nil, err
	}
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	for err = ends.Error(); err == nil && len(unread) > 0; {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) {
			if !r.Attrs.IsControl() {
				values = append(values, r.Value)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		})
		err = fetches.Err()
	}
	return values, err
}

// checkChanges returns an error unless each event follows on the one before, and together they give the rows, which are
// an id and a version each.
func checkChanges(events [][]byte, rows []string) error {
	versions := map[int]int{}
	for _, text := range events {
		var event struct {
			Op    string
			After struct{ ID, Version int }
		}
		if err := json.Unmarshal(text, &event); err != nil {
			return err
		}
		before, known := versions[event.After.ID]
		begins := !known && (event.Op == "r" || event.Op == "c" && event.After.Version == 0)
		if follows := known && event.Op == "u" && event.After.Version == before+1; !begins && !follows {
			return fmt.Errorf("the event %s does not follow on version %d", text, before)
		}
		versions[event.After.ID] = event.After.Version
	}
	got, want := map[string]int{}, map[string]int{}
	for id, version := range versions {
		got[fmt.Sprint(id, version)]++
	}
	for _, row := range rows {
		want[row]++
	}
	return compareCounts("row", got, want)
}
