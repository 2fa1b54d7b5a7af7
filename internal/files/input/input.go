// Package input is the file source behind coordd pipe and connector/file. It lists files, divides them
// into splits, and reads those as blocks of whole, clean records.
//
// However a file is divided, and wherever a reader resumes, each of its records is in exactly one
// block. What cannot be read comes as a block with a [Problem], so that the caller decides whether the
// job goes on. No block mixes two versions of a file.
//
// Start with [Source]. discover.go makes splits, and read.go takes one through these steps: stream.go
// gets the bytes, unpack.go unpacks them, cut.go cuts them between records, and text.go makes blocks.
// watch.go takes new files as they appear, and follow.go reads files as they grow. parquet.go reads
// Parquet in place of those steps.
package input

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/text/encoding"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

// File is one version of an input file. Its fields are stored in the record of taken files.
type File struct {
	// Name is slash-separated and relative to the input. It is empty if the input is this one file.
	Name string
	Size int64
	// Version changes when the content does.
	Version string
}

// backend is a local path or a place on S3.
type backend interface {
	// list leaves out names that start with a dot, and need not look into folders that enter refuses.
	list(ctx context.Context, enter func(folder string) bool) ([]entry, error)
	// stat returns ErrVanished if the file is gone, and ErrMissing if the whole input is.
	stat(ctx context.Context, name string) (File, error)
	// open reads at least length bytes, which the file has.
	open(ctx context.Context, f File, offset, length int64) (io.ReadCloser, error)
}

// Input is a file, or the files under a directory or an S3 prefix. All subtasks of a worker share it.
type Input struct {
	config   Config
	backend  backend
	encoding encoding.Encoding // nil for UTF-8, and for lines of any bytes
	// Tests replace these three.
	maxRecord int
	now       func() time.Time
	sleep     func(context.Context, time.Duration) error

	scans   scans
	watcher watcher
	logs    logs
	warned  warned
}

// Open returns the input that config describes. It reads nothing yet.
func Open(ctx context.Context, config Config) (*Input, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	if config.Format == rows.Parquet && table.Parquet == nil {
		return nil, &OptionError{"Format", table.ErrNoParquet}
	}
	in := &Input{config: config, backend: local(config.URL), maxRecord: MaxRecord, now: time.Now, sleep: wait.Sleep}
	in.encoding, _ = findEncoding(config.Encoding) // Check has found it.
	if config.Watch && config.Taken == nil {
		return nil, optionError("Taken", "watching needs a place for the record of taken files")
	}
	var err error
	if storage.IsS3(config.URL) {
		in.backend, err = openBucket(ctx, config.URL)
	}
	return in, err
}

// Source returns a source that calls each for every block, on the goroutine that reads. each must emit
// the block's position, also if it has no records or a problem. The caller sets the parallelism.
func Source[T any](in *Input, each func(context.Context, *worker.Reader[T], Block) error) worker.Source[T] {
	source := worker.Source[T]{
		Discover: func(ctx context.Context) ([]worker.Split, error) {
			return in.Discover(ctx, worker.NoticesOf(ctx))
		},
		Read: func(ctx context.Context, r *worker.Reader[T]) error {
			return in.Read(ctx, r.Split, r.Start, r.Task.Notices, func(b Block) error { return each(ctx, r, b) })
		},
	}
	source.Forget, source.CheckSeek = in.config.Watch, in.checkSeek
	if in.config.Watch || in.config.Follow {
		source.Every = discoverEvery
	}
	return source
}

// URL returns the path or URL of a file.
func (in *Input) URL(f File) string {
	if f.Name == "" {
		return in.config.URL
	}
	if strings.HasPrefix(f.Name, besideInput) && in.config.Follow {
		return path.Join(in.config.URL, f.Name)
	}
	return strings.TrimSuffix(in.config.URL, "/") + "/" + f.Name
}

// name returns a file's name under the input, or the input's own last element if it is this one file.
func (in *Input) name(f File) string {
	if f.Name == "" || strings.HasPrefix(f.Name, besideInput) {
		return path.Base(in.URL(f))
	}
	return f.Name
}

// Notifier shows warnings to the people who run the job. [worker.Notices] is one.
type Notifier interface {
	Post(key, text string)
	Clear(key string)
}

// warn posts a warning with the caller's advice. A later one with the same key takes its place.
func (in *Input) warn(n Notifier, key string, warning error) {
	text := warning.Error()
	if in.config.Advise != nil {
		if advice := in.config.Advise(warning); advice != "" {
			text = fmt.Sprintf("%s; %s", text, advice)
		}
	}
	n.Post(key, text)
}
