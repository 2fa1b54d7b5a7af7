//go:build connectors

package iceberg

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
	"github.com/coordd/coordd/internal/testing/pgtest"
)

// TestMain runs a REST catalog in place of the tests when the arguments are: catalog ADDRESS DIRECTORY.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "catalog" {
		props := map[string]string{
			"uri":       "sqlite:///" + os.Args[3] + "/catalog.db",
			"warehouse": "file://" + os.Args[3],
		}
		check(http.ListenAndServe(os.Args[2], restCatalog(must(openCatalog(context.Background(), "lake", props)))))
	}
	harnesstest.Main(m)
}

func output(argv ...string) string {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	return string(must(cmd.Output()))
}

// python must first be called while HOME is still the user's, where pip has its settings.
var python = sync.OnceValue(func() string {
	venv := must(filepath.Abs("../../bin/iceberg-venv"))
	if _, err := os.Stat(venv); err != nil {
		output("python3", "-m", "venv", venv)
	}
	output(venv+"/bin/python", "-m", "pip", "install", "--disable-pip-version-check", "-r", "testdata/requirements.txt")
	return venv + "/bin/python"
})

func expectReaders(t *testing.T, filter string, want []string) {
	t.Helper()
	want = slices.Sorted(slices.Values(want))
	for _, reader := range []string{"pyiceberg", "duckdb"} {
		text := output(python(), "testdata/read.py", reader, "db.t", filter)
		got := slices.Sorted(strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' }))
		if !slices.Equal(got, want) {
			i := 0
			for i < min(len(got), len(want)) && got[i] == want[i] {
				i++
			}
			t.Errorf("%s read %d rows of %d, and first differs with\n%q, not\n%q",
				reader, len(got), len(want), got[i:min(i+1, len(got))], want[i:min(i+1, len(want))])
		}
	}
}

func TestOthersReadEveryTypeBeforeAndAfterARewrite(t *testing.T) {
	python()
	f := newFixture(
		t,
		"schema=id int64 not null, b boolean, i int32, f float, d double, p decimal(9,2), q decimal(38,1), "+
			"s string, x binary, u uuid, day date, t time, ts timestamp, tz timestamptz, l list<struct<a int32>>, "+
			"m map<string,int64>&key=id&partition_by=month(tz),bucket[4](id),day,q",
	)
	const same = `"b":true,"i":-1,"f":0.5,"d":0.1,"p":"-1.50","q":"1234567890123456789012345678901234567.8","s":"\u00e9\n",` +
		`"x":%s,"u":"f79c3e09-677c-4bbd-a479-3f349cb785e7","day":"1969-12-31","t":"01:02:03.000004",` +
		`"ts":"2024-02-29T01:02:03.000004","tz":"2024-02-29T01:02:03+00:00","l":[{"a":1},null],"m":%s}`
	var rows, want []string
	for id := int64(1 << 60); id < 1<<60+9; id++ {
		rows = append(rows, fmt.Sprintf(`{"id":%d,`+same, id, `"AP8="`, `{"k":1}`))
		want = append(want, fmt.Sprintf(`{"id":%d,`+same, id, `"00ff"`, `[["k",1]]`))
	}
	f.publish(rows...)
	f.publish(event("d", rows[0], "null"))
	expectReaders(t, "true", want[1:])
	// A filter makes the readers trust the partition values and the bounds.
	expectReaders(t, fmt.Sprintf("id = %d and p < -1.00 and tz > '2024-02-29T00:00:00+00:00'", 1<<60+3), want[3:4])
}

// drill is a cluster, two workers of one pipe and a REST catalog, all as processes.
type drill struct {
	*harnesstest.Cluster
	*fixture
	catalog *harness.Process
	workers []*harness.Process
}

func startDrill(t *testing.T, options string, flags ...string) *drill {
	python()
	program := harnesstest.Build(t, "cmd/coordd-lake")
	d := &drill{fixture: newFixture(t, ""), Cluster: harnesstest.Start(t, harness.Config{Binary: program})}
	address := must(d.FreeAddr())
	d.catalog = must(d.Spawn("catalog", must(os.Executable()), "catalog", address, d.dir))
	t.Setenv("PYICEBERG_CATALOG__LAKE__URI", "http://"+address)
	d.awaitCatalog()
	d.workers = d.Workers(2, append([]string{
		program, "pipe", "--job", "job", "--to", tableURL("commit_interval=300ms&" + options), "--interval", "100ms",
	}, flags...)...)
	return d
}

func (d *drill) awaitCatalog() {
	d.Must(harness.Until(d.Ctx, "the catalog", func() (bool, error) {
		_, err := newSink(d.Ctx, tableURL(""), nil)
		return err == nil, nil
	}))
}

func (d *drill) awaitSnapshot() {
	current := func() int64 {
		if t, err := d.load(d.Ctx); err == nil {
			return t.snapshotID()
		}
		return -1
	}
	before := current()
	must(d.AwaitJob(d.Ctx, "job", func(*api.JobStatus) bool { return current() != before }))
}

// killEach kills the workers, the leader and the catalog, each while snapshots are being made.
func (d *drill) killEach() {
	d.awaitSnapshot()
	for _, w := range d.workers {
		d.Must(w.Restart())
	}
	d.awaitSnapshot()
	d.Must(d.MustLeader().Restart())
	d.awaitSnapshot()
	d.catalog.Kill()
	must(d.AwaitJob(d.Ctx, "job", func(*api.JobStatus) bool {
		// A subtask that writes a batch, or a commit, has now met the dead catalog.
		return d.Try("checkpoint", "trigger", "job", "--timeout", "1s").Code != 0
	}))
	d.Must(d.catalog.Start())
	d.awaitCatalog()
	d.awaitSnapshot()
}

func TestOthersReadTheInputAfterKills(t *testing.T) {
	in := t.TempDir()
	var want []string
	for file := range 4 {
		var text strings.Builder
		for n := file; n < 60_000; n += 4 {
			want = append(want, fmt.Sprintf(`{"n":%d,"part":"p%d"}`, n, n%3))
			text.WriteString(want[n/4+file*15_000] + "\n")
		}
		check(os.WriteFile(fmt.Sprintf("%s/%d.jsonl", in, file), []byte(text.String()), 0o600))
	}
	d := startDrill(t, "schema=n int64, part string&partition_by=part",
		"--from", in, "--parallelism", "4", "--block", "1024", "--rate", "100")
	d.killEach()
	// Workers without a rate finish the job.
	for _, w := range d.workers {
		w.Kill()
	}
	last := d.Workers(1, d.Config.Binary, "pipe", "--job", "job", "--to", tableURL("commit_interval=300ms"),
		"--interval", "100ms", "--from", in, "--parallelism", "4", "--block", "1024")[0]
	d.Must(last.Wait(d.Ctx))
	expectReaders(t, "true", want)
	if strays := must(d.strays(d.Ctx)); strays != nil {
		t.Errorf("%q is left", strays)
	}
}

func TestOthersReadACopyOfPostgreSQLAfterKills(t *testing.T) {
	ctx := harnesstest.Context(t)
	server := must(pgtest.Start(ctx, "wal_level=logical"))
	t.Cleanup(func() { check(server.Close()) })
	t.Setenv("PGPASSWORD", server.Password)
	db := must(server.Connect(ctx, "postgres"))
	// The large values are stored apart, so that updates do not repeat them in the log.
	const fill = `INSERT INTO t SELECT n, 0, CASE WHEN n % 20 = 0 THEN repeat(md5(n::text), 100) ELSE '' END
		FROM generate_series(1, 500) n ON CONFLICT DO NOTHING;`
	must(
		db.Exec(ctx,
			`CREATE TABLE t (id int PRIMARY KEY, v int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;`+fill),
	)
	d := startDrill(t, "", "--from", server.URL("postgres")+"&tables=t")

	stop := make(chan struct{})
	var writing sync.WaitGroup
	stopWriting := sync.OnceFunc(func() { close(stop); writing.Wait() })
	defer stopWriting()
	writing.Go(func() {
		for n := 1; ; n++ {
			select {
			case <-stop:
				return
			default:
				must(db.Exec(ctx, fmt.Sprintf(`UPDATE t SET v = %d WHERE id %% 100 = %[1]d %% 100;
					DELETE FROM t WHERE id = %[1]d * 7 %% 500; UPDATE t SET id = 1000 + %[1]d WHERE id = %[1]d * 11 %% 500;
					INSERT INTO t VALUES (-%[1]d, 0, 'new'); SELECT pg_sleep(0.05)`, n)))
			}
		}
	})
	d.killEach()
	stopWriting()

	compare := func(marker int) {
		must(db.Exec(ctx, "INSERT INTO t VALUES (0, $1, 'last') ON CONFLICT (id) DO UPDATE SET v = $1", marker))
		must(d.AwaitJob(ctx, "job", func(*api.JobStatus) bool {
			return slices.Contains(d.rows(), fmt.Sprintf(`{"big":"last","id":0,"v":%d}`, marker))
		}))
		rows := must(db.Query(ctx, "SELECT row_to_json(r)::text FROM t r"))
		expectReaders(t, "true", must(pgx.CollectRows(rows, pgx.RowTo[string])))
	}
	compare(1)
	must(db.Exec(ctx, "TRUNCATE t; "+strings.Replace(fill, "500", "40", 1)+"UPDATE t SET v = 5"))
	compare(2)
}
