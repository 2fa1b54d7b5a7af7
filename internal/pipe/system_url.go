package pipe

import (
	"context"
	"errors"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/worker"
)

// System is an outside system at a URL. Python jobs open theirs through it, so that they take the URLs that pipe takes.
type System struct {
	kind *system
	url  string
}

// SystemAt reports false for a URL that names files.
func SystemAt(url string) (System, bool) {
	kind := systemOf(url)
	return System{kind, url}, kind != nil
}

// Source opens the system for the job of that name to read.
func (s System) Source(ctx context.Context, job string) (worker.Source[connector.Record], error) {
	if s.kind.source == nil {
		return worker.Source[connector.Record]{}, errors.New("this system can only be written to")
	}
	return s.kind.source(ctx, s.url, job)
}

// Sink opens the system for writing.
func (s System) Sink(ctx context.Context) (worker.Sink[connector.Record], error) {
	if s.kind.tableSink != nil {
		// The job's own code makes the records, so no source can describe them.
		table, err := s.kind.tableSink(ctx, s.url, nil)
		return table.Sink, err
	}
	return s.kind.sink(ctx, s.url)
}

// Identity returns the part of the URL that is fixed for a job's life. Call it only after Source or Sink has accepted
// the URL, since they refuse one that holds a password.
func (s System) Identity() string { return identityOf(s.url) }
