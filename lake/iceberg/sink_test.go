package iceberg

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	ice "github.com/apache/iceberg-go"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/connector/connectortest"
	"github.com/coordd/coordd/server/servertest"
	"github.com/coordd/coordd/worker"
)

func kit(f *fixture, options string, record func(n int) string) connectortest.Sink[connector.Record] {
	return connectortest.Sink[connector.Record]{
		Open:   func(ctx context.Context) (worker.Sink[connector.Record], error) { return Sink(ctx, tableURL(options)) },
		Record: func(n int) connector.Record { return connector.Record{Value: []byte(record(n))} },
		Published: func(context.Context) (numbers []int, _ error) {
			for _, text := range f.rows() {
				var row struct{ N int }
				check(json.Unmarshal([]byte(text), &row))
				numbers = append(numbers, row.N)
			}
			return numbers, nil
		},
		Leftovers: f.strays,
	}
}

func numbered(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

func TestExactlyOnce(t *testing.T) {
	for name, options := range map[string]string{
		"EachCheckpoint":  "schema=n int64&commit_interval=0s",
		"SomeHeldInState": "schema=n int64&commit_interval=150ms",
	} {
		t.Run(name, func(t *testing.T) {
			connectortest.TestSink(t, func(t *testing.T) connectortest.Sink[connector.Record] {
				return kit(newFixture(t, options), options, numbered)
			})
		})
	}
}

func TestChangesExactlyOnceThroughREST(t *testing.T) {
	const options = "schema=n int64&commit_interval=0s&key=n"
	connectortest.TestSink(t, func(t *testing.T) connectortest.Sink[connector.Record] {
		f := newFixture(t, options)
		server := httptest.NewServer(restCatalog(f.tables))
		t.Cleanup(server.Close)
		t.Setenv("PYICEBERG_CATALOG__LAKE__URI", server.URL)
		// Upserts alone would hide a repeated commit, so every other record is a plain row.
		return kit(f, options, func(n int) string {
			if n%2 == 0 {
				return numbered(n)
			}
			return event("c", "null", numbered(n))
		})
	})
}

func TestCheckpointsWithinAnIntervalOrWithoutRecordsMakeNoSnapshot(t *testing.T) {
	for interval, snapshots := range map[string]int{"10000h": 1, "1ns": 3} {
		t.Run(interval, func(t *testing.T) {
			f := newFixture(t, "schema=n int64&commit_interval="+interval)
			input, taken := make(chan int), make(chan error)
			job := worker.NewJob(worker.JobSpec{Name: "job", Interval: time.Hour})
			worker.Add(worker.AddSource(job, "read", worker.Source[connector.Record]{
				Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "all"}}, nil },
				Read: func(ctx context.Context, r *worker.Reader[connector.Record]) error {
					for n := range input {
						taken <- r.Emit(ctx, []byte(strconv.Itoa(n)), connector.Record{Value: []byte(numbered(n))})
					}
					return nil
				},
			}), "write", f.operator())
			c := servertest.Start(t, servertest.Config{})
			w := c.Run(job)
			for n := range 3 {
				input <- n
				check(<-taken)
				c.Checkpoint("job")
				c.Checkpoint("job")
			}
			close(input)
			check(w.Wait())
			f.expect(numbered(0), numbered(1), numbered(2))
			if got := len(f.table().Metadata().Snapshots()); got != snapshots {
				t.Fatalf("%d snapshots, want %d", got, snapshots)
			}
		})
	}
}

// compact rewrites all files and expires all older snapshots, as another engine's upkeep would.
func (f *fixture) compact() {
	all := must(f.table().Scan().ToArrowTable(f.Context()))
	defer all.Release()
	must(f.table().OverwriteTable(f.Context(), all, 1024, nil))
	tx := f.table().NewTransaction()
	check(tx.ExpireSnapshots(icetable.WithRetainLast(1), icetable.WithOlderThan(0)))
	if left := len(must(tx.Commit(f.Context())).Metadata().Snapshots()); left != 1 {
		f.Fatalf("%d snapshots are left", left)
	}
}

