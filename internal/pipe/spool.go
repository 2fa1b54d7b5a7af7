package pipe

import (
	"context"
	"fmt"
	"io"
	"os"
	"sort"
	"sync"
)

// maxBacklog is how much output a subtask may hold while staging is behind.
const maxBacklog = 256 << 20

// spool holds a subtask's output until a checkpoint stages it. Its files have no name, so they take
// no memory and vanish with the process. One goroutine writes, while others take and stage batches.
type spool struct {
	dir string
	// The writer's run of the command has written current[start:end].
	current    *segment
	start, end int64

	mu       sync.Mutex
	segments map[*segment]struct{}
	held     int64
	staging  int
	// staged is closed and replaced when a batch is released.
	staged chan struct{}
}

type segment struct {
	file *os.File
	// refs counts the writer and the extents in the file.
	refs int
	// taken tells the writer to move to a new file, so that this one can go.
	taken bool
}

// extent is the output of one block, or of several in a row.
type extent struct {
	segment      *segment
	offset, size int64
}

func newSpool(dir string) *spool {
	return &spool{dir: dir, segments: map[*segment]struct{}{}, staged: make(chan struct{})}
}

// begin starts a block's output, and drops whatever was written and not kept.
func (s *spool) begin(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.staging > 0 && s.held > maxBacklog && ctx.Err() == nil {
		staged := s.staged
		s.mu.Unlock()
		select {
		case <-staged:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	if s.current != nil && s.current.taken {
		s.unref(s.current)
		s.current, s.start = nil, 0
	}
	s.end = s.start
	return ctx.Err()
}

func (s *spool) Write(p []byte) (int, error) {
	if s.current == nil {
		f, err := os.CreateTemp(s.dir, "spool-")
		if err != nil {
			return 0, fmt.Errorf("make a scratch file: %w", err)
		}
		_ = os.Remove(f.Name())
		s.current = &segment{file: f, refs: 1}
		s.mu.Lock()
		s.segments[s.current] = struct{}{}
		s.mu.Unlock()
	}
	n, err := s.current.file.WriteAt(p, s.end)
	s.end += int64(n)
	return n, err
}

// keep returns what was written since begin.
func (s *spool) keep() extent {
	e := extent{s.current, s.start, s.end - s.start}
	if s.start = s.end; e.size > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.current.refs++
		s.held += e.size
	}
	return e
}

func (s *spool) unref(seg *segment) {
	if seg.refs--; seg.refs == 0 {
		_ = seg.file.Close()
		delete(s.segments, seg)
	}
}

// take says that a batch is about to be staged. The caller calls release when it is.
func (s *spool) take(b *batch) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.staging++
	for _, e := range b.extents {
		e.segment.taken = true
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, e := range b.extents {
			s.unref(e.segment)
		}
		s.held -= b.size
		s.staging--
		close(s.staged)
		s.staged = make(chan struct{})
	}
}

// add appends an extent to a batch. Neighbours merge, so a batch stays short however many blocks it holds.
func (s *spool) add(b *batch, e extent) {
	if e.size == 0 {
		return
	}
	b.size += e.size
	if n := len(b.extents); n > 0 {
		if last := &b.extents[n-1]; last.segment == e.segment && last.offset+last.size == e.offset {
			last.size += e.size
			b.ends[n-1] = b.size
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unref(e.segment)
			return
		}
	}
	b.extents, b.ends = append(b.extents, e), append(b.ends, b.size)
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for seg := range s.segments {
		_ = seg.file.Close()
	}
}

// batch is the extents that become one part.
type batch struct {
	extents []extent
	// ends are the extents' ends in the part.
	ends []int64
	size int64
}

func (b *batch) content() *io.SectionReader { return io.NewSectionReader(b, 0, b.size) }

func (b *batch) ReadAt(p []byte, offset int64) (n int, err error) {
	for i := sort.Search(len(b.ends), func(i int) bool { return b.ends[i] > offset }); n < len(p); i++ {
		if i == len(b.extents) {
			return n, io.EOF
		}
		e, left := b.extents[i], b.ends[i]-offset-int64(n)
		got, err := e.segment.file.ReadAt(p[n:n+int(min(left, int64(len(p)-n)))], e.offset+e.size-left)
		if n += got; err != nil {
			return n, err
		}
	}
	return n, nil
}
