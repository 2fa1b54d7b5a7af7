// Package input lists the files of a pipe and cuts them into blocks of whole lines.
//
// However a file is divided into spans, and wherever a reader resumes, the blocks join up to the
// file. No block is returned that was not read from the version of the file that was listed.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/coordd/coordd/internal/storage"
)

var (
	// ErrUnusable marks input that reading again cannot mend.
	ErrUnusable = errors.New("unusable input")
	// ErrMissing means that there is nothing at the input's URL.
	ErrMissing = errors.New("there is no such file or directory")
)

// File is one version of an input file.
type File struct {
	// Name is slash-separated and relative to the input. It is empty if the input is this one file.
	Name string
	Size int64
	// Version changes when the content does.
	Version string
}

// Span is the lines of a file that start in [Start, End).
type Span struct {
	File
	Start, End int64
}

type backend interface {
	// list leaves out names that start with a dot.
	list(ctx context.Context) ([]File, error)
	stat(ctx context.Context, name string) (File, error)
	// open reads at least length bytes, which the file has.
	open(ctx context.Context, f File, offset, length int64) (io.ReadCloser, error)
}

// Input is a file, or the files under a directory or an S3 prefix.
type Input struct {
	url     string
	glob    string
	block   int64
	backend backend
}

// Open returns the input at a resolved URL. It reads nothing yet.
func Open(ctx context.Context, url, glob string, block int64) (*Input, error) {
	in := &Input{url: url, glob: glob, block: block, backend: local(url)}
	var err error
	if storage.IsS3(url) {
		in.backend, err = openBucket(ctx, url)
	}
	return in, err
}

// URL returns the path or URL of a file.
func (in *Input) URL(f File) string {
	if f.Name == "" {
		return in.url
	}
	return strings.TrimSuffix(in.url, "/") + "/" + f.Name
}

// List returns the files that match the glob, by name.
func (in *Input) List(ctx context.Context) ([]File, error) {
	files, err := in.backend.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the input %s: %w", in.url, err)
	}
	files = slices.DeleteFunc(files, func(f File) bool { return !in.matches(f) })
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	return files, nil
}

// matches tries a glob with a slash on the whole name, and any other on its last element.
func (in *Input) matches(f File) bool {
	name := f.Name
	if !strings.Contains(in.glob, "/") {
		name = path.Base(in.URL(f))
	}
	ok, _ := path.Match(in.glob, name) // The pattern was checked with the other flags.
	return ok || in.glob == ""
}

func (in *Input) packed(f File) bool { return strings.EqualFold(path.Ext(in.URL(f)), ".gz") }

// maxSpans keeps a huge file from filling the job's checkpoints with splits.
const maxSpans = 1024

// Spans divides a file into parts that can be read side by side.
func (in *Input) Spans(f File) []Span {
	if f.Size > 0 && in.packed(f) {
		return []Span{{File: f, End: math.MaxInt64}}
	}
	blocks := (f.Size + in.block - 1) / in.block
	step := (blocks + maxSpans - 1) / maxSpans * in.block
	var spans []Span
	for start := int64(0); start < f.Size; start += step {
		spans = append(spans, Span{File: f, Start: start, End: min(start+step, f.Size)})
	}
	return spans
}

// unchanged reports ErrUnusable unless the file is still the version that was listed.
func (in *Input) unchanged(ctx context.Context, f File) error {
	const wayOut = "put it back as it was and resume the job, or delete the job and its output and start again"
	now, err := in.backend.stat(ctx, f.Name)
	switch {
	case errors.Is(err, ErrMissing):
		return fmt.Errorf("%w: the file vanished while in use, or this worker cannot see it; %s", ErrUnusable, wayOut)
	case err == nil && now != f:
		return fmt.Errorf("%w: the file changed while in use, from %d bytes (%s) to %d bytes (%s); %s",
			ErrUnusable, f.Size, f.Version, now.Size, now.Version, wayOut)
	}
	return err
}
