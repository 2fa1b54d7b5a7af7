package state

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/filekey"
	"github.com/coordd/coordd/internal/model/statekind"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/storage"
)

// transfers is how many files one upload or restore moves at a time.
const transfers = 4

// Snapshot is the state of one checkpoint. Up to Seal it belongs to the goroutine that owns the
// state. After that one other goroutine may take it over.
type Snapshot struct {
	keeper   *Keeper
	id       uint64
	kinds    map[[2]string]statekind.Kind // by operator and state
	blobs    []*blob
	sealed   bool
	newFiles []string
}

// blob is a piece with its content, which no longer changes.
type blob struct {
	id    contentID
	piece *api.Piece
	// The content is header and parts, unless write is set.
	header []byte
	parts  [][]byte
	write  func(context.Context, io.Writer) error
	// ofMap says that parts share the memory of a Map.
	ofMap bool
}

// Begin starts the snapshot for a checkpoint. Several may be under way.
func (k *Keeper) Begin(id uint64) *Snapshot {
	k.dropUnrestored()
	k.begin(id)
	return &Snapshot{keeper: k, id: id, kinds: map[[2]string]statekind.Kind{}}
}

// claim checks that the snapshot can take a state of this name and kind.
func (s *Snapshot) claim(op *Operator, state string, k statekind.Kind) error {
	if err := checkName(state); err != nil {
		return err
	}
	if s.sealed {
		return op.errorf(state, "the capture of checkpoint %d is over; save state before the snapshot callback returns",
			s.id)
	}
	taken := cmp.Or(op.openAs(state), s.kinds[[2]string{op.name, state}])
	if restored := op.restoredAs(state); restored.IsKept() && restored != k {
		taken = restored
	}
	if taken != "" && (taken != k || k != statekind.File) {
		return op.errorf(state, "the snapshot already has %v of that name; give each state its own name", taken)
	}
	s.kinds[[2]string{op.name, state}] = k
	return nil
}

// Seal ends the synchronous phase, and captures every Map and Timer.
func (s *Snapshot) Seal() {
	if s.sealed {
		return
	}
	s.sealed = true
	for _, op := range s.keeper.operators {
		for _, state := range slices.Sorted(maps.Keys(op.maps)) {
			s.blobs = append(s.blobs, op.maps[state].capture(s.id)...)
		}
		for _, state := range slices.Sorted(maps.Keys(op.timers)) {
			s.blobs = append(s.blobs, op.timers[state].capture()...)
		}
		s.blobs = append(s.blobs, op.unopened()...)
	}
}

// Upload makes the snapshot durable and returns its pieces by operator. Call it once. If the pieces
// will never reach the leader, after an error too, call Discard. If a File's Write panics, the error wraps
// panics.ErrPanic.
func (s *Snapshot) Upload(ctx context.Context) (map[string][]*api.Piece, error) {
	if !s.sealed {
		return nil, errors.New("the snapshot was not sealed")
	}
	blobs := s.blobs
	s.blobs = nil
	for _, b := range blobs {
		if b.id.id == "" { // a list that was set
			b.id.id = listID(b.parts[0])
		}
	}
	if err := s.store(ctx, s.inline(s.reuse(blobs))); err != nil {
		return nil, err
	}

	pieces := map[string][]*api.Piece{}
	n := named{files: map[contentID]*api.FileHandle{}}
	for _, b := range blobs {
		p := b.piece
		pieces[b.id.operator] = append(pieces[b.id.operator], p)
		if p.File == nil {
			continue
		}
		n.files[b.id] = p.File
		if b.ofMap {
			n.copies = append(n.copies, mapCopy{p.File.Key, p.Start, p.End, b.parts})
		}
	}
	s.keeper.mu.Lock()
	defer s.keeper.mu.Unlock()
	s.keeper.pending[s.id] = n
	return pieces, nil
}

// reuse gives a file to the blobs that have one, and returns the others.
func (s *Snapshot) reuse(blobs []*blob) (rest []*blob) {
	s.keeper.mu.Lock()
	defer s.keeper.mu.Unlock()
	for _, b := range blobs {
		if b.piece.File = s.keeper.reusable[b.id]; b.piece.File == nil {
			rest = append(rest, b)
		}
	}
	return rest
}

// inline spends the limit on the smallest blobs, which saves the most files, and returns the others.
func (s *Snapshot) inline(blobs []*blob) (rest []*blob) {
	slices.SortStableFunc(blobs, func(a, b *blob) int { return cmp.Compare(a.size(), b.size()) })
	room := s.keeper.cfg.InlineLimit
	for _, b := range blobs {
		if b.needsFile() || b.size() > room {
			rest = append(rest, b)
			continue
		}
		room -= b.size()
		b.piece.Inline = bytes.Join(append([][]byte{b.header}, b.parts...), nil)
	}
	return rest
}

func (s *Snapshot) store(ctx context.Context, blobs []*blob) error {
	if len(blobs) == 0 {
		return nil
	}
	cfg := s.keeper.cfg
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	first := map[contentID]*blob{}
	for _, b := range blobs {
		if first[b.id] != nil {
			continue
		}
		first[b.id] = b
		// The key is listed before the write, because a write that fails may still leave its file.
		key := filekey.Prefix(cfg.Cluster, cfg.Job, s.id) + rand.Text()
		s.newFiles = append(s.newFiles, key)
		group.Go(func() (err error) {
			write := func(w io.Writer) error { return b.writeTo(ctx, w) }
			b.piece.File, err = storage.WriteFile(ctx, cfg.Store, key, write)
			if err != nil {
				return fmt.Errorf("upload state %q of operator %q: %w", b.id.state, b.id.operator, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, b := range blobs {
		if b.piece.File = first[b.id].piece.File; b.piece.File == nil {
			return fmt.Errorf("upload state %q of operator %q: %w: Write ended its goroutine",
				b.id.state, b.id.operator, panics.ErrPanic)
		}
	}
	return nil
}

// NewFiles lists the keys that Upload wrote, or may have written if it failed.
func (s *Snapshot) NewFiles() []string { return s.newFiles }

// Discard deletes the new files. It must not be called if the checkpoint can still complete.
func (s *Snapshot) Discard(ctx context.Context) error {
	s.keeper.Aborted(s.id, nil)
	if len(s.newFiles) == 0 {
		return nil
	}
	return s.keeper.cfg.Store.Delete(ctx, s.newFiles...)
}

// needsFile reports whether the blob cannot be inline, however much room there is.
func (b *blob) needsFile() bool {
	return b.write != nil || statekind.Of(b.piece) == statekind.UnionList && b.size() > maxUnionInline
}

func (b *blob) size() int {
	n := len(b.header)
	for _, part := range b.parts {
		n += len(part)
	}
	return n
}

func (b *blob) writeTo(ctx context.Context, w io.Writer) error {
	if b.write != nil {
		// This is the user's code, on a goroutine where nobody else can recover.
		return panics.Catch(func() error { return b.write(ctx, w) })
	}
	for _, part := range append([][]byte{b.header}, b.parts...) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}
