package state

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/storage"
)

// job runs Maps against a plain map, and plays a leader that retains one checkpoint and deletes
// every file that it may.
type job struct {
	cfg      Config
	subtasks []subtask
	maps     []*Map
	model    map[string]string
	pending  []*taken
	latest   *taken
	nextID   uint64
}

type taken struct {
	id        uint64
	model     map[string]string
	snapshots []*Snapshot
	pieces    [][]*api.Piece
}

func (c *taken) files() (keys []string) {
	for _, p := range slices.Concat(c.pieces...) {
		if p.File != nil {
			keys = append(keys, p.File.Key)
		}
	}
	return keys
}

func newJob(t *rapid.T) *job {
	limit := rapid.SampledFrom([]int{0, 2000}).Draw(t, "inline limit")
	return &job{
		cfg:    Config{Store: storage.NewMemory(), InlineLimit: limit},
		latest: &taken{model: map[string]string{}},
	}
}

// restart starts new attempts from the latest checkpoint. The old ones may never hear how the pending
// checkpoints ended, nor that the latest is complete.
func (j *job) restart(t *rapid.T) {
	if rapid.Bool().Draw(t, "one more completes unheard") {
		j.decide(t)
	}
	for _, c := range j.pending {
		for _, snap := range c.snapshots {
			must(t, j.cfg.Store.Delete(background, snap.NewFiles()...))
		}
	}
	old, parallelism := j.subtasks, len(j.subtasks)
	if parallelism == 0 || rapid.IntRange(0, 2).Draw(t, "rescale") == 2 {
		parallelism = rapid.IntRange(1, 5).Draw(t, "parallelism")
	}
	j.subtasks, j.pending, j.model = nil, nil, maps.Clone(j.latest.model)
	for i, pieces := range deal(parallelism, j.latest.pieces...) {
		cfg := j.cfg
		if i < len(old) && rapid.IntRange(0, 3).Draw(t, "elsewhere") < 3 {
			cfg.Previous = old[i].Keeper
		}
		j.subtasks = append(j.subtasks, start(cfg, i, parallelism, pieces))
	}
}

func (j *job) restore(t *rapid.T) {
	j.restart(t)
	j.maps = nil
	for _, s := range j.subtasks {
		j.maps = append(j.maps, s.openMap(t))
	}
	wantContent(t, j.model, j.maps...)
	wantSound(t, j.maps...)
}

// owner returns the index of the subtask that owns a key.
func (j *job) owner(key string) int {
	return checkpoint.KeyGroupOwner(checkpoint.KeyGroup(key, testGroups), testGroups, len(j.subtasks))
}

// leaderActions are the steps of checkpoints, for a test's own to be added to.
func (j *job) leaderActions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"capture": j.capture, "complete": j.complete,
		"upload": func(t *rapid.T) {
			for _, c := range j.pending {
				j.upload(t, c)
			}
		},
		"abort": func(t *rapid.T) {
			if len(j.pending) > 0 {
				j.abort(t, nil)
			}
		},
	}
}

func (j *job) change(t *rapid.T) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	keys := rapid.SampledFrom([]int{3, 40, 300}).Draw(t, "keys")
	size := rapid.SampledFrom([]int{2, 300, 20_000}).Draw(t, "size")
	deletions := rapid.SampledFrom([]float64{0, 0.3, 1}).Draw(t, "deletions")
	for range rapid.IntRange(1, 300).Draw(t, "changes") {
		key := strconv.Itoa(random.IntN(keys))
		m := j.maps[j.owner(key)]
		got, ok, err := m.Get(key)
		must(t, err)
		if want, exists := j.model[key]; ok != exists || string(got) != want {
			t.Fatalf("key %s has %.20q, want %.20q", key, got, want)
		}
		if random.Float64() < deletions {
			delete(j.model, key)
			must(t, m.Delete(key))
		} else {
			j.model[key] = strings.Repeat(string(rune('a'+random.IntN(26))), random.IntN(size))
			must(t, m.Put(key, []byte(j.model[key])))
		}
	}
}

func (j *job) capture(*rapid.T) {
	j.nextID++
	c := &taken{id: j.nextID, model: maps.Clone(j.model)}
	for _, s := range j.subtasks {
		snap := s.Begin(c.id)
		snap.Seal()
		c.snapshots = append(c.snapshots, snap)
	}
	j.pending = append(j.pending, c)
}

func (j *job) upload(t *rapid.T, c *taken) {
	for _, snap := range c.snapshots[len(c.pieces):] {
		pieces, err := snap.Upload(background)
		must(t, err)
		c.pieces = append(c.pieces, pieces["op"])
	}
}

