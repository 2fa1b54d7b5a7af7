//go:build connectors

package connectors

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/internal/testing/kafkatest"
	"github.com/coordd/coordd/internal/testing/pgtest"
	"github.com/coordd/coordd/internal/wait"
)

func TestMain(m *testing.M) { harnesstest.Main(m) }

// world is a chain of three pipes: the table orders goes to the topic changes, that to the topic copy, and that through
// a coprocess to the table mirror.
type world struct {
	*harnesstest.Cluster
	t       *testing.T
	db      *pgtest.Server
	broker  *kafkatest.Broker
	workers []*harness.Process
}

var jobs = []string{"capture", "copy", "apply"}

func newWorld(t *testing.T) *world {
	// This only ends a test that hangs. A JVM starts twice, which takes minutes on a very busy machine.
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Minute)
	t.Cleanup(cancel)
	broker, err := kafkatest.Start(ctx, filepath.Join(t.TempDir(), "kafka"), 2)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Close)
	w := &world{Cluster: harnesstest.Start(t, harness.Config{Nodes: 3}), t: t, broker: broker}
	w.Ctx = ctx
	w.startDatabase()
	t.Setenv("KAFKA_PASSWORD", kafkatest.Password)

	w.Must(w.db.Exec(w.Ctx, `CREATE TABLE orders (id serial PRIMARY KEY, version int NOT NULL DEFAULT 0);
		CREATE TABLE mirror (id int PRIMARY KEY, version int);
		INSERT INTO orders (version) SELECT 0 FROM generate_series(1, 2000)`))
	created, err := kadm.NewClient(w.client()).CreateTopics(w.Ctx, 3, 1, nil, "changes", "copy")
	w.Must(err)
	w.Must(created.Error())

	topic := func(name string) string {
		return fmt.Sprintf("kafka://%s@%s/%s?sasl=plain", kafkatest.Admin, broker.SASLAddr, name)
	}
	database := w.db.URL("postgres")
	for i, ends := range [][]string{
		{"--from", database + "&tables=public.orders", "--to", topic("changes")},
		{"--from", topic("changes"), "--to", topic("copy")},
		{"--from", topic("copy"), "--to", database + "&table=mirror", "--coprocess", "--", "cat"},
	} {
		pipe := []string{w.Config.Binary, "pipe", "--job", jobs[i], "--interval", "200ms", "--parallelism", "2"}
		w.workers = append(w.workers, w.Workers(2, slices.Concat(pipe, ends)...)...)
	}
	return w
}

func (w *world) startDatabase() {
	var err error
	w.db, err = pgtest.Start(w.Ctx, "wal_level=logical")
	w.Must(err)
	w.t.Cleanup(func() { _ = w.db.Close() })
	w.t.Setenv("PGPASSWORD", w.db.Password)
}

func (w *world) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(w.broker.Addr))...)
	w.Must(err)
	w.t.Cleanup(client.Close)
	return client
}

type order struct{ ID, Version int }

func (w *world) orders(table string) []order {
	conn, err := w.db.Connect(w.Ctx, "postgres")
	w.Must(err)
	defer conn.Close(w.Ctx)
	rows, _ := conn.Query(w.Ctx, "SELECT id, version FROM "+table+" ORDER BY id") // CollectRows reports errors.
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[order])
	w.Must(err)
	return all
}

// write changes the table until ctx ends. Each update raises a row's version by one.
func (w *world) write(ctx context.Context) {
	for round := 0; wait.Sleep(ctx, 30*time.Millisecond) == nil; round++ {
		// It fails while the database is down. The checks compare with what the table holds, not with what was sent.
		_ = w.db.Exec(w.Ctx, fmt.Sprintf(`INSERT INTO orders DEFAULT VALUES;
			UPDATE orders SET version = version + 1 WHERE id %% 200 = %d; DELETE FROM orders WHERE id = %d`,
			round%200, round*7))
	}
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	w.Must(harness.Until(w.Ctx, what, func() (bool, error) {
		for _, worker := range w.workers {
			if !worker.Running() {
				return false, fmt.Errorf("%s has exited:\n%s", worker.Name, worker.Tail(8))
			}
		}
		return done(), wait.Sleep(w.Ctx, 100*time.Millisecond)
	}))
}

// awaitFlow returns once a row that is written now has passed through all three pipes.
func (w *world) awaitFlow() {
	w.t.Helper()
	newest := slices.Max(ids(w.orders("orders")))
	w.await("a new row to arrive", func() bool { return slices.Max(append(ids(w.orders("mirror")), 0)) > newest })
}

// pauseAndResume does so to the database's split and to each of a topic's, so that each is read a second time within
// one attempt.
func (w *world) pauseAndResume() {
	for _, job := range jobs[:2] {
		var list struct{ Splits []struct{ ID string } }
		w.Must(json.Unmarshal([]byte(w.Coordd("split", "list", job, "--json")), &list))
		if len(list.Splits) == 0 {
			w.t.Fatalf("job %s has no splits", job)
		}
		for _, order := range []string{"pause", "resume"} {
			for _, split := range list.Splits {
				w.Coordd("split", order, job, "--", split.ID)
			}
		}
	}
}

func ids(orders []order) (all []int) {
	for _, o := range orders {
		all = append(all, o.ID)
	}
	return all
}

