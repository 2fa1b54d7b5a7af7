// Command postgres measures the PostgreSQL source beside Debezium's embedded engine, on a server that it starts.
//
// Each side is a process that writes the same table's events to a file as JSON lines. Its time runs from its first
// event until its last is on disk, so that the start of a JVM does not count. Its memory is its peak resident set, which
// for coordd includes a node. It needs Java 17 and Maven, and an idle machine.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coordd/coordd/internal/testing/benchconnectors/peer"
	"github.com/coordd/coordd/internal/testing/pgtest"
)

var (
	rows    = flag.Int("rows", 5_000_000, "rows in the snapshot")
	changes = flag.Int("changes", 1_000_000, "changes in the stream, rounded down to a hundred")
	heap    = flag.String("heap", "", "Debezium's -Xmx, such as 512m; by default the JVM chooses")
	profile = flag.String("profile", "", "a directory for CPU profiles of coordd's side")
)

func main() {
	flag.Parse()
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if flag.Arg(0) == "side" {
		err = runOurSide(ctx, flag.Args()[1:])
	} else {
		err = compare(ctx)
	}
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// bench is a server with the tables, and a directory for both sides' files.
type bench struct {
	server    *pgtest.Server
	db        *pgx.Conn
	dir       string
	classPath string
}

const (
	columns = `(id bigint PRIMARY KEY, customer int NOT NULL, status text NOT NULL, total numeric(12,2) NOT NULL,
		paid bool NOT NULL, placed timestamptz NOT NULL, note text)`
	rowOfI = `i, i % 100003, (ARRAY['new', 'paid', 'sent'])[i % 3 + 1], i % 99991 / 7.0, i % 2 = 0,
		timestamptz '2024-01-01' + i * interval '1.001 s', md5(i::text) || ' leave it at the door'`
)

func compare(ctx context.Context) (err error) {
	if *changes -= *changes % 100; *rows < 1 || *changes < 1 {
		return errors.New("-rows must be at least 1, and -changes at least 100")
	}
	b := &bench{}
	if b.dir, err = os.MkdirTemp("", "coordd-bench-postgres-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.buildPeer(ctx); err != nil {
		return err
	}
	if b.server, err = pgtest.Start(ctx, "wal_level=logical", "max_wal_size=8GB", "autovacuum=off"); err != nil {
		return err
	}
	defer b.server.Close()
	if b.db, err = b.server.Connect(ctx, "postgres"); err != nil {
		return err
	}
	defer b.db.Close(ctx)
	fmt.Printf("%-9s %-9s %10s %9s %10s %8s %8s\n", "work", "side", "events", "seconds", "events/s", "MiB", "B/event")
	if err := b.snapshot(ctx); err != nil {
		return err
	}
	return b.stream(ctx)
}

func (b *bench) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := b.db.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) snapshot(ctx context.Context) error {
	err := b.exec(ctx, "CREATE TABLE orders "+columns,
		fmt.Sprintf("INSERT INTO orders SELECT %s FROM generate_series(1, %d) i", rowOfI, *rows),
		"VACUUM ANALYZE orders", "CHECKPOINT")
	if err != nil {
		return err
	}
	return b.race(ctx, "snapshot", "orders", *rows, "initial",
		"at least 2 times the rate, in at most 0.2 of the memory")
}

// stream has both sides work off the same backlog. Each of its transactions has 60 inserts, 30 updates and 10 deletes.
func (b *bench) stream(ctx context.Context) error {
	err := b.exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active",
		"CREATE TABLE live "+columns, "INSERT INTO live SELECT "+rowOfI+" FROM generate_series(0, 0) i")
	if err != nil {
		return err
	}
	// This first run makes the job's slot. The measured one goes on from its last checkpoint.
	if _, err := b.measure(b.ourSide(ctx, "live", 1), 1); err != nil {
		return err
	}
	err = b.exec(
		ctx,
		"CREATE PUBLICATION live FOR TABLE live",
		"SELECT pg_create_logical_replication_slot('live', 'pgoutput')",
		"SET synchronous_commit = off",
		"SET enable_seqscan = off",
		fmt.Sprintf(`DO $$ BEGIN FOR n IN 0..%d LOOP
			INSERT INTO live SELECT %s FROM generate_series(60 * n + 1, 60 * n + 60) i;
			UPDATE live SET status = 'done' WHERE id BETWEEN 60 * n + 1 AND 60 * n + 30;
			DELETE FROM live WHERE id BETWEEN 60 * n + 51 AND 60 * n + 60;
			COMMIT; END LOOP; END $$`, *changes/100-1, rowOfI),
		"CHECKPOINT",
	)
	if err != nil {
		return err
	}
	return b.race(ctx, "stream", "live", *changes, "no_data", "at least the same rate")
}

func (b *bench) race(ctx context.Context, work, table string, events int, snapshotMode, target string) error {
	ours, err := b.measure(b.ourSide(ctx, table, events), events)
	if err != nil {
		return err
	}
	ours.print(work, "coordd", events)
	theirs, err := b.measure(b.peer(ctx, table, events, snapshotMode), events)
	if err != nil {
		return err
	}
	theirs.print(work, "Debezium", events)
	fmt.Printf("%s: %.2f times Debezium's rate, in %.2f of its memory (target: %s)\n",
		work, theirs.took.Seconds()/ours.took.Seconds(), ours.mebibytes/theirs.mebibytes, target)
	return nil
}

type result struct {
	took      time.Duration
	mebibytes float64
	written   int
}

func (r result) print(work, side string, events int) {
	fmt.Printf("%-9s %-9s %10d %9.2f %10.0f %8.0f %8d\n",
		work, side, events, r.took.Seconds(), float64(events)/r.took.Seconds(), r.mebibytes, r.written/events)
}

func (b *bench) output() string { return filepath.Join(b.dir, "events.jsonl") }

// measure runs one side, which prints its nanoseconds, and requires that it wrote one line for each event.
func (b *bench) measure(cmd *exec.Cmd, events int) (r result, err error) {
	var log strings.Builder
	cmd.Env, cmd.Stderr = append(os.Environ(), "PGPASSWORD="+b.server.Password), &log
	out, err := cmd.Output()
	if err != nil {
		return r, fmt.Errorf("%s: %w\n%s", cmd.Path, err, &log)
	}
	nanoseconds, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	if err != nil {
		return r, err
	}
	r.took, r.mebibytes = time.Duration(nanoseconds), peer.PeakMebibytes(cmd.ProcessState)
	file, err := os.Open(b.output())
	if err != nil {
		return r, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	lines, count := bufio.NewScanner(file), 0
	for ; lines.Scan(); count++ {
		r.written += len(lines.Bytes()) + 1
	}
	if count != events {
		return r, fmt.Errorf("%s wrote %d lines for %d events\n%s", cmd.Path, count, events, &log)
	}
	return r, lines.Err()
}