func TestTheMarkOutlivesCompactionAndExpiry(t *testing.T) {
	f := newFixture(t, "schema=n int64")
	c := must(f.prepare(numbered(1)))
	// The commit is paused while another run of it, a later commit and a compaction pass it.
	f.tables = &meddler{Catalog: f.tables, before: func() {
		check(f.commit(t.Context(), c))
		f.publish(numbered(2))
		f.compact()
	}}
	check(f.commit(t.Context(), c))
	check(f.commit(t.Context(), c))
	f.expect(numbered(1), numbered(2))

	other := must(f.prepare(numbered(3)))
	other.Sink, other.Checkpoint = "job of the same name", 1
	check(f.commit(t.Context(), other))
	f.expect(numbered(1), numbered(2), numbered(3))
}

func TestALostAnswerAddsNothingTwiceAndRemovesNothing(t *testing.T) {
	f := newFixture(t, "schema=n int64&key=n")
	f.tables = &meddler{Catalog: f.tables, loseAnswer: true}
	f.publish(numbered(1))
	f.publish(numbered(2), event("c", "null", numbered(3)))
	f.expect(numbered(1), numbered(2), numbered(3))
}

func TestChangesAreAppliedAnewAfterAConflict(t *testing.T) {
	f := newFixture(t, "schema=n int64&key=n")
	f.publish(numbered(1), numbered(2))
	f.tables = &meddler{Catalog: f.tables, before: f.compact}
	f.publish(event("d", numbered(1), "null"))
	f.expect(numbered(2))
	if strays := must(f.strays(t.Context())); strays != nil {
		t.Fatalf("the lost try left %q", strays)
	}
}

func TestTheNextRunOfACommitRemovesWhatAnInterruptedOneWrote(t *testing.T) {
	f := newFixture(t, "schema=n int64&key=n")
	c := must(f.prepare(event("c", "null", numbered(1))))
	ctx, cancel := context.WithCancel(t.Context())
	f.tables = &meddler{Catalog: f.tables, before: cancel}
	expectError(t, f.commit(ctx, c), "canceled")
	check(f.commit(t.Context(), c))
	f.expect(numbered(1))
	if strays := must(f.strays(t.Context())); strays != nil {
		t.Fatalf("%q is left", strays)
	}
}

func TestCleanUpRemovesOnlyWhatNoCommitHasSent(t *testing.T) {
	f := newFixture(t, "schema=n int64")
	cleanUp := func() { check(removeDeadBatches(t.Context(), f.table(), func(int, string) bool { return true })) }
	c := must(f.prepare(numbered(1)))
	must(f.prepare(numbered(2)))
	f.tables = &meddler{Catalog: f.tables, before: cleanUp, loseAnswer: true}
	_ = f.try(t.Context(), c, &edit{
		target: f.table(), files: syncedFS{}, own: newBatch(f.table(), "0_test"),
	}, must(batchesOf(c))) // Its worker dies before it learns the outcome.
	cleanUp()
	check(f.commit(t.Context(), c))
	f.expect(numbered(1))
	if strays := must(f.strays(t.Context())); strays != nil {
		t.Fatalf("%q is left", strays)
	}
}

