package state

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
)

// restoreInPlace starts the subtask's next attempt, and reports whether its Map was rolled back. A Map
// that is rebuilt has a new seed.
func restoreInPlace(t *testing.T, s *subtask, saved []*api.Piece) (m *Map, rolledBack bool) {
	t.Helper()
	seed := s.openMap(t).seed
	*s = start(Config{Store: s.cfg.Store, Previous: s.Keeper}, 0, 1, saved)
	m = s.openMap(t)
	wantSound(t, m)
	return m, m.seed == seed
}

func TestARollbackReachesAnyCheckpointThatMayBeComplete(t *testing.T) {
	for restored := range 3 {
		s := start(Config{Store: storage.NewMemory()}, 0, 1, nil)
		m := s.openMap(t)
		var saved [][]*api.Piece
		var wants []map[string]string
		for i := range 3 {
			// Each round rewrites every key, so the cleaning frees chunks that the earlier checkpoints need.
			want := fill(t, m, 3000, strings.Repeat("v", 50+i))
			must(t, m.Delete(strconv.Itoa(i)))
			delete(want, strconv.Itoa(i))
			pieces, _ := s.save(t, uint64(2*i+1), nil)
			saved, wants = append(saved, pieces), append(wants, want)
			if i == 0 {
				s.Completed(1) // and the worker hears of no other
			}
			fill(t, m, 1000, "in an aborted checkpoint")
			s.save(t, uint64(2*i+2), nil)
			s.Aborted(uint64(2*i+2), nil)
		}
		for range 2 {
			fill(t, m, 3500, "lost")
			var rolledBack bool
			if m, rolledBack = restoreInPlace(t, &s, saved[restored]); !rolledBack {
				t.Fatalf("the map was rebuilt for checkpoint %d", 2*restored+1)
			}
			wantContent(t, wants[restored], m)
		}
	}
}

func TestAnOlderCheckpointIsRebuilt(t *testing.T) {
	s := start(Config{Store: storage.NewMemory()}, 0, 1, nil)
	want := fill(t, s.openMap(t), 100, "old")
	saved, _ := s.save(t, 1, nil)
	for id := uint64(2); id < 4; id++ {
		fill(t, s.openMap(t), 100, "new")
		s.save(t, id, nil)
		s.Completed(id)
	}
	m, rolledBack := restoreInPlace(t, &s, saved)
	if wantContent(t, want, m); rolledBack {
		t.Fatal("the map still had the undo log of a checkpoint that was overtaken")
	}
}

func TestAMapOutlastsAnAttemptThatNeverOpenedIt(t *testing.T) {
	cfg := Config{Store: storage.NewMemory()}
	s := start(cfg, 0, 1, nil)
	m := s.openMap(t)
	want, seed := fill(t, m, 100, "saved"), m.seed
	saved, _ := s.save(t, 1, nil)
	fill(t, m, 200, "lost!")
	for range 2 {
		cfg.Previous = s.Keeper
		s = start(cfg, 0, 1, saved)
	}
	if wantContent(t, want, s.openMap(t)); s.openMap(t).seed != seed {
		t.Fatal("the map was rebuilt")
	}
}

func TestTheLastAttemptCannotReachTheMapThatWasTakenOver(t *testing.T) {
	s := start(Config{Store: storage.NewMemory()}, 0, 1, nil)
	old := s.openMap(t)
	want := fill(t, old, 100, "saved")
	saved, _ := s.save(t, 1, nil)
	m, _ := restoreInPlace(t, &s, saved)
	_, _, err := old.Get("1")
	for _, err := range []error{err, old.Put("1", []byte("stray")), old.Delete("2")} {
		wantError(t, err, "its attempt has ended")
	}
	wantContent(t, nil, old)
	wantContent(t, want, m)
}

func TestAbortedCheckpointsDoNotGrowTheUndoLog(t *testing.T) {
	s := start(Config{Store: discard{}}, 0, 1, nil)
	m := s.openMap(t)
	fill(t, m, 5000, "saved")
	s.save(t, 1, nil)
	s.Completed(1)
	for id := uint64(2); id < 20; id++ {
		fill(t, m, 5000, strconv.FormatUint(id, 10))
		s.save(t, id, nil)
		s.Aborted(id, nil)
	}
	if changes := len(slices.Collect(m.marks[0].displaced.all())); len(m.marks) != 2 || changes != 5000 {
		t.Fatalf("there are %d marks, and the first has %d changes for 5000 keys", len(m.marks), changes)
	}
}