func (j *job) abort(t *rapid.T, unknown []string) {
	c := j.pending[0]
	j.pending = j.pending[1:]
	for i, s := range j.subtasks {
		s.Aborted(c.id, unknown)
		must(t, c.snapshots[i].Discard(background))
	}
}

func (j *job) complete(t *rapid.T) {
	if len(j.pending) == 0 {
		j.capture(t)
	}
	if j.decide(t) {
		for _, s := range j.subtasks {
			s.Completed(j.latest.id)
		}
	}
}

// decide completes the oldest pending checkpoint without telling the subtasks, or aborts it if it names
// a file that is gone.
func (j *job) decide(t *rapid.T) (completed bool) {
	if len(j.pending) == 0 {
		return false
	}
	c := j.pending[0]
	j.upload(t, c)
	known := j.latest.files()
	for _, snap := range c.snapshots {
		known = append(known, snap.NewFiles()...)
	}
	without := func(all, some []string) []string {
		return slices.DeleteFunc(all, func(key string) bool { return slices.Contains(some, key) })
	}
	if unknown := without(c.files(), known); len(unknown) > 0 {
		j.abort(t, unknown)
		return false
	}
	must(t, j.cfg.Store.Delete(background, without(j.latest.files(), c.files())...))
	j.latest, j.pending = c, j.pending[1:]
	return true
}

func TestMapSurvivesAbortsRejectionsAndRescaling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := newJob(t)
		j.restore(t)
		actions := j.leaderActions()
		actions["change"], actions["restore"] = j.change, j.restore
		actions["change and complete"] = func(t *rapid.T) { j.change(t); j.complete(t) }
		actions["change and capture"] = func(t *rapid.T) { j.change(t); j.capture(t) }
		t.Repeat(actions)
		j.restore(t)
		stored, named := keysIn(t, j.cfg.Store), slices.Compact(slices.Sorted(slices.Values(j.latest.files())))
		if len(stored) != len(named) {
			t.Fatalf("the store holds %v, and the checkpoint names %v", stored, named)
		}
	})
}

func fill(t failer, m *Map, n int, value string) map[string]string {
	t.Helper()
	model := map[string]string{}
	for i := range n {
		model[strconv.Itoa(i)] = value
		must(t, m.Put(strconv.Itoa(i), []byte(value)))
	}
	return model
}

func TestChangesDuringTheUploadStayOutOfIt(t *testing.T) {
	cfg := Config{Store: storage.NewMemory()}
	s := start(cfg, 0, 1, nil)
	m := s.openMap(t)
	want := fill(t, m, 20_000, "before")
	snap := s.Begin(1)
	snap.Seal()
	uploaded := make(chan []*api.Piece)
	go func() {
		pieces, _ := snap.Upload(background)
		uploaded <- pieces["op"]
	}()
	for _, value := range []string{"during", "and longer", "and longest"} {
		fill(t, m, 20_000, value)
	}
	wantContent(t, want, start(cfg, 0, 1, <-uploaded).openMap(t))
}

func TestARestoreInPlaceDownloadsNothing(t *testing.T) {
	store := newMeter()
	s := start(Config{Store: store}, 0, 1, nil)
	m := s.openMap(t)
	fill(t, m, 5000, "first")
	s.save(t, 1, nil)
	s.Completed(1)
	want := fill(t, m, 5000, "second")
	saved, _ := s.save(t, 2, nil) // completes without the keeper hearing of it
	fill(t, m, 5000, "third!")

	for id := range uint64(3) {
		s = start(Config{Store: store, Previous: s.Keeper}, 0, 1, saved)
		wantContent(t, want, s.openMap(t))
		if _, fresh := s.save(t, 3+id, nil); len(fresh) > 0 {
			t.Fatalf("an unchanged map uploaded %v", fresh)
		}
	}
	if store.gets.Load() > 0 {
		t.Fatalf("%d files were downloaded", store.gets.Load())
	}
	if start(Config{Store: store}, 0, 1, saved).openMap(t); store.gets.Load() == 0 {
		t.Fatal("a restore elsewhere downloaded nothing either")
	}
}

func TestAMapThatIsNotOpenedIsKept(t *testing.T) {
	for _, limit := range []int{0, 1000} {
		cfg := Config{Store: storage.NewMemory(), InlineLimit: limit}
		s := start(cfg, 0, 1, nil)
		want := fill(t, s.openMap(t), 10, "v")
		saved, files := s.save(t, 1, nil)

		cfg.InlineLimit = 0
		s = start(cfg, 0, 1, saved)
		s.Aborted(2, files)
		saved, _ = s.save(t, 3, nil)
		s.Completed(3)
		wantContent(t, want, start(cfg, 0, 1, saved).openMap(t))
		wantContent(t, want, s.openMap(t))
	}
}

