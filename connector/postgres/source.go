package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

// startOver fails the job, for a reason that only a new snapshot can mend.
func startOver(format string, args ...any) error {
	const advice = "delete the job, empty its output, and start a new one, which takes a new snapshot"
	return worker.Fatal(fmt.Errorf("%w; %s", fmt.Errorf(format, args...), advice))
}

// Source returns a source of the rows, and then the changes, of the tables in the URL's option tables. A record's
// Value is a JSON event with the fields op, before, after and source, and its Key is the row's key as a JSON object.
// Source checks the server and the tables at once, and changes nothing.
//
// The job creates a replication slot and a publication, which outlive it. One subtask emits all records, in order.
func Source(ctx context.Context, url string) (worker.Source[connector.Record], error) {
	s, err := newSource(url)
	if err == nil {
		err = s.check(ctx)
	}
	if err != nil {
		return worker.Source[connector.Record]{}, err
	}
	return worker.Source[connector.Record]{Discover: s.discover, Open: s.open, CheckSeek: s.checkSeek}, nil
}

// source is what the URL says.
type source struct {
	config *pgx.ConnConfig
	tables string
	// publication is the user's own, or empty.
	publication           string
	snapshots, streams    bool
	readers, maxChunkRows int
	types                 typeCache
}

func newSource(url string) (*source, error) {
	config, options, err := parseURL(url, "tables", "publication", "start", "until", "readers", "chunk_rows")
	if err != nil {
		return nil, err
	}
	start, startErr := options.oneOf("start", "snapshot", "now")
	until, untilErr := options.oneOf("until", "never", "snapshot")
	readers, readersErr := options.number("readers", 4, 64)
	chunkRows, chunkErr := options.number("chunk_rows", 100_000, 1_000_000)
	switch err := errors.Join(startErr, untilErr, readersErr, chunkErr); {
	case err != nil:
		return nil, err
	case len(splitNames(options["tables"])) == 0:
		return nil, errors.New("the PostgreSQL URL names no tables to read; add ?tables=NAME,NAME")
	case start == "now" && until == "snapshot":
		return nil, errors.New("start=now with until=snapshot would read nothing; leave one of them out")
	}
	maps.Copy(config.RuntimeParams, textSettings)
	maps.Copy(config.RuntimeParams, map[string]string{
		// A row policy then causes an error, where it would hide rows.
		"row_security": "off",
		// A chunk must follow the key's index even if the table's statistics are stale.
		"enable_sort": "off", "jit": "off",
		// The commit of a chunk waits for the disk, but not for a standby.
		"synchronous_commit": "local",
		// A frozen worker must not hold up VACUUM or ALTER TABLE for good.
		"idle_in_transaction_session_timeout": "5min",
	})
	return &source{
		config: config, tables: options["tables"], publication: options["publication"],
		snapshots: start == "snapshot", streams: until == "never", readers: readers, maxChunkRows: chunkRows,
	}, nil
}

// discover lists the one split, whose data is the plan.
func (s *source) discover(ctx context.Context) ([]worker.Split, error) {
	conn, err := connect(ctx, s.config)
	if err != nil {
		return nil, err
	}
	defer hangUp(conn)
	p, err := s.makePlan(ctx, conn)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(p)
	return []worker.Split{{ID: "database", Data: data, Endless: s.streams}}, err
}

func (s *source) open(context.Context, *worker.Task) (worker.SourceHandler[connector.Record], error) {
	confirmed := &confirmation{due: wait.NewWakeup()}
	return worker.SourceHandler[connector.Record]{
		Read: func(ctx context.Context, reader *worker.Reader[connector.Record]) error {
			r := &reading{
				source:    s,
				reader:    reader,
				confirmed: confirmed,
				chunkRows: min(firstChunkRows, s.maxChunkRows),
			}
			return r.read(ctx)
		},
		Completed: func(_ context.Context, _ uint64, positions []worker.Position) error {
			var completed position
			if len(positions) == 0 || len(positions[0].At) == 0 {
				return nil
			}
			if err := json.Unmarshal(positions[0].At, &completed); err != nil {
				return err
			}
			confirmed.raise(completed.LSN)
			return nil
		},
	}, nil
}

// reading is one attempt to read the split.
type reading struct {
	*source
	reader    *worker.Reader[connector.Record]
	plan      plan
	pool      *pgxpool.Pool
	at        position
	confirmed *confirmation
	// chunkRows is the size of the next chunk.
	chunkRows int
}

func (r *reading) read(ctx context.Context) error {
	s, reader := r.source, r.reader
	if err := json.Unmarshal(reader.Split.Data, &r.plan); err != nil {
		return worker.Fatal(fmt.Errorf("read the source's plan: %w", err))
	}
	if r.plan.Options != s.fixedOptions() {
		return worker.Fatal(fmt.Errorf("the job began with %s, which cannot change to %s; start another job for that",
			r.plan.Options, s.fixedOptions()))
	}
	if len(reader.Start) > 0 {
		if err := json.Unmarshal(reader.Start, &r.at); err != nil {
			return worker.Fatal(fmt.Errorf("read the source's position: %w", err))
		}
	} else if !s.snapshots {
		r.at.Table = len(r.plan.Tables)
	}
	var err error
	if r.pool, err = s.newPool(ctx); err != nil {
		return err
	}
	defer r.pool.Close()
	if s.streams {
		return r.readWithSlot(ctx)
	}
	for r.at.Table < len(r.plan.Tables) {
		if err := r.readRound(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) newPool(ctx context.Context) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(s.config.ConnString())
	if err != nil {
		return nil, malformed(err)
	}
	// One more than the readers lets the slot be watched during the snapshot.
	config.ConnConfig, config.MaxConns = s.config, int32(s.readers+1)
	return pgxpool.NewWithConfig(ctx, config)
}

func (r *reading) readWithSlot(ctx context.Context) error {
	slot, err := r.openSlot(ctx)
	if err != nil {
		return err
	}
	// The first error ends the context, and so closes the connection. The errors that this causes are not reported.
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel(nil)
	helpers.Go(func() { cancel(slot.keepAlive(ctx, r.confirmed)) })
	helpers.Go(func() { cancel(r.watch(ctx, slot)) })
	cancel(r.snapshotAndStream(ctx, slot))
	return context.Cause(ctx)
}

func (r *reading) snapshotAndStream(ctx context.Context, slot *slotConn) error {
	s := &stream{reading: r, slot: slot, relations: map[uint32]*relation{}}
	err := r.emit(ctx, nil)
	for err == nil && r.at.Table < len(r.plan.Tables) {
		if len(r.at.Chunks) >= chunksPerRound {
			err = s.catchUp(ctx)
		} else {
			err = r.readRound(ctx)
		}
	}
	for err == nil {
		err = s.step(ctx)
	}
	return err
}

// emit passes records on together with the position.
func (r *reading) emit(ctx context.Context, records []connector.Record) error {
	encoded, err := json.Marshal(&r.at)
	if err != nil {
		return err
	}
	return r.reader.Emit(ctx, encoded, records...)
}

// publicationOf returns the name of the publication that goes with a slot.
func (s *source) publicationOf(slot string) string { return cmp.Or(s.publication, slot) }
