package sink

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/coordd/coordd/internal/wait"
)

// maxBacklog is how much output a subtask may hold while staging is behind.
const maxBacklog = 256 << 20

// scratch holds a subtask's output until a checkpoint stages it. Its files have no name, so they
// take no memory and vanish with the process. It is safe for concurrent use.
type scratch struct {
	dir string
	// staged fires when staging has ended, which makes room.
	staged wait.Signal

	mu       sync.Mutex
	segments map[*segment]struct{} // nil once closed
	held     int64
	staging  int
}

// segment is one scratch file.
type segment struct {
	file *os.File
	// refs counts the Spool that writes to the file, and the extents in it.
	refs int
	// retired tells the Spool to move to a new file, so that this one can go.
	retired bool
}

func newScratch(dir string) *scratch { return &scratch{dir: dir, segments: map[*segment]struct{}{}} }

func (s *scratch) newFile() (*os.File, error) {
	f, err := os.CreateTemp(s.dir, "spool-")
	if err != nil {
		return nil, fmt.Errorf("make a scratch file: %w", err)
	}
	_ = os.Remove(f.Name())
	return f, nil
}

func (s *scratch) newSegment() (*segment, error) {
	f, err := s.newFile()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.segments == nil {
		_ = f.Close()
		return nil, fmt.Errorf("make a scratch file: %w", os.ErrClosed)
	}
	seg := &segment{file: f, refs: 1}
	s.segments[seg] = struct{}{}
	return seg, nil
}

// unref needs the lock.
func (s *scratch) unref(seg *segment) {
	if seg.refs--; seg.refs == 0 {
		_ = seg.file.Close()
		delete(s.segments, seg)
	}
}

// awaitRoom waits while staging is far behind. If nothing is being staged, no wait would make room.
func (s *scratch) awaitRoom(ctx context.Context) error {
	return s.staged.Await(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.staging == 0 || s.held <= maxBacklog
	})
}

// take says that batches are about to be staged. The caller calls release when they are.
func (s *scratch) take(batches ...*batch) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.staging++
	for _, b := range batches {
		for _, e := range b.extents {
			e.segment.retired = true
		}
	}
	return func() {
		defer s.staged.Fire()
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, b := range batches {
			for _, e := range b.extents {
				s.unref(e.segment)
			}
			s.held -= b.size
		}
		s.staging--
	}
}

// add appends an extent to a batch. Neighbours merge, so a batch stays short however many blocks it holds.
func (s *scratch) add(b *batch, e Extent) {
	if e.segment == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held += e.size
	b.size += e.size
	if n := len(b.extents); n > 0 {
		if last := &b.extents[n-1]; last.segment == e.segment && last.offset+last.size == e.offset {
			last.size += e.size
			s.unref(e.segment)
			return
		}
	}
	b.extents = append(b.extents, e)
}

// drop gives up an extent that has been copied or is not wanted. Its file is retired once that is worth a new one.
func (s *scratch) drop(e Extent) {
	const retireAt = 8 << 20
	if e.segment == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e.segment.retired = e.segment.retired || e.offset+e.size >= retireAt
	s.unref(e.segment)
}

// pin keeps a batch readable until unpin, even after its release.
func (s *scratch) pin(b *batch) (unpin func()) {
	each := func(do func(*segment)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, e := range b.extents {
			do(e.segment)
		}
	}
	each(func(seg *segment) { seg.refs++ })
	return func() { each(s.unref) }
}

func (s *scratch) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for seg := range s.segments {
		_ = seg.file.Close()
	}
	s.segments = nil
}

// Spool takes output that is too large for memory, or that may yet be dropped, such as a command's. What it
// keeps reaches a plain file with no further copy. One goroutine at a time may use it.
type Spool struct {
	scratch *scratch
	// What was written since Begin is current[start:end].
	current    *segment
	start, end int64
}

// Begin drops whatever was written and not kept. It waits while staging is far behind.
func (s *Spool) Begin(ctx context.Context) error {
	if err := s.scratch.awaitRoom(ctx); err != nil {
		return err
	}
	s.scratch.mu.Lock()
	defer s.scratch.mu.Unlock()
	if s.current != nil && s.current.retired {
		s.scratch.unref(s.current)
		s.current, s.start = nil, 0
	}
	s.end = s.start
	return ctx.Err()
}

func (s *Spool) Write(p []byte) (n int, err error) {
	if s.current == nil {
		if s.current, err = s.scratch.newSegment(); err != nil {
			return 0, err
		}
	}
	n, err = s.current.file.WriteAt(p, s.end)
	s.end += int64(n)
	return n, err
}

// Keep returns what was written since Begin or the last Keep. Pass it on in exactly one Record.
func (s *Spool) Keep() Extent {
	if s.start == s.end {
		return Extent{}
	}
	e := Extent{s.current, s.start, s.end - s.start}
	s.start = s.end
	s.scratch.mu.Lock()
	defer s.scratch.mu.Unlock()
	s.current.refs++
	return e
}

// KeepUntil is Keep for output that may never be passed on, as when its split is paused. Unless claim is called
// before ctx ends, the output is dropped, and claim fails.
func (s *Spool) KeepUntil(ctx context.Context) (claim func() (Extent, error)) {
	e := s.Keep()
	spare := context.AfterFunc(ctx, func() { s.scratch.drop(e) })
	return func() (Extent, error) {
		if !spare() {
			return Extent{}, ctx.Err()
		}
		return e, nil
	}
}

// appendTo adds what a reader holds to a batch.
func (s *Spool) appendTo(ctx context.Context, b *batch, from io.Reader) error {
	if err := s.Begin(ctx); err != nil {
		return err
	}
	if _, err := io.Copy(s, from); err != nil {
		return fmt.Errorf("keep output for the next checkpoint: %w", err)
	}
	s.scratch.add(b, s.Keep())
	return nil
}

// Extent is bytes in a Spool. The zero Extent is empty.
type Extent struct {
	segment      *segment
	offset, size int64
}

// Size returns the number of bytes.
func (e Extent) Size() int64 { return e.size }

// Reader reads the bytes. It is valid until the extent is passed on.
func (e Extent) Reader() *io.SectionReader {
	if e.segment == nil {
		return sectionOf(nil)
	}
	return io.NewSectionReader(e.segment.file, e.offset, e.size)
}

// Skip returns the extent without its first n bytes, to be passed on in its place.
func (e Extent) Skip(n int64) Extent {
	n = min(n, e.size)
	return Extent{e.segment, e.offset + n, e.size - n}
}

// batch is extents that belong together, in order.
type batch struct {
	extents []Extent
	size    int64
}

// content reads what the batch holds now.
func (b *batch) content() *io.SectionReader {
	sections := make([]*io.SectionReader, len(b.extents))
	for i, e := range b.extents {
		sections[i] = e.Reader()
	}
	return concat(sections...)
}