func TestAKeyOfAnotherSubtaskIsAnError(t *testing.T) {
	const key = "k"
	other := 1 - checkpoint.KeyGroupOwner(checkpoint.KeyGroup(key, testGroups), testGroups, 2)
	m := start(Config{}, other, 2, nil).openMap(t)
	_, _, err := m.Get(key)
	for _, err := range []error{err, m.Put(key, nil), m.Delete(key)} {
		wantError(t, err, `state "m" of operator "op": key "k" is in key group`)
	}
}

func TestTheLoopOverAMapMayChangeIt(t *testing.T) {
	m := start(Config{}, 0, 1, nil).openMap(t)
	want := fill(t, m, 3000, strings.Repeat("x", 100))
	for key := range m.All() {
		if len(key)%2 == 0 {
			delete(want, key)
			must(t, m.Delete(key))
		} else {
			want[key] += "y"
			must(t, m.Put(key, []byte(want[key])))
		}
	}
	wantContent(t, want, m)
}

// Whatever the pattern of changes, a checkpoint has few files and not much more than the live bytes,
// and the uploads stay in proportion to the changes.
func TestFilesAndUploadsStayBounded(t *testing.T) {
	const keys, checkpoints = 20_000, 300
	random := rand.New(rand.NewPCG(1, 2))
	for name, pattern := range map[string]struct {
		changes func(id int) int
		key     func() int
		percent uint64
	}{
		"one percent anywhere": {func(int) int { return keys / 100 }, func() int { return random.IntN(keys) }, 5},
		"the same few keys":    {func(int) int { return keys / 100 }, func() int { return random.IntN(keys / 100) }, 5},
		"a trickle":            {func(int) int { return 1 }, func() int { return random.IntN(keys) }, 1},
		"bursts":               {func(id int) int { return 1 + keys/4*(id%50/49) }, func() int { return random.IntN(keys) }, 5},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(Config{Store: discard{}}, 0, 1, nil)
			m := s.openMap(t)
			fill(t, m, keys, strings.Repeat("v", 400))
			s.save(t, 1, nil)
			s.Completed(1)
			var uploaded uint64
			for id := 2; id < 2+checkpoints; id++ {
				for range pattern.changes(id) {
					must(t, m.Put(strconv.Itoa(pattern.key()), fmt.Appendf(nil, "%400d", id)))
				}
				pieces, fresh := s.save(t, uint64(id), nil)
				s.Completed(uint64(id))
				all, added := sizes(pieces, fresh)
				if uploaded += added; len(pieces) > maxSegments || all > 3*uint64(m.live) {
					t.Fatalf("checkpoint %d has %d bytes in %d files, for %d live bytes", id, all, len(pieces), m.live)
				}
			}
			if mean := uploaded / checkpoints; 100*mean > pattern.percent*uint64(m.live) {
				t.Fatalf("the mean upload is %d of %d bytes", mean, m.live)
			}

			for key := range m.All() {
				must(t, m.Delete(key))
			}
			if pieces, _ := s.save(t, 1000, nil); len(pieces) > 0 {
				t.Fatalf("an empty map has the pieces %v", pieces)
			}
		})
	}
}

func TestScalingInKeepsTheFilesFew(t *testing.T) {
	const parallelism = 12
	cfg := Config{Store: storage.NewMemory()}
	want := map[string]string{}
	var old [][]*api.Piece
	next := 0
	for i := range parallelism {
		s := start(cfg, i, parallelism, nil)
		m := s.openMap(t)
		var pieces []*api.Piece
		// Sizes that the merging leaves alone.
		for id, size := range []int{1 << 20, 20_000, 20_000, 20_000, 20_000, 20_000, 20_000} {
			value := strings.Repeat("v", size)
			for next++; m.Put(strconv.Itoa(next), []byte(value)) != nil; {
				next++
			}
			want[strconv.Itoa(next)] = value
			pieces, _ = s.save(t, uint64(id+1), nil)
			s.Completed(uint64(id + 1))
		}
		old = append(old, pieces)
	}
	restored := deal(1, old...)[0]
	s := start(cfg, 0, 1, restored)
	s.openMap(t)
	pieces, fresh := s.save(t, 10, nil)
	if all, added := sizes(pieces, fresh); len(restored) <= maxSegments || len(pieces) > maxSegments || added > all/10 {
		t.Fatalf("%d pieces became %d, with %d of %d bytes uploaded", len(restored), len(pieces), added, all)
	}
	wantContent(t, want, start(cfg, 0, 1, pieces).openMap(t))
}