func TestACommitRefusesATableThatWasReplaced(t *testing.T) {
	f := newFixture(t, "schema=n int64")
	c := must(f.prepare(numbered(1)))
	check(f.tables.DropTable(t.Context(), f.name))
	must(f.createTable(t.Context(), f.schema, nil))
	expectError(t, f.commit(t.Context(), c), "replaced")
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestPartitions(t *testing.T) {
	f := newFixture(t,
		"schema=id int64, at timestamptz, r string, p decimal(9,2)&partition_by=day(at),r,truncate[10](id),p")
	f.publish(`{"id":1,"at":"1970-01-02T23:59:59Z","r":"a/b","p":"1.50"}`,
		`{"id":9,"at":"1970-01-02T00:00:00Z","r":"a/b","p":1.5}`, `{"id":-1,"at":"1969-12-31T23:59:59Z","r":""}`, `{}`)
	var got []string
	for _, task := range must(f.table().Scan().PlanFiles(t.Context())) {
		p := task.File.Partition()
		got = append(got, fmt.Sprintf("%v %v %v %v: %d", p[1000], p[1001], p[1002], p[1003], task.File.Count()))
	}
	slices.Sort(got)
	if want := []string{"-1  -10 <nil>: 1", "1 a/b 0 1.50: 2", "<nil> <nil> <nil> <nil>: 1"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAFullBufferIsWrittenAtOnce(t *testing.T) {
	f := newFixture(t, "schema=n int64")
	f.bufferSize = 30
	if batches := must(batchesOf(f.publish(numbered(1), numbered(2), numbered(3)))); len(batches) != 2 {
		t.Fatalf("%d batches, want 2", len(batches))
	}
	f.expect(numbered(1), numbered(2), numbered(3))
}

func TestFilesWaitThroughAChangeOfSchemaAndSpec(t *testing.T) {
	f := newFixture(t, "schema=n int64")
	c := must(f.prepare(numbered(1)))
	tx := f.table().NewTransaction()
	check(tx.UpdateSchema(true, false).RenameColumn([]string{"n"}, "m").Commit())
	check(tx.UpdateSpec(true).AddField("m", ice.BucketTransform{NumBuckets: 4}, "b").Commit())
	must(tx.Commit(t.Context()))
	c.Items = append(c.Items, must(f.prepare(`{"m":2}`)).Items...)
	check(f.commit(t.Context(), c))
	f.expect(`{"m":1}`, `{"m":2}`)
}

func TestTheTableGrowsFromItsRecords(t *testing.T) {
	f := newFixture(t, "")
	f.publish(`{"a":9007199254740993,"b":null}`, `{"b":[1.5],"c":{"d":true}}`)
	f.expect(`{"a":9007199254740993,"b":null,"c":null}`, `{"a":null,"b":[1.5],"c":{"d":true}}`)
}

func TestARecordThatDoesNotFitNamesItsField(t *testing.T) {
	f := newFixture(t, "schema=id int32 not null, price decimal(4,2)")
	for record, text := range map[string]string{
		`{"id":1,"extra":2}`:           "extra",
		`{"id":1,"price":1.234}`:       "price",
		`{"price":1}`:                  "id",
		`[1]`:                          "does not fit",
		event("u", "null", `{"id":1}`): "has no key",
		event("x", "null", "null"):     "not the op",
		`{"id":1}|` + event("d", `{"price":1}`, "null"): "part of the key",
	} {
		_, err := f.prepare(record)
		expectError(t, err, text)
	}
}

func TestBadURLsAreRefusedWithoutTheirSecrets(t *testing.T) {
	configure(t)
	for url, text := range map[string]string{
		"iceberg://me:hunter2@lake/db.t":                    "no user or password",
		"iceberg://lake/db.t?token=hunter2":                 "no such option",
		"iceberg://lake/t":                                  "NAMESPACE.TABLE",
		"iceberg://lake/db.t":                               "create=true",
		"iceberg://other/db.t":                              "PYICEBERG_CATALOG__OTHER__URI",
		tableURL("commit_interval=-1s"):                     "duration",
		tableURL("schema=a string&partition_by=day(a)"):     "partition_by",
		"iceberg://lake/db.k?create=1&schema=a+int64&key=b": "the key",
	} {
		_, err := Sink(t.Context(), url)
		if expectError(t, err, text); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v shows the secret", err)
		}
	}
}

func TestConfigurationIsPyIcebergsAndItsSecretsStayHidden(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w,
			`{"error":{"code":401,"type":"No","message":"refused `+r.Header.Get("Authorization")+`"}}`)
	}))
	defer server.Close()
	text := "catalog:\n  My-Lake:\n    uri: " + server.URL + "\n    token: hunter2\n    s3:\n      region: a\n      access-key-id: b\n"
	check(os.WriteFile(filepath.Join(configure(t), configName), []byte(text), 0o600))
	t.Setenv("PYICEBERG_CATALOG__MY_LAKE__S3__ACCESS_KEY_ID", "c")
	if props := must(readConfig("my-lake")); props["s3.region"] != "a" || props["s3.access-key-id"] != "c" {
		t.Errorf("got %v", props)
	}
	_, err := Sink(t.Context(), "iceberg://my-lake/db.t")
	expectError(t, err, "refused Bearer ***")
}
