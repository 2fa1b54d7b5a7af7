// Package state holds the state of a subtask or a coordinator, and writes and reads its pieces:
// lists, raw files, maps and timers.
//
// A snapshot is captured between records and uploaded while they flow again. Unchanged content is
// not uploaded twice, and a snapshot names only its own new files and those of the newest
// checkpoint known to be complete. docs/formats.md describes the bytes.
//
// Start with Keeper and Snapshot, then Map. ExpiringMap and Timers are Maps whose values start with
// a time, which schedule.go keeps in order. undo.go takes a Map back to a checkpoint in place.
package state

import (
	"maps"
	"slices"
	"sync"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
)

// Config describes a Keeper.
type Config struct {
	Store   storage.Store
	Cluster string
	Job     uint64
	// Format is the one that the cluster writes.
	Format uint32
	// InlineLimit is the bytes that one snapshot may carry inline, over all operators.
	InlineLimit int
	// Previous is the keeper of the same task's last attempt in this process, or nil. All of that
	// attempt's code must have returned. The new keeper takes its Maps away, to roll them back, and
	// does not download Map files whose content it holds. It keeps no reference to it.
	Previous *Keeper
	// Account is charged with the state's memory. It may be nil.
	Account *Account
}

// Keeper remembers which content is in which file, for one attempt of a task or one instance of a
// coordinator. Completed and Aborted are safe on any goroutine. Operator and Begin belong to the
// goroutine that owns the state.
type Keeper struct {
	cfg       Config
	operators []*Operator
	// restoredFiles holds the keys of the restored files, until the first Begin.
	restoredFiles map[string]bool
	// inherited holds the Maps of earlier attempts, until they are opened or the first Begin.
	inherited map[stateID]*Map

	mu sync.Mutex
	// reusable holds the files of the checkpoint last restored or completed.
	reusable  map[contentID]*api.FileHandle
	completed uint64
	// loaded holds the Map content of the restored or completed checkpoint that is in memory.
	loaded []mapCopy
	// pending holds what each uploaded checkpoint named, until it completes or aborts.
	pending map[uint64]named
	// undecided holds the checkpoints that have begun, and are not known to be complete or aborted.
	undecided map[uint64]bool
}

// stateID names a state within a task.
type stateID struct{ operator, state string }

// contentID stands for the same bytes throughout a keeper's life.
type contentID struct{ operator, state, id string }

// named is the files of one checkpoint.
type named struct {
	files  map[contentID]*api.FileHandle
	copies []mapCopy
}

// mapCopy is a Map file's records for the key groups [start, end). It shares the Map's memory.
type mapCopy struct {
	key        string
	start, end uint32
	parts      [][]byte
}

// NewKeeper returns a keeper with no operator.
func NewKeeper(cfg Config) *Keeper {
	k := &Keeper{
		cfg:           cfg,
		reusable:      map[contentID]*api.FileHandle{},
		pending:       map[uint64]named{},
		restoredFiles: map[string]bool{},
		inherited:     map[stateID]*Map{},
		undecided:     map[uint64]bool{},
	}
	k.cfg.Previous = nil
	if p := cfg.Previous; p != nil {
		k.inherit(p)
		p.mu.Lock()
		defer p.mu.Unlock()
		k.loaded = slices.Clone(p.loaded)
		// A checkpoint can complete without this process hearing of it.
		for _, n := range p.pending {
			k.loaded = append(k.loaded, n.copies...)
		}
	}
	return k
}

// Completed makes the checkpoint's files the reusable ones, and forgets all older checkpoints.
func (k *Keeper) Completed(id uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if n, ok := k.pending[id]; ok {
		k.reusable, k.loaded, k.completed = n.files, n.copies, id
	}
	maps.DeleteFunc(k.pending, func(older uint64, _ named) bool { return older <= id })
	maps.DeleteFunc(k.undecided, func(older uint64, _ bool) bool { return older <= id })
}

func (k *Keeper) begin(id uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.undecided[id] = true
}

// mayRestore reports whether a failure could still lead back to a checkpoint. The one that the
// attempt restored has the id 0.
func (k *Keeper) mayRestore(id uint64) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return id == k.completed || k.undecided[id]
}

// Aborted forgets a checkpoint, and the files that the cluster no longer knows. Their content is
// uploaded again by the next snapshot that holds it.
func (k *Keeper) Aborted(id uint64, unknownFiles []string) {
	unknown := map[string]bool{}
	for _, key := range unknownFiles {
		unknown[key] = true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.pending, id)
	delete(k.undecided, id)
	maps.DeleteFunc(k.reusable, func(_ contentID, f *api.FileHandle) bool { return unknown[f.Key] })
}

// restored offers a restored file for reuse, unless a checkpoint has completed since: that one may
// have dropped it.
func (k *Keeper) restored(id contentID, file *api.FileHandle) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if file != nil && k.completed == 0 {
		k.reusable[id] = file
	}
}

// copyOf finds a piece's records in memory. They may include those of other key groups.
func (k *Keeper) copyOf(p *api.Piece) ([][]byte, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.loaded {
		if c.key == p.GetFile().GetKey() && c.start <= p.Start && p.End <= c.end {
			return c.parts, true
		}
	}
	return nil, false
}

// load notes the records of a restored piece.
func (k *Keeper) load(p *api.Piece, parts [][]byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p.File == nil {
		return
	}
	k.loaded = slices.DeleteFunc(k.loaded, func(c mapCopy) bool {
		return c.key == p.File.Key && c.start <= p.Start && p.End <= c.end
	})
	k.loaded = append(k.loaded, mapCopy{p.File.Key, p.Start, p.End, parts})
}

// dropUnrestored frees what earlier attempts held and this one did not restore, so that a task which
// keeps failing does not gather it.
func (k *Keeper) dropUnrestored() {
	if k.restoredFiles == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.loaded = slices.DeleteFunc(k.loaded, func(c mapCopy) bool { return !k.restoredFiles[c.key] })
	k.restoredFiles, k.inherited = nil, nil
}
