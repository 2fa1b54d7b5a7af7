package pipe

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/files/output"
	"github.com/coordd/coordd/internal/files/rows"
	filesink "github.com/coordd/coordd/internal/files/sink"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

// fileSink writes to directories or S3 prefixes.
type fileSink struct {
	pipe  *Pipe
	files *filesink.Sink
}

func openFileSink(ctx context.Context, p *Pipe) (*fileSink, error) {
	options := p.outputConfig()
	options.Job, options.Log = p.job, p.Log
	if files, ok := p.source.(*fileSource); ok && len(p.Command) == 0 {
		options.SuggestSchema = files.files.FindSchema
	} else if describe := p.describeSource(); describe != nil {
		options.SuggestSchema = func(ctx context.Context) (table.Schema, error) {
			origin, err := describe(ctx)
			return origin.Event, err
		}
	}
	files, err := filesink.New(ctx, options)
	return &fileSink{pipe: p, files: files}, err
}

// job names this job's staging.
func (p *Pipe) job() output.Job {
	s := p.lastStatus()
	return output.JobOf(s.ClusterID, s.JobID)
}

// open makes a worker that does not share the directories leave, so that its subtasks move to workers that do.
func (s *fileSink) open(ctx context.Context, task *worker.Task) (writer, error) {
	w, err := s.files.Open(ctx, task)
	if unseen, ok := errors.AsType[*filesink.UnseenError](err); ok {
		flag := "--to"
		if unseen.Rejects {
			flag = "--rejects"
		}
		err = fmt.Errorf("this worker does not see the job's staging, %s. Either it does not share %s with the job's "+
			"other workers: give all of them the same directory or bucket. Or %s", unseen.Staging, flag, unseen.Cause)
		s.pipe.leave(unfit{err})
	}
	if err != nil {
		return nil, err
	}
	return &fileWriter{
		Spool:  w.Spool(),
		files:  w,
		sink:   w.Handler(),
		mirror: s.pipe.Output.Mirror,
		log:    s.pipe.Log,
	}, nil
}

func (s *fileSink) commit(ctx context.Context, c *worker.Commit) error {
	err := s.files.Commit(ctx, c)
	lost, ok := errors.AsType[*filesink.LostError](err)
	switch {
	case !ok:
		return err
	case lost.Inherited:
		err = fmt.Errorf("%w. The commit came with the savepoint. If the job that was saved went on to finish, it was "+
			"published then, and --assume-committed goes on from here. Otherwise put the staging back", err)
	default:
		err = fmt.Errorf("%w. Either the job's workers do not share --to and --rejects, or the staging was deleted. "+
			"Put it back and run the command again, or %s", err, s.pipe.howToStartAnew())
	}
	if lost.Repeated {
		s.pipe.leave(unfit{err})
	}
	return err
}

func (s *fileSink) progress(ctx context.Context) (int64, error) {
	return s.files.Progress(ctx, s.pipe.job())
}

func (s *fileSink) finish(ctx context.Context) error {
	if err := s.files.Finish(ctx, s.pipe.job()); err != nil {
		return fmt.Errorf("%w; run the command again to remove it", err)
	}
	return nil
}

type fileWriter struct {
	*filesink.Spool
	files  *filesink.Writer
	sink   worker.Handler[filesink.Record]
	mirror bool
	log    hclog.Logger
	// refused is set once a record has not fitted the schema.
	refused bool
	// Under --mirror, reading is the reader that the subtask is at, and reached is its last position.
	reading *worker.Reader[delivery]
	reached int64
}

// admit shows the schema in the log, since the user may not have chosen it.
func (w *fileWriter) admit(ctx context.Context, records rows.Batch, _ time.Time) ([]byte, error) {
	kept, err := w.files.Pack(ctx, records)
	if errors.As(err, new(*table.FieldError)) && !w.refused && !records.Unchecked {
		w.refused = true
		w.log.Warn("records do not fit the schema; another takes --schema and a higher --revision",
			"schema", w.files.Schema().String())
	}
	return kept, err
}

func (w *fileWriter) handler() worker.Handler[delivery] { return withoutProcess(w.sink) }

func (w *fileWriter) keep(ctx context.Context, r *reader, res result) (_ delivery, err error) {
	out := filesink.Record{Read: res.place.progress}
	if w.mirror {
		if out.Origin, err = w.origin(r, res.place); err != nil {
			return nil, worker.Fatal(err)
		}
	}
	var records []filesink.Record
	var claim func() (filesink.Extent, error)
	switch f := res.failed; {
	case f == nil:
		out.Header, claim = res.header, w.KeepUntil(ctx)
	case f.ofFile && w.mirror && out.Origin.From == 0:
		// An empty file under the input's name would pass for its output.
		out.Origin.To, out.Origin.Last = 0, false
	case len(f.records.Data) > 0:
		records = append(records,
			filesink.Record{Kind: filesink.Reject, Header: f.records.Header, Data: f.records.Data})
	}
	if res.cause != nil {
		records = append(records, filesink.Record{Kind: filesink.Error, Data: res.cause})
	}
	return func(ctx context.Context) (err error) {
		if claim != nil {
			if out.Spooled, err = claim(); err != nil {
				return err
			}
		}
		for _, record := range append(records, out) {
			if err := w.sink.Process(ctx, record); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// origin says which stretch of its file a block is. Under --mirror a file is one split, whose positions are offsets.
func (w *fileWriter) origin(r *reader, at place) (o filesink.Origin, err error) {
	if w.reading != r.call {
		if w.reading, w.reached = r.call, 0; len(r.call.Start) > 0 {
			if w.reached, err = strconv.ParseInt(string(r.call.Start), 10, 64); err != nil {
				return o, err
			}
		}
	}
	o = filesink.Origin{Name: at.name, ID: r.call.Split.ID, From: w.reached, Last: at.last}
	o.To, err = strconv.ParseInt(string(at.position), 10, 64)
	w.reached = o.To
	return o, err
}
