package task

import (
	"context"
	"errors"
	"time"

	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/runtime/edge"
)

// edges is an attempt's ends of its keyed edges. It is empty in a job that has none.
//
// Invariant: a barrier leaves on every output behind all records that the chain emitted before its snapshot, and
// ahead of all later ones.
type edges struct {
	region *edge.Region
	inbox  *edge.Inbox // nil in a source's chain

	// Set while the chain is opened, and never again.
	inputs  []input // in the order of the head's spec
	writers []*edge.Writer
}

// input is one of the head's inputs.
type input struct {
	receive func(context.Context, []byte) error
	key     func([]byte) (string, error) // nil on a broadcast edge
	record  []byte                       // the one at hand
}

// origin decodes the record at hand a second time, for its key.
func (in *input) origin() (o Origin) {
	if in.key != nil {
		o.Keyed = panics.Catch(func() (err error) { o.Key, err = in.key(in.record); return err }) == nil
	}
	return o
}

// waits returns the operator for whose edge the task waits now, if any, and how long it has waited for all edges.
func (e *edges) waits() (operator string, total time.Duration) {
	for _, w := range e.writers {
		waitingFor, waited := w.Waits()
		if total += waited; waitingFor != "" {
			operator = waitingFor
		}
	}
	return operator, total
}

// openOutput returns the function that writes to the edge between two operators.
func (e *edges) openOutput(from, to string, index int) WriteFunc {
	w := e.region.Writer(from, to, index)
	e.writers = append(e.writers, w)
	return func(ctx context.Context, key string, record []byte) error {
		if err := w.Write(ctx, key, record); err != nil {
			return classifyEdge(err)
		}
		return nil
	}
}

func (e *edges) sendBarrier(b checkpoint.Barrier) {
	for _, w := range e.writers {
		w.Barrier(b)
	}
}

// release frees the inputs that are held back for checkpoint id, or for any below floor.
func (e *edges) release(id, floor uint64) {
	if e.inbox != nil {
		e.inbox.Abort(id, floor)
	}
}

// watch returns an error if the edges end before ctx does, unless that is the orderly end of the job's last
// checkpoint. A broken edge is an error even after the last snapshot: it may not have delivered that barrier, and the
// task at its other end would wait for ever.
func (e *edges) watch(ctx context.Context, tookLast func() bool) error {
	select {
	case <-ctx.Done():
	case <-e.region.Context().Done():
		if cause := context.Cause(e.region.Context()); !tookLast() || errors.Is(cause, edge.ErrBroken) {
			return edgeError{cause}
		}
	}
	return nil
}

func classifyEdge(err error) error {
	if errors.Is(err, edge.ErrBroken) {
		return edgeError{err}
	}
	return err
}
