package pipe

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/coordd/coordd/internal/files/input"
	"github.com/coordd/coordd/internal/files/output"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/worker"
)

// fileSource reads a file, a directory or an S3 prefix.
type fileSource struct {
	cfg   *Config
	files *input.Input
	total int64
}

func openFileSource(ctx context.Context, cfg *Config, taken input.TakenStore) (*fileSource, error) {
	options := cfg.inputConfig()
	options.Taken, options.Log, options.Advise = taken, cfg.Log, adviseOnFile
	files, err := input.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	s, endless := &fileSource{cfg: cfg, files: files}, options.Watch || options.Follow
	listed, err := files.List(ctx)
	switch {
	case errors.Is(err, storage.ErrCredentials):
		return nil, err // The fault is this worker's, not the input's.
	case errors.Is(err, input.ErrUnreadable):
		return nil, fmt.Errorf("%w; let this worker read it, leave it out with --exclude, or give --rejects", err)
	case err != nil && !(endless && errors.Is(err, input.ErrEmptyPrefix)):
		return nil, fmt.Errorf("%w; check --from", err)
	case endless:
		s.total = -1
	case len(listed) == 0:
		cfg.Log.Warn("the input holds no file that matches", "from", cfg.From, "glob", options.Glob)
	default:
		for _, f := range listed {
			s.total += f.Size
		}
	}
	if cfg.Output.Mirror {
		err = s.checkMirroredNames(listed)
	}
	return s, err
}

// checkMirroredNames refuses files such as a.csv and a.csv.gz, whose outputs would have one name.
func (s *fileSource) checkMirroredNames(listed []input.File) error {
	byName := make(map[string]input.File, len(listed))
	for _, f := range listed {
		name := s.mirroredName(s.files.TextName(f))
		if other, taken := byName[name]; taken {
			return fmt.Errorf("--mirror would write both %s and %s to %s; leave one out with --exclude",
				s.files.URL(other), s.files.URL(f), name)
		}
		byName[name] = f
	}
	return nil
}

// mirroredName changes an ending that names the input's format, if the output has another that has an ending.
func (s *fileSource) mirroredName(name string) string {
	from, to := s.cfg.Input.Format.Extension(), s.cfg.outputFormat().Extension()
	if ending := path.Ext(name); from != "" && to != "" && from != to && strings.EqualFold(ending, from) {
		return strings.TrimSuffix(name, ending) + to
	}
	return name
}

func (s *fileSource) size() int64 { return s.total }

func (s *fileSource) operator(handle func(context.Context, *reader, block) error) worker.Source[delivery] {
	source := input.Source(s.files, func(ctx context.Context, r *worker.Reader[delivery], b input.Block) error {
		emit := func(ctx context.Context, position []byte, d delivery) error { return r.Emit(ctx, position, d) }
		return handle(ctx, &reader{task: r.Task, call: r, emit: emit}, fileBlock{s, b})
	})
	if s.cfg.Output.Mirror {
		source.CheckSeek = input.RefuseSeek
	}
	return source
}

type fileBlock struct {
	source *fileSource
	input.Block
}

func (b fileBlock) Content() step.Content {
	return step.Content{Batch: b.Batch, Count: b.Count, Open: b.Open}
}

func (b fileBlock) Cut(n int) (first, rest step.Block) {
	head, tail := b.Block.Cut(n)
	return fileBlock{b.source, head}, fileBlock{b.source, tail}
}

func (b fileBlock) Env() []string {
	return []string{"COORDD_PIPE_FILE=" + b.URL, "COORDD_PIPE_OFFSET=" + strconv.FormatInt(b.Offset, 10)}
}

func (b fileBlock) String() string { return fmt.Sprintf("%s at offset %d", b.URL, b.Offset) }

func (b fileBlock) place() place {
	at := place{
		url: b.URL, name: b.source.mirroredName(b.TextName), offset: b.Offset,
		position: b.Position(), progress: b.Read, last: b.Last,
	}
	if b.Problem != nil {
		at.offset = b.Problem.Offset
	}
	return at
}

func (b fileBlock) fault() *fault {
	problem, cfg := b.Problem, b.source.cfg
	if problem == nil {
		return nil
	}
	f := &fault{err: problem, ofFile: problem.OfFile, end: problem.End, wanted: problem.GivenUp}
	if !problem.OfFile {
		f.count, f.records = 1, rows.Batch{Format: b.Format, Header: b.Header, Data: problem.Record}
		if record := problem.Record; len(record) > 0 && record[len(record)-1] != '\n' {
			f.records.Data = append(record[:len(record):len(record)], '\n')
		}
	}
	if cfg.Rejects != "" {
		f.err = problem.Err // The list of errors has fields for the rest.
	}
	switch f.advice = adviseOnFile(problem); {
	case cfg.Rejects != "":
	case f.advice != "":
		// No revision can change how files are read.
		f.advice = cfg.howToStartAnew() + ", and " + f.advice
	case errors.Is(problem, input.ErrUnreadable):
		f.advice = "let this worker read it, and " + cfg.howToResume()
	case errors.Is(problem, input.ErrChanged) || errors.Is(problem, input.ErrVanished):
		f.advice = "put the file back as it was, with its modification time, and " + cfg.howToResume()
	}
	return f
}

// adviseOnFile names the flag that deals with a problem or a warning of the file source.
func adviseOnFile(err error) string {
	for _, known := range []struct {
		cause  error
		advice string
	}{
		{input.ErrEncoding, "name the files' encoding with --encoding"},
		{input.ErrHeader, "pass over a title with --skip-lines, or give --no-header"},
		{input.ErrSeparator, "give --separator"},
		{input.ErrColumns, "choose files of one kind with --glob or --exclude, or keep each apart with --mirror"},
		{input.ErrLooksLikeTable, "give --format csv or tsv"},
		{input.ErrLeftPacked, "give --format lines to unpack it, or --each-file to hand it over whole"},
		{input.ErrReadTwice, "leave one of the names out with --exclude, or read logs with --follow"},
	} {
		if errors.Is(err, known.cause) {
			return known.advice
		}
	}
	return ""
}

// takenRecord keeps the files that --watch has taken in the output's staging, which all workers share.
type takenRecord struct {
	dir *output.Dir
	job func() output.Job
}

func (t *takenRecord) Load(ctx context.Context) ([][]byte, error) { return t.dir.Taken(ctx, t.job()) }

func (t *takenRecord) Store(ctx context.Context, data []byte) error {
	return t.dir.SetTaken(ctx, t.job(), data)
}
