package input

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/worker"
)

// Following reads files as they grow. Rotation renames, copies and packs them, and inodes are used again,
// so a file is known by its content alone.
//
// A job has a fixed number of endless splits, the shards, and a file's first line decides which of them
// reads it. A shard's position is a bookmark for each of its files. So all state is in the checkpoint,
// moves with the split when the job is rescaled, and shrinks when files go.
//
// logs.go lists the files, match.go gives each its bookmark, and bookmark.go has the stored form.

const (
	// shards is part of the stored format, and the most subtasks that can follow at once.
	shards      = 16
	shardPrefix = "follow "
	// forgetAfter is how long a bookmark outlives its file, which a listing can miss during a rename.
	forgetAfter = 10 * time.Second
	// forgetMisses is how many rounds must also have missed the file. One slow round can take all of forgetAfter, and a
	// file that has just been packed is recognised only in its second listing.
	forgetMisses = 3
)

// discoverShards returns the shards, once the job's columns are known if it needs any.
func (in *Input) discoverShards(ctx context.Context, n Notifier) ([]worker.Split, error) {
	want := in.logs.columns.Load()
	if want == nil {
		files, err := in.List(ctx)
		if err != nil && !errors.Is(err, ErrMissing) {
			return nil, err
		}
		found, fault, err := in.findColumns(ctx, files)
		if err != nil {
			return nil, err
		}
		if in.sharesColumns() && found.Names == nil {
			if fault != nil {
				in.warn(n, "header", fmt.Errorf("waiting for a file with a good header: %w", fault))
			}
			return nil, nil
		}
		n.Clear("header")
		want = &found
		in.logs.columns.Store(want)
	}
	splits := make([]worker.Split, shards)
	for i := range splits {
		splits[i] = worker.Split{ID: shardPrefix + strconv.Itoa(i), Data: want.encode(), Endless: true}
	}
	return splits, nil
}

// shard reads the files of one endless split.
type shard struct {
	in       *Input
	index    uint64
	columns  columns
	notifier Notifier
	each     func(Block) error

	bookmarks []*bookmark
	// emitted is the position that was last passed on.
	emitted []byte
	// size is about that of the position, with the bookmarks that this round has added.
	size int
}

func (in *Input) newShard(id string, start []byte, want columns, n Notifier, each func(Block) error) (*shard, error) {
	index, err := strconv.ParseUint(strings.TrimPrefix(id, shardPrefix), 10, 64)
	if err != nil || index >= shards {
		return nil, fmt.Errorf("split %q is not one of following files", id)
	}
	s := &shard{in: in, index: index, columns: want, notifier: n, each: each}
	s.bookmarks, err = decodeBookmarks(start)
	s.emitted = encodeBookmarks(s.bookmarks)
	return s, err
}

// run returns only with an error.
func (s *shard) run(ctx context.Context) error {
	// A listing from before this reader's start could be older than its bookmarks.
	for list := s.in.logs.latest(); ; {
		var err error
		if list, err = s.in.nextListing(ctx, list, s.notifier); err != nil {
			return err
		}
		if err := s.round(ctx, list); err != nil {
			return err
		}
	}
}

// round reads what is new in the files of one listing.
func (s *shard) round(ctx context.Context, list *listing) error {
	if list.failed {
		return nil
	}
	worker.Polled(ctx)
	files := s.match(ctx, list)
	slices.SortStableFunc(files, func(a, b markedFile) int { return a.modified.Compare(b.modified) })
	for _, f := range files {
		if f.isSettled() {
			continue
		}
		err := s.read(ctx, f)
		if own, ok := errors.AsType[callerError](err); ok {
			return own.error
		}
		// The bookmark says how far it got, and the next round goes on from there.
		s.noteTrouble(ctx, f.logFile, err)
	}
	if err := s.forget(list); err != nil {
		return err
	}
	if position := encodeBookmarks(s.bookmarks); !bytes.Equal(position, s.emitted) {
		s.emitted = position
		b := Block{Batch: rows.Batch{Format: s.in.config.Format}, position: func(int64) []byte { return position }}
		return s.each(b)
	}
	return nil
}

func (s *shard) noteTrouble(ctx context.Context, f *logFile, err error) {
	if err != nil && !errors.Is(err, errMoved) && ctx.Err() == nil {
		s.in.warn(s.notifier, "follow", fmt.Errorf("%s cannot be read, and is tried again: %w", s.in.URL(f.File), err))
	}
}