// history reads the committed values of a topic, by key, until they are enough.
func (w *world) history(topic string, enough func(map[string][]string) bool) map[string][]string {
	client := w.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	byKey := map[string][]string{}
	for !enough(byKey) {
		fetches := client.PollFetches(w.Ctx)
		w.Must(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { byKey[string(r.Key)] = append(byKey[string(r.Key)], string(r.Value)) })
	}
	return byKey
}

// replay applies each key's events, and fails unless every one follows on the one before: no gap and no repeat.
func (w *world) replay(byKey map[string][]string) (table []order) {
	for key, values := range byKey {
		var row *order
		for i, value := range values {
			var event struct {
				Op    string
				After *order
			}
			w.Must(json.Unmarshal([]byte(value), &event))
			begins := i == 0 && (event.Op == "r" || event.Op == "c")
			follows := row != nil && (event.Op == "d" || event.Op == "u" && event.After.Version == row.Version+1)
			if !begins && !follows {
				w.t.Fatalf("event %d of %s does not follow on the one before:\n%s", i, key, strings.Join(values, "\n"))
			}
			row = event.After
		}
		if row != nil {
			table = append(table, *row)
		}
	}
	slices.SortFunc(table, func(a, b order) int { return a.ID - b.ID })
	return table
}

func TestPipesBetweenPostgresAndKafkaAreExactThroughKills(t *testing.T) {
	w := newWorld(t)
	writing, stopWriting := context.WithCancel(w.Ctx)
	var writer sync.WaitGroup
	writer.Go(func() { w.write(writing) })
	defer writer.Wait()
	defer stopWriting()

	restartWorkers := func(first, step int) {
		for i := first; i < len(w.workers); i += step {
			w.Must(w.workers[i].Restart())
		}
	}
	for _, fault := range []struct {
		name string
		do   func()
	}{
		{"one worker of each job", func() { restartWorkers(0, 2) }},
		{"the leader", func() { w.Must(w.MustLeader().Restart()) }},
		{"the leader again, just after a pause of every split", func() { w.pauseAndResume(); w.Must(w.MustLeader().Restart()) }},
		{"the broker", func() { w.Must(w.broker.Restart()); w.Must(w.broker.Await(w.Ctx)) }},
		{"the database", func() { w.Must(w.db.Restart(w.Ctx)) }},
		{"all workers", func() { restartWorkers(0, 1) }},
	} {
		w.awaitFlow()
		t.Log(time.Now().Format(time.TimeOnly), "killing", fault.name)
		fault.do()
	}
	w.awaitFlow()
	stopWriting()
	writer.Wait()

	// This gives every row a last event, so a topic that replays to the table has none still to come.
	w.Must(w.db.Exec(w.Ctx, "UPDATE orders SET version = version + 1"))
	want := w.orders("orders")
	w.await("the mirror to equal the table", func() bool { return slices.Equal(w.orders("mirror"), want) })
	complete := func(byKey map[string][]string) bool { return slices.Equal(w.replay(byKey), want) }
	changes, copied := w.history("changes", complete), w.history("copy", complete)
	for key, values := range changes {
		if !slices.Equal(values, copied[key]) || len(copied) != len(changes) {
			t.Fatalf("the copy of %s is %q, want %q", key, copied[key], values)
		}
	}
	w.expectNoPassword()
}

// expectNoPassword looks at job show, and at every file of the cluster: the logs, the Raft log and a savepoint.
func (w *world) expectNoPassword() {
	expectClean := func(where, text string) {
		if strings.Contains(text, w.db.Password) || strings.Contains(text, kafkatest.Password) {
			w.t.Errorf("a password is in %s", where)
		}
	}
	for _, job := range jobs {
		w.Coordd("savepoint", "create", job, w.Path("saved-"+job))
		expectClean("job show "+job, w.Coordd("job", "show", job)+w.Coordd("job", "show", job, "--json"))
	}
	w.Must(fs.WalkDir(os.DirFS(w.Config.Dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			data, _ := os.ReadFile(w.Path(name)) // The jobs go on, and delete old checkpoints.
			expectClean(name, string(data))
		}
		return nil
	}))
}

func TestACSVFileIsLoadedIntoPostgres(t *testing.T) {
	w := &world{Cluster: harnesstest.Start(t, harness.Config{Nodes: 1}), t: t}
	w.startDatabase()
	w.Must(w.db.Exec(w.Ctx, "CREATE TABLE orders (id int PRIMARY KEY, version int)"))
	// Each of these is a block of its own, and the last must win.
	versions := "3;1\r\n3;2\r\n3;3\r\n3;4\r\n3;5\r\n3;6\r\n3;7"
	w.Must(os.WriteFile(w.Path("in.csv"), []byte("id;version\r\n1;5\r\n2\r\n"+versions), 0o600))
	result := w.Coordd("pipe", "--standalone", w.Path("state"), "--from", w.Path("in.csv"), "--format", "csv", "--to",
		w.db.URL("postgres")+"&table=orders&mode=upsert", "--block", "5", "--rejects", w.Path("rejects"), "--json")
	got := w.orders("orders")
	if !slices.Equal(got, []order{{1, 5}, {3, 7}}) || !strings.Contains(result, `"recordsRejected":1`) {
		t.Fatalf("the table holds %v, after %s", got, result)
	}
}
