package file

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/coordd/coordd/internal/files/input"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/worker"
)

// SourceConfig says which files to read, and how. Only URL is required.
type SourceConfig struct {
	// URL is a file or a directory, as a path, a file:// URL or an s3:// URL.
	URL string
	// Glob matches a file's name or, if it has a slash, its path under URL.
	Glob string
	// Exclude has patterns like Glob, which also match folders.
	Exclude []string

	// Format is "lines", "csv", "tsv" or "jsonl". If it is empty, lines are read and only gzip is unpacked.
	// In a program that imports lake/parquet it may be "parquet", whose rows come as "jsonl".
	Format string
	// NoHeader says that the first row is a record.
	NoHeader bool
	// Separator is one character. If it is empty, each file's first rows tell it.
	Separator string
	// SkipLines drops so many lines at the top of each file, such as a title.
	SkipLines int
	// Encoding is a name such as "latin1" or "utf-16". Records are always UTF-8.
	Encoding string
	// ConvertTo is the format of the records, if it is not that of the files.
	ConvertTo string
	// WholeFiles makes one record of each file, of up to 64 MiB, with its bytes untouched.
	WholeFiles bool
	// InOrder has one subtask read each file from its start to its end, and lets each have its own columns.
	InOrder bool
	// Mirror is InOrder for a sink with [SinkConfig.Mirror]. It adds marks to the records: see [Record.IsMark].
	Mirror bool

	// Follow reads files as they grow, through rotation.
	Follow bool
	// WatchState, if set, keeps taking new files, each once. It is the URL of a directory outside the input,
	// which all workers of the job share and no other job uses, for the record of the files that are taken.
	WatchState string

	// EmitProblems makes a [Record] with a Problem of what cannot be read. Otherwise that fails the job.
	EmitProblems bool
	// GiveUp has the paths or names of files of which nothing more is read.
	GiveUp []string
}

const (
	blockSize = 8 << 20
	// recordsPerEmit bounds how long a checkpoint waits for the operators that are chained to the source.
	recordsPerEmit = 512
)

// OpenSource checks the settings and lists the input, so that a mistake shows before a job is created.
// Set the source's Parallelism before you add it, and put [SourceConfig.Property] into the job's spec.
func OpenSource(ctx context.Context, config SourceConfig) (worker.Source[Record], error) {
	in, err := config.open(ctx)
	if err != nil {
		return worker.Source[Record]{}, fmt.Errorf("open the file source: %w", err)
	}
	source := input.Source(in, config.emit)
	if config.Mirror {
		source.CheckSeek = input.RefuseSeek
	}
	return source, nil
}

// Property returns the settings that must stay the same for a job's life, because its positions in the files
// depend on them. A worker that has others is then refused. operator is the source's name in the job.
func (c SourceConfig) Property(operator string) worker.Property {
	url, _ := storage.Resolve(c.URL) // OpenSource reports a bad URL.
	value := fmt.Sprintf("url=%q glob=%q format=%q no-header=%t separator=%q skip-lines=%d encoding=%q "+
		"whole-files=%t in-order=%t follow=%t watch=%t", url, c.Glob, c.Format, c.NoHeader, c.Separator, c.SkipLines,
		c.Encoding, c.WholeFiles, c.InOrder || c.Mirror, c.Follow, c.WatchState != "")
	return worker.Property{Name: operator + " files", Value: value, Fixed: true}
}

