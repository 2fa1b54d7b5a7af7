package sink

import (
	"context"
	"errors"
	"os"

	"github.com/coordd/coordd/internal/files/output"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/worker"
)

// Kind says to which directory a record goes.
type Kind int

const (
	// Output goes to Config.To.
	Output Kind = iota
	// Reject goes to Config.Rejects.
	Reject
	// Error says why something was rejected, and goes to a hidden folder under Config.Rejects.
	Error
)

// Record is any number of whole records, encoded, each with its line end.
type Record struct {
	Kind Kind
	// Data is copied. It is ignored if Spooled, which must come from this Writer's Spool, is set.
	Data    []byte
	Spooled Extent
	// Header is written once at the top of a file. Records with different headers never share a file.
	Header []byte
	// Read is how many bytes of input the record stands for. It only feeds Progress.
	Read int64
	// Origin is needed for Output under Config.Mirror.
	Origin Origin
}

func (r Record) size() int64 {
	if r.Spooled.segment != nil {
		return r.Spooled.size
	}
	return int64(len(r.Data))
}

// collector divides the records for one directory into files.
type collector interface {
	add(ctx context.Context, r Record) error
	// cut runs at a snapshot, and hands over what the checkpoint shall stage. It returns nil if that is nothing.
	cut(ctx context.Context, s *worker.Snapshot) (*load, error)
}

// load is what one checkpoint stages in one directory.
type load struct {
	// batches are freed when stage has returned.
	batches []*batch
	// stage runs while records flow again.
	stage func(*stager) error
}

// Writer is one attempt of a subtask of the sink.
type Writer struct {
	sink    *Sink
	task    *worker.Task
	job     output.Job
	lineage *worker.List[lineage]
	scratch *scratch
	spool   *Spool

	// collectors is indexed by Kind.
	collectors []collector
	grouped    *grouped
	// parquet is nil for text.
	parquet *parquetOutput
	// read is the sum of Record.Read since the last snapshot.
	read int64
	// errorsStaged is set once the staging for errors exists. Only Prepare's work uses it.
	errorsStaged bool
}

// Open starts an attempt. Call it from the Open of the sink's operator.
func (s *Sink) Open(ctx context.Context, task *worker.Task) (*Writer, error) {
	w := &Writer{sink: s, task: task, job: s.register(task)}
	var err error
	if w.lineage, err = worker.OpenList(ctx, task, "origin", worker.JSONCodec[lineage]()); err != nil {
		return nil, err
	}
	if err := w.join(ctx); err != nil {
		return nil, err
	}
	if s.cfg.Parquet {
		if w.parquet, err = openParquet(ctx, w); err != nil {
			return nil, err
		}
	}

	// The output's own filesystem has room for it, and /tmp may be memory.
	dir := s.Dir().Staging(w.job)
	if storage.IsS3(dir) || os.Getenv("TMPDIR") != "" {
		dir = os.TempDir()
	}
	w.scratch = newScratch(dir)
	w.spool = &Spool{scratch: w.scratch}
	for range s.dirs {
		w.collectors = append(w.collectors, newPlain(w.scratch))
	}
	// An earlier revision may have kept output back, even if this one does not.
	kept, err := task.Files(keptState)
	switch {
	case err != nil:
	case s.cfg.Mirror && len(kept) > 0:
		err = worker.Fatal(errors.New("the checkpoint holds output that has not rolled, and cannot be mirrored"))
	case s.cfg.Mirror:
		w.collectors[Output] = newMirror(w.scratch)
	case s.cfg.rolls() || len(s.cfg.PartitionBy) > 0 || len(kept) > 0:
		w.grouped = newGrouped(s.cfg, task, w.scratch)
		w.collectors[Output], err = w.grouped, w.grouped.restore(ctx, kept)
	case s.cfg.Parquet:
		w.parquet.packs = s.cfg.Packed
	}
	if err != nil {
		w.scratch.close()
		return nil, err
	}
	return w, nil
}

// Spool returns the attempt's spool, for a source that is chained to the sink.
func (w *Writer) Spool() *Spool { return w.spool }

// Handler returns the callbacks for the sink's operator.
func (w *Writer) Handler() worker.Handler[Record] {
	return worker.Handler[Record]{Process: w.add, Snapshot: w.snapshot, Completed: w.completed, Close: w.close}
}

func (w *Writer) add(ctx context.Context, r Record) error {
	if r.Kind < 0 || int(r.Kind) >= len(w.collectors) {
		return worker.Fatal(errors.New("a record was rejected, and the sink has no place for rejects"))
	}
	w.read += r.Read
	return w.collectors[r.Kind].add(ctx, r)
}

func (w *Writer) snapshot(ctx context.Context, s *worker.Snapshot) error {
	checkpoint := s.ID
	w.lineage.Items = []lineage{w.lineageAt(checkpoint)}
	if w.parquet != nil {
		if err := w.parquet.snapshot(ctx); err != nil {
			return err
		}
	}
	// All are cut before any is taken: a cut may wait for room, which only work that has begun can make.
	loads := make([]*load, len(w.collectors))
	for kind, c := range w.collectors {
		var err error
		if loads[kind], err = c.cut(ctx, s); err != nil {
			return err
		}
	}
	for kind, l := range loads {
		read := int64(0)
		if Kind(kind) == Output {
			read, w.read = w.read, 0
		}
		if l == nil && read == 0 {
			continue
		} else if l == nil {
			l = &load{stage: func(*stager) error { return nil }}
		}
		release := w.scratch.take(l.batches...)
		s.Prepare(func(ctx context.Context) ([]byte, error) {
			defer release()
			return w.stage(ctx, Kind(kind), checkpoint, read, l)
		})
	}
	return nil
}

func (w *Writer) completed(_ context.Context, checkpoint uint64) error {
	if w.grouped != nil {
		w.grouped.completed(checkpoint)
	}
	return nil
}

func (w *Writer) close(context.Context) error {
	w.scratch.close()
	return nil
}
