package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/statekind"
	"github.com/coordd/coordd/internal/storage"
)

// ErrUse is wrapped by the error for state that is opened in a way that no restart mends.
var ErrUse = errors.New("it cannot be opened")

// KeyGroups are the groups [Start, End) that a subtask owns, out of its operator's Total.
type KeyGroups struct{ Total, Start, End int }

func (g KeyGroups) contains(group int) bool { return g.Start <= group && group < g.End }

// Operator is the state of one operator of a task, or of a coordinator.
type Operator struct {
	keeper   *Keeper
	name     string
	groups   KeyGroups
	restored map[string][]*api.Piece
	maps     map[string]*Map
	timers   map[string]*Timer
	// unions holds the names of the lists that are union lists.
	unions map[string]bool
	// fileRanges holds the key groups of restored keyed files, by state and id.
	fileRanges map[[2]string][][2]int
	// ambiguous holds, by state, an id that two different restored files share.
	ambiguous map[string]string
}

// Operator adds an operator with the pieces that it restores, which it never changes. Call it once
// for each, before the first Begin.
func (k *Keeper) Operator(name string, groups KeyGroups, restored []*api.Piece) *Operator {
	op := &Operator{
		keeper: k, name: name, groups: groups,
		restored: map[string][]*api.Piece{}, maps: map[string]*Map{},
		timers: map[string]*Timer{}, unions: map[string]bool{},
		fileRanges: map[[2]string][][2]int{}, ambiguous: map[string]string{},
	}
	for _, p := range restored {
		if statekind.Of(p) == statekind.BroadcastMap {
			if p = op.ownCopy(p); p == nil {
				continue
			}
		}
		op.restored[p.Name] = append(op.restored[p.Name], p)
		if k.restoredFiles != nil {
			k.restoredFiles[p.GetFile().GetKey()] = true
		}
	}
	for state, pieces := range op.restored {
		switch kind := statekind.Of(pieces[0]); {
		case kind.IsKept():
			for i, p := range pieces {
				k.restored(op.content(state, restoredID(i)), p.File)
			}
		case kind == statekind.File:
			op.offerFiles(state, pieces)
		}
	}
	k.operators = append(k.operators, op)
	return op
}

// KeyGroups returns the subtask's key groups.
func (op *Operator) KeyGroups() KeyGroups { return op.groups }

func (op *Operator) content(state, id string) contentID { return contentID{op.name, state, id} }

func restoredID(position int) string { return "r" + strconv.Itoa(position) }

// pieces returns the restored pieces of a state, which must be of the kind that the caller expects, or
// of one that it can convert.
func (op *Operator) pieces(state string, want statekind.Kind, convertible ...statekind.Kind) ([]*api.Piece, error) {
	if err := checkName(state); err != nil {
		return nil, err
	}
	for _, p := range op.restored[state] {
		if got := statekind.Of(p); got != want && !slices.Contains(convertible, got) {
			return nil, op.errorf(state, "%w: it was saved as %v and is read as %v; give the new state another name",
				ErrUse, got, want)
		}
	}
	return op.restored[state], nil
}

// openAs returns the kind of the Map or Timer that is open under a name, or "".
func (op *Operator) openAs(state string) statekind.Kind {
	if m := op.maps[state]; m != nil {
		return m.kind
	}
	if op.timers[state] != nil {
		return statekind.Timer
	}
	return ""
}

// checkNotOpen refuses a name that a Map or a Timer has.
func (op *Operator) checkNotOpen(state string) error {
	if kind := op.openAs(state); kind != "" {
		return op.errorf(state, "%w: it is already open as %v; give each state its own name", ErrUse, kind)
	}
	return nil
}

// restoredAs returns the kind of a restored state, or "". All but raw files count only until they are opened.
func (op *Operator) restoredAs(state string) statekind.Kind {
	if pieces := op.restored[state]; len(pieces) > 0 {
		return statekind.Of(pieces[0])
	}
	return ""
}

// unopened passes on the restored state that this attempt has not opened, so that code which opens
// it late, or only sometimes, loses nothing.
func (op *Operator) unopened() []*blob {
	var blobs []*blob
	for _, name := range slices.Sorted(maps.Keys(op.restored)) {
		if !op.restoredAs(name).IsKept() {
			continue
		}
		for i, p := range op.restored[name] {
			if statekind.Of(p) == statekind.UnionList && !op.inherits(p) {
				continue
			}
			b := &blob{
				id:    op.content(name, restoredID(i)),
				piece: &api.Piece{Name: name, Keyed: p.Keyed, Start: p.Start, End: p.End, Meta: p.Meta},
			}
			if p.File == nil {
				b.header = p.Inline
			} else {
				b.write = func(ctx context.Context, w io.Writer) error { return op.copyFile(ctx, w, p.File) }
			}
			blobs = append(blobs, b)
		}
	}
	return blobs
}

func (op *Operator) copyFile(ctx context.Context, w io.Writer, file *api.FileHandle) error {
	r, err := storage.ReadFile(ctx, op.keeper.cfg.Store, file)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

func (op *Operator) errorf(state, format string, args ...any) error {
	return fmt.Errorf("state %q of operator %q: %w", state, op.name, fmt.Errorf(format, args...))
}

// read returns a piece's bytes, which the caller must not change.
func (op *Operator) read(ctx context.Context, p *api.Piece) ([]byte, error) {
	if p.File == nil {
		return p.Inline, nil
	}
	if p.File.Size > maxFileSize {
		return nil, fmt.Errorf("file %s has %d bytes, too many to read into memory", p.File.Key, p.File.Size)
	}
	r, err := storage.ReadFile(ctx, op.keeper.cfg.Store, p.File)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if p.File.Size == 0 || p.File.Size > 2*maxSegment {
		// A size is trusted with an allocation only up to that of a usual file.
		return io.ReadAll(r)
	}
	data := make([]byte, p.File.Size)
	_, err = io.ReadFull(r, data)
	return data, err
}

// readAll calls read for a few pieces at a time, and returns the results in the pieces' order.
func readAll[T any](
	ctx context.Context,
	pieces []*api.Piece,
	read func(context.Context, *api.Piece) (T, error),
) ([]T, error) {
	contents := make([]T, len(pieces))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for i, p := range pieces {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				contents[i], err = read(ctx, p)
			}
			return err
		})
	}
	return contents, group.Wait()
}

// place names a piece in an error.
func place(p *api.Piece) string {
	if p.File == nil {
		return "an inline piece"
	}
	return "file " + p.File.Key
}