// read emits the records of a file from its bookmark on.
func (s *shard) read(ctx context.Context, f markedFile) error {
	file, err := s.in.openLog(ctx, f.logFile)
	if err != nil {
		return err
	}
	defer file.Close()
	if f.mark.givenUp = f.mark.givenUp || s.in.givenUp(f.File); f.mark.givenUp {
		return s.refuse(f, file, ErrGivenUp)
	}
	text := file.textUpTo(f.safeSize)
	p, err := s.in.readPreamble(text, !f.packed)
	var maker *blockMaker
	if err == nil {
		maker, err = s.in.newBlockMaker(f.File, p, s.columns, func(b Block) error { return s.emit(f.mark, b) })
	}
	switch {
	case errors.Is(err, rows.ErrShort):
		err = nil
	case isProblem(err):
		return s.refuse(f, file, err)
	case err == nil:
		err = s.readRecords(f, file, p, maker)
	}
	if err == nil && f.steady {
		f.mark.stamp = f.stamp
	}
	return err
}

func (s *shard) readRecords(f markedFile, file *openLog, p preamble, maker *blockMaker) error {
	from := max(f.mark.offset, p.start)
	body := file.textUpTo(f.safeSize)(max(from-tailSize, 0), noEnd)
	defer body.Close()
	tail := make([]byte, min(from, tailSize))
	if _, err := io.ReadFull(body, tail); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errMoved
	} else if err != nil {
		return err
	}
	buf := buffers.Get().(*[]byte)
	c := s.in.newCutter(p, *buf)
	defer func() { *buf = c.buf; buffers.Put(buf) }()
	c.r, c.offset, c.growing = body, from, !f.packed
	c.onPass = func(data []byte) {
		data = data[max(len(data)-tailSize, 0):]
		tail = slices.Concat(tail[max(len(tail)+len(data)-tailSize, 0):], data)
	}
	for {
		next, err := c.next()
		if errors.Is(err, io.EOF) || errors.Is(err, errTrailing) {
			return file.confirm(f.mark.proof)
		}
		if err == nil {
			// A file that was truncated meanwhile may have grown again, and then the chunk is from new content.
			err = file.confirm(f.mark.proof)
		}
		if err != nil {
			return err
		}
		s.in.warnOfMisreading(s.notifier, f.File, next, c)
		if next.next > f.mark.proof.end {
			f.mark.proof = newProof(next.next, f.head, tail)
		}
		if err := maker.add(next); err != nil {
			return err
		}
	}
}

// emit passes a block on. Its position is all bookmarks, with that of its own file moved.
func (s *shard) emit(mark *bookmark, b Block) error {
	b.Read = max(b.next-mark.offset, 0)
	b.position = func(next int64) []byte {
		mark.offset = next
		s.emitted = encodeBookmarks(s.bookmarks)
		return s.emitted
	}
	if err := s.each(b); err != nil {
		return callerError{err}
	}
	mark.offset = b.next
	return nil
}

// refuse reports the part of a file that has come since it was last refused.
func (s *shard) refuse(f markedFile, file *openLog, cause error) error {
	proof, err := file.proofAt(f.textSize)
	if err != nil {
		return err
	}
	from := max(f.mark.offset, f.mark.refusedTo)
	f.mark.proof, f.mark.refusedTo = proof, f.textSize
	if f.steady {
		f.mark.stamp = f.stamp
	}
	if from >= f.textSize {
		return nil
	}
	b := s.in.newBlock(f.File)
	b.Offset, b.next = f.mark.offset, f.mark.offset
	b.Problem = &Problem{URL: b.URL, Offset: from, End: f.textSize, OfFile: true, GivenUp: f.mark.givenUp, Err: cause}
	return s.emit(f.mark, b)
}

// forget drops the bookmarks whose files have been gone for long enough, and reports what they had left.
func (s *shard) forget(list *listing) error {
	if list.isEmpty {
		return nil // It may be a disk that is not mounted, and to forget its files would repeat them later.
	}
	expired := func(mark *bookmark) bool {
		return mark.misses >= forgetMisses && list.at.Sub(mark.missed) >= forgetAfter && !list.mayHide(mark)
	}
	for _, mark := range s.bookmarks {
		from := max(mark.offset, mark.refusedTo)
		if mark.isCopy || from >= mark.size || !expired(mark) {
			continue
		}
		b := s.in.newBlock(File{Name: mark.name})
		b.Offset, b.next, mark.refusedTo = mark.offset, mark.offset, mark.size
		// Nothing can bring the bytes back, so failing the job would help nobody.
		b.Problem = &Problem{URL: b.URL, Offset: from, End: mark.size, OfFile: true, GivenUp: true, Err: ErrVanished}
		s.in.warn(s.notifier, "vanished", b.Problem)
		if own, ok := errors.AsType[callerError](s.emit(mark, b)); ok {
			return own.error
		}
	}
	s.bookmarks = slices.DeleteFunc(s.bookmarks, expired)
	return nil
}
