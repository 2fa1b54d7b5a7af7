package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

const (
	slotPrefix = "coordd_"
	// watchEvery is how often the lag is measured and the publication is checked.
	watchEvery = 5 * time.Second
	// slotPatience is how long an attempt waits for a slot that is in use before it fails.
	slotPatience = 10 * time.Second
)

// ownName is unique to the source of one job. It names the slot and the publication that the job creates, and its
// replication sessions. A job that starts from a savepoint goes on with the slot in its position.
func ownName(t *worker.Task) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s", t.ClusterID, t.Operator))
	return fmt.Sprintf("%s%x_%d", slotPrefix, sum[:6], t.JobID)
}

// openSlot starts the stream at the position. It first creates the slot, if the position has none.
func (r *reading) openSlot(ctx context.Context) (_ *slotConn, err error) {
	if err := checkStandbyNames(ctx, r.pool); err != nil {
		return nil, err
	}
	own := ownName(r.reader.Task)
	name, fresh := r.at.Slot, r.at.Slot == ""
	if fresh {
		name = own
	}
	r.reader.Task.LeavesBehind(r.howToDrop(name))
	if fresh {
		if err := r.createSlot(ctx, name); err != nil {
			return nil, fmt.Errorf("create the replication slot %s: %w", name, err)
		}
	}
	var slot *slotConn
	began := time.Now()
	err = poll(ctx, func() (bool, error) {
		if err := r.checkSlot(ctx); err != nil {
			return false, err
		}
		// An earlier attempt may still hold the slot, and if its worker is frozen, it would do so for long.
		_, err := r.pool.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_replication_slots, pg_stat_activity
			WHERE slot_name = $1 AND pid = active_pid AND application_name = $2`, name, own)
		if err == nil {
			slot, err = r.startStream(ctx, own)
		}
		if errorCode(err) != codeInUse {
			return true, err
		} else if time.Since(began) > slotPatience {
			return true, fmt.Errorf("%w; is another job from the same savepoint running?", err)
		}
		return false, nil
	})
	if err != nil {
		return nil, err
	}
	// Whoever held the slot may have advanced it after the first check.
	if err := r.checkSlot(ctx); err != nil {
		slot.close()
		return nil, err
	}
	return slot, nil
}

func (r *reading) howToDrop(slot string) string {
	sql := fmt.Sprintf("SELECT pg_drop_replication_slot('%s');", slot)
	if r.publication == "" {
		sql += fmt.Sprintf(" DROP PUBLICATION %s;", slot)
	}
	return fmt.Sprintf("The replication slot %s makes PostgreSQL at %s:%d keep its log, until the disk is full. "+
		"Unless a savepoint of the job is still to be used, run in the database %s: %s",
		slot, r.config.Host, r.config.Port, quote(r.plan.Database), sql)
}

// createSlot creates the publication and the slot, unless an earlier attempt has, and sets the position to its start.
func (r *reading) createSlot(ctx context.Context, name string) error {
	var hasPublication, hasSlot bool
	err := r.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1),
		EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)`, name).Scan(&hasPublication, &hasSlot)
	if err != nil {
		return err
	}
	// The publication must be older than the slot: the server reads it as of each change.
	if !hasPublication && r.publication == "" {
		if err := r.createPublication(ctx, name); err != nil {
			return err
		}
	}
	const waiting = "waiting"
	notices := r.reader.Task.Notices
	slow := time.AfterFunc(5*time.Second, func() {
		notices.Post(waiting, "the new replication slot waits for older transactions to end; see pg_stat_activity")
	})
	defer notices.Clear(waiting)
	defer slow.Stop()
	if !hasSlot {
		if _, err := r.pool.Exec(ctx, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", name); err != nil {
			return err
		}
	}
	// An earlier attempt may still be creating the slot.
	var start *string
	const askStart = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1"
	err = poll(ctx, func() (bool, error) {
		err := r.pool.QueryRow(ctx, askStart, name).Scan(&start)
		return start != nil, err
	})
	if err != nil {
		return err
	}
	if r.at.LSN, err = pglogrepl.ParseLSN(*start); err != nil {
		return err
	}
	r.at.Slot = name
	return r.awaitOlderTransactions(ctx)
}

func (r *reading) createPublication(ctx context.Context, name string) error {
	var tables []string
	for _, planned := range r.plan.Tables {
		t, err := describeTable(ctx, r.pool, planned.OID)
		if err != nil {
			return fmt.Errorf("%s: %w", planned.Name, err)
		}
		tables = append(tables, t.only())
	}
	_, err := r.pool.Exec(ctx, fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s %s", quote(name), list(tables), viaRoot))
	return err
}

// awaitOlderTransactions waits for the transactions that run now. One of them may have logged its commit before the
// slot's start, and not be visible yet. Neither the stream nor a chunk would have its changes.
func (r *reading) awaitOlderTransactions(ctx context.Context) error {
	var now string
	if err := r.pool.QueryRow(ctx, "SELECT pg_current_xact_id()::text").Scan(&now); err != nil {
		return err
	}
	return poll(ctx, func() (ended bool, err error) {
		err = r.pool.QueryRow(ctx, "SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1::text::xid8", now).Scan(&ended)
		return ended, err
	})
}

// checkSlot fails the job unless the slot still has every change after the position. Asked for changes that it no
// longer has, the server would start later without a word.
func (r *reading) checkSlot(ctx context.Context) error {
	var lost bool
	var confirmed, end pglogrepl.LSN
	err := r.pool.QueryRow(ctx, `
		SELECT wal_status IS NOT DISTINCT FROM 'lost', coalesce(confirmed_flush_lsn, '0/0')::text,
			pg_current_wal_insert_lsn()::text
		FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()`, r.at.Slot).
		Scan(&lost, &confirmed, &end)
	var problem string
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		problem = "is gone: it was dropped, or this is another server, as after a failover"
	case err != nil:
		return err
	case lost:
		problem = "has lost its log, as happens past max_slot_wal_keep_size"
	case confirmed > r.at.LSN:
		problem = fmt.Sprintf("is at %s, ahead of the job at %s: the job started from an old savepoint, "+
			"or something else has read the slot", confirmed, r.at.LSN)
	case end < r.at.LSN:
		problem = fmt.Sprintf("is on a server whose log ends at %s, before the job at %s: the server was restored",
			end, r.at.LSN)
	default:
		return nil
	}
	return startOver("the replication slot %s %s. Changes would be missing. If a seek has put the job there, take it "+
		"back with `coordd split cancel`, or seek to where `coordd job show` says that the split stood, and resume the "+
		"job. Nothing else can mend it", r.at.Slot, problem)
}

// watch reports the lag, and fails the job if a table leaves the publication. The stream would only fall silent, as
// when the table is dropped and created again.
func (r *reading) watch(ctx context.Context, slot *slotConn) error {
	for {
		err := checkPublication(ctx, r.pool, r.publicationOf(slot.name), &r.plan)
		if errors.Is(err, errPublication) {
			return startOver("%w. If a table has been dropped, its changes may be missing", err)
		} else if err != nil {
			return err
		}
		if err := checkStandbyNames(ctx, r.pool); err != nil {
			return err
		}
		var end pglogrepl.LSN
		if err := r.pool.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&end); err != nil {
			return err
		}
		r.reader.SetLag(worker.Lag{Bytes: uint64(end) - min(uint64(end), slot.received.Load())})
		if err := wait.Sleep(ctx, watchEvery); err != nil {
			return err
		}
	}
}