func (c SourceConfig) open(ctx context.Context) (*input.Input, error) {
	url, err := storage.Resolve(c.URL)
	if err != nil {
		return nil, err
	}
	config := input.Config{
		URL: url, Glob: c.Glob, Exclude: c.Exclude, BlockSize: blockSize,
		Format: rows.Format(c.Format), NoHeader: c.NoHeader, Separator: c.Separator, SkipLines: c.SkipLines,
		Encoding: c.Encoding, WholeFiles: c.WholeFiles, InOrder: c.InOrder || c.Mirror,
		Follow: c.Follow, Watch: c.WatchState != "", GiveUp: c.GiveUp, SkipUnreadableFolders: c.EmitProblems,
	}
	if c.ConvertTo != "" {
		if _, err := rows.ParseFormat(c.ConvertTo); err != nil {
			return nil, fmt.Errorf("ConvertTo: %w", err)
		} else if config.Format.IsLines() {
			return nil, errors.New("ConvertTo: lines have no fields, so it needs a Format that has")
		}
	}
	if config.Watch {
		if config.Taken, err = openWatchState(ctx, c.WatchState, url); err != nil {
			return nil, fmt.Errorf("WatchState: %w", err)
		}
	}
	in, err := input.Open(ctx, config)
	if err == nil {
		_, err = in.List(ctx)
	}
	if config.Watch && errors.Is(err, input.ErrEmptyPrefix) || c.Follow && errors.Is(err, input.ErrMissing) {
		err = nil // The files are yet to come.
	}
	return in, err
}

type reader = worker.Reader[Record]

func (c SourceConfig) emit(ctx context.Context, r *reader, b input.Block) error {
	switch {
	case b.Problem != nil:
		return c.emitProblem(ctx, r, b, b.Problem)
	case b.Open != nil:
		return c.emitWhole(ctx, r, b)
	}
	return c.emitInSteps(ctx, r, b, recordsPerEmit)
}

func (c SourceConfig) emitInSteps(ctx context.Context, r *reader, rest input.Block, step int) error {
	converter := rows.Converter{To: cmp.Or(rows.Format(c.ConvertTo), rest.Format)}
	for first := true; first || rest.Count > 0; first = false {
		var b input.Block
		b, rest = rest.Cut(step)
		batch, err := converter.Convert(b.Batch)
		switch {
		case err == nil || b.Count == 0:
			err = c.send(ctx, r, b, recordsOf(b, batch)...)
		case b.Count > 1:
			err = c.emitInSteps(ctx, r, b, 1) // to find the records that cannot be converted
		default:
			err = c.emitProblem(ctx, r, b, &input.Problem{URL: b.URL, Offset: b.Offset, Record: b.Data, Err: err})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recordsOf copies the records of a block, which batch has in their final format.
func recordsOf(b input.Block, batch rows.Batch) []Record {
	batch.Data = bytes.Clone(batch.Data)
	records := make([]Record, 0, b.Count)
	for data := range batch.Records() {
		records = append(records, Record{
			File: b.URL, Offset: b.Offset, Format: string(batch.Format),
			Header: withoutLF(batch.Header), Data: withoutLF(data),
		})
		_, b = b.Cut(1)
	}
	return records
}

func (c SourceConfig) emitWhole(ctx context.Context, r *reader, b input.Block) error {
	file, err := b.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, input.MaxRecord+1))
	if err != nil {
		return err
	}
	if len(data) > input.MaxRecord {
		cause := fmt.Errorf("the file is %w of %d MiB", input.ErrTooLong, input.MaxRecord>>20)
		return c.emitProblem(ctx, r, b, &input.Problem{URL: b.URL, OfFile: true, Err: cause})
	}
	return c.send(ctx, r, b, Record{File: b.URL, Data: data})
}

func (c SourceConfig) emitProblem(ctx context.Context, r *reader, b input.Block, p *input.Problem) error {
	switch {
	case c.EmitProblems:
		data := withoutLF(bytes.Clone(p.Record))
		return c.send(ctx, r, b, Record{File: p.URL, Offset: p.Offset, Data: data, Problem: p.Error()})
	case p.GivenUp:
		r.Task.Notices.Post("given up "+p.URL, p.Error())
		return c.send(ctx, r, b)
	}
	return worker.Fatal(fmt.Errorf("%w; to go on, set EmitProblems or add the file to GiveUp, and resume the job", p))
}
