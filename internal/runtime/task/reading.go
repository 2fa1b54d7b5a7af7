package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/steering"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// Reading is one call of a source's Read.
type Reading struct {
	Emitter
	split *splits.Owned
	run   *splitRun
	// next is the position that the Emit at hand leads to.
	next []byte
}

// placedError says where a reader was, behind the first line of its error. Ids and positions can be long, and a
// summary shows only the start of a cause.
type placedError struct {
	error
	where string
}

func (e placedError) Unwrap() error { return e.error }

func (e placedError) Error() string {
	text := e.error.Error()
	first, _, _ := strings.Cut(text, "\n")
	// A colon that introduces the next lines stays at the end.
	first = strings.TrimSuffix(first, ":")
	return first + ", in " + e.where + text[len(first):]
}

// startReading reads a split on a goroutine of its own, and finishes it if Read returns nil.
func (s *source) startReading(owned *splits.Owned) {
	r := &Reading{split: owned}
	r.wrap = func(err error) error {
		s.view.Lock()
		defer s.view.Unlock()
		where := fmt.Sprintf("split %.200q", steering.Text(owned.Split.Id))
		if len(owned.Position) > 0 {
			where += fmt.Sprintf(" after the position %.200q", steering.Text(owned.Position))
		}
		return s.wrap(placedError{err, where})
	}
	r.held = func() []*splits.Owned { return []*splits.Owned{owned} }
	r.run = s.beginRun(owned, &r.Emitter)
	split, start := proto.CloneOf(owned.Split), slices.Clone(owned.Position)
	r.start(s, func(ctx context.Context) error { return s.callbacks.Read(ctx, r, split, start) }, func() {
		r.uncounted.apply()
		s.finish(owned)
		s.spareContexts = append(s.spareContexts, r.callContext)
	})
}

// Begin locks the chain for records that lead to position, and returns the context to pass along it. Unless it fails,
// the caller must defer End, and call Advance after the records.
func (r *Reading) Begin(ctx context.Context, position []byte, records int) (context.Context, error) {
	if err := r.lock(ctx, r, records); err != nil {
		return nil, err
	}
	switch {
	case len(position) > api.MaxPayloadSize:
		return nil, r.refuse(checkSize("a position", len(position)))
	case r.split.Finished():
		return nil, r.refuse(errors.New("it emitted records after its Read had returned"))
	}
	r.next = append(r.next[:0], position...)
	return r.source.life.ctx, nil
}

func (r *Reading) origin() Origin {
	o := Origin{
		Split: string(r.split.Split.Id), Record: r.recordAtHand(),
		After: slices.Clone(r.split.Position), Position: slices.Clone(r.next),
	}
	o.Advice = r.source.adviseSeek(o.Split, o.After, o.Position, r.records)
	return o
}

// Advance records that all records up to the position have been handled.
func (r *Reading) Advance() {
	s := r.source
	s.view.Lock()
	r.split.Position, r.next = r.next, r.split.Position
	r.run.advance(r.records)
	s.moves++
	s.view.Unlock()
	r.advanced = true
	r.uncounted.apply()
	if r.split.SeekIsDue() {
		s.schedule()
	}
}
