package task

import (
	"context"

	"github.com/coordd/coordd/api"
)

// Operator is the code of an operator. It has either Source or Open.
type Operator struct {
	Source *Source
	// Open gets the functions that take the operator's records.
	Open   func(ctx context.Context, s *Subtask, readers []any) (Handler, error)
	Commit func(context.Context, *api.Commit) error
	// Edges has one entry for each keyed or broadcast input, in the spec's order.
	Edges []Edge
	// Sides has the declared side outputs. Each value is a nil pointer to its type of record.
	Sides map[string]any
}

// Source is the code of a source. Discover may be nil.
type Source struct {
	Discover func(context.Context) ([]*api.Split, error)
	Forget   bool
	Open     func(ctx context.Context, s *Subtask, readers []any) (SourceHandler, error)
}

// SourceHandler is the callbacks of a source's opened subtask. It has Read or ReadTogether, or both.
type SourceHandler struct {
	Read         func(ctx context.Context, r *Reading, split *api.Split, start []byte) error
	ReadTogether func(context.Context, *Group) error
	Completed    func(context.Context, uint64, []Position) error
	CheckSeek    func(split *api.Split, to []byte) error
}

// Handler is the callbacks of an opened subtask. Any but Process may be nil.
type Handler struct {
	Process             any
	Snapshot            func(context.Context, *Capture) error
	Completed, Aborted  func(context.Context, uint64) error
	Event               func(context.Context, []byte) error
	Flush, End, CleanUp func(context.Context) error
}

// Edge holds the typed ends of a keyed or broadcast edge.
type Edge struct {
	// Sender returns the function that takes records and writes them.
	Sender func(WriteFunc) any
	// Receiver returns a function that decodes a record and passes it to a handler's Process.
	Receiver func(process any) func(context.Context, []byte) error
	// Key, on a keyed edge, returns the key of an encoded record.
	Key func([]byte) (string, error)
	// Fits, on a broadcast edge, reports whether Receiver can be given that function.
	Fits func(process any) bool
}

// WriteFunc sends an encoded record to the owner of its key, or to all on a broadcast edge, and does not keep it.
type WriteFunc func(ctx context.Context, key string, record []byte) error
