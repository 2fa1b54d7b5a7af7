package state

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
)

const lifetime = 10 * time.Second

// expiryJob runs ExpiringMaps against the job's model, which holds the time of each key's last Put,
// a space and the value. It never forgets a key by itself.
type expiryJob struct {
	*job
	clock    *testClock
	expiring []*ExpiringMap
}

func (j *expiryJob) expected(key string) (string, bool) {
	stamp, value, ok := strings.Cut(j.model[key], " ")
	put, _ := strconv.ParseInt(stamp, 10, 64)
	if !ok || j.clock.now.Sub(time.Unix(put, 0)) >= lifetime {
		return "", false
	}
	return value, true
}

func (j *expiryJob) visible() map[string]string {
	want := map[string]string{}
	for key := range j.model {
		if value, ok := j.expected(key); ok {
			want[key] = value
		}
	}
	return want
}

func (j *expiryJob) restore(t *rapid.T) {
	j.restart(t)
	j.expiring = nil
	for i, s := range j.subtasks {
		j.expiring = append(j.expiring, s.openExpiring(t, lifetime, j.clock))
		wantSound(t, j.expiring[i].m)
	}
}

func (j *expiryJob) change(t *rapid.T) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	keys := rapid.SampledFrom([]int{3, 40, 300}).Draw(t, "keys")
	size := rapid.SampledFrom([]int{1, 300, 20_000}).Draw(t, "size")
	for range rapid.IntRange(1, 200).Draw(t, "changes") {
		key := strconv.Itoa(random.IntN(keys))
		m := j.expiring[j.owner(key)]
		switch n := random.IntN(40); {
		case n == 0:
			j.clock.advance(time.Second)
		case n < 5:
			delete(j.model, key)
			must(t, m.Delete(key))
		case n < 15:
			got, ok, err := m.Get(key)
			must(t, err)
			if want, exists := j.expected(key); ok != exists || string(got) != want {
				t.Fatalf("key %s has %.20q (%v), want %.20q (%v)", key, got, ok, want, exists)
			}
		default:
			value := strings.Repeat(string(rune('a'+random.IntN(26))), 1+random.IntN(size))
			j.model[key] = seconds(j.clock.now) + " " + value
			must(t, m.Put(key, []byte(value)))
		}
	}
}

func contentOf(parts ...*ExpiringMap) map[string]string {
	got := map[string]string{}
	for _, m := range parts {
		for key, value := range m.All() {
			got[key] = string(value)
		}
	}
	return got
}

func (j *expiryJob) readAll(t *rapid.T) {
	if got, want := contentOf(j.expiring...), j.visible(); !maps.Equal(got, want) {
		t.Fatalf("the maps hold\n%.20q\nwant\n%.20q", got, want)
	}
}

func (j *expiryJob) count(t *rapid.T, size func(*ExpiringMap) int) {
	n := 0
	for _, m := range j.expiring {
		n += size(m)
	}
	if want := len(j.visible()); n != want {
		t.Fatalf("the maps have %d keys, want %d", n, want)
	}
}

func TestExpiryMatchesAModelThroughCrashesAndRescaling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := &expiryJob{job: newJob(t), clock: newClock()}
		j.restore(t)
		actions := j.leaderActions()
		actions["change"], actions["restore"], actions["read all"] = j.change, j.restore, j.readAll
		actions["change and complete"] = func(t *rapid.T) { j.change(t); j.complete(t) }
		actions["count"] = func(t *rapid.T) { j.count(t, (*ExpiringMap).Len) }
		actions["wait"] = func(t *rapid.T) { j.clock.advance(time.Duration(rapid.IntRange(1, 8).Draw(t, "s")) * time.Second) }
		actions["idle"] = func(t *rapid.T) {
			j.clock.advance(sweepDelay)
			j.count(t, func(m *ExpiringMap) int { sweepIdle(m); return m.m.Len() })
			j.clock.advance(time.Second - sweepDelay)
		}
		t.Repeat(actions)
		j.restore(t)
		j.readAll(t)
	})
}

func TestAnIdleMapLeavesMemoryAndTheCheckpointInShortSteps(t *testing.T) {
	clock, s := newClock(), start(Config{Store: discard{}}, 0, 1, nil)
	m := s.openExpiring(t, lifetime, clock)
	const keys = 50_000
	for i := range keys {
		must(t, m.Put(strconv.Itoa(i), []byte("value")))
	}
	s.save(t, 1, nil)
	s.Completed(1)
	full := m.m.memory()

	clock.advance(lifetime + sweepDelay)
	if m.Sweep(); m.m.Len() != keys-sweepSteps {
		t.Fatalf("one sweep left %d of %d keys", m.m.Len(), keys)
	}
	sweepIdle(m)
	if pieces, _ := s.save(t, 2, nil); len(pieces) > 0 {
		t.Fatalf("the checkpoint still has %d bytes", storedBytes(pieces))
	}
	s.Completed(2)
	if s.save(t, 3, nil); m.m.memory() > full/20 {
		t.Fatalf("the map still takes %d of %d bytes", m.m.memory(), full)
	}
}

func TestNewKeysAtASteadyRateTakeSteadyRoom(t *testing.T) {
	clock, s := newClock(), start(Config{Store: discard{}}, 0, 1, nil)
	m := s.openExpiring(t, lifetime, clock)
	var memory, stored [2]int
	for second := range 120 {
		for i := range 2000 {
			clock.advance(time.Second / 2000)
			must(t, m.Put(strconv.Itoa(1e6+second*2000+i), nil))
		}
		pieces, _ := s.save(t, uint64(second+1), nil)
		s.Completed(uint64(second + 1))
		half := second / 60
		memory[half], stored[half] = max(memory[half], int(m.m.memory())), max(stored[half], storedBytes(pieces))
	}
	if memory[1] > memory[0]*11/10 || stored[1] > stored[0]*11/10 {
		t.Fatalf("from the first six lifetimes to the next, memory went %v and storage %v", memory, stored)
	}
}

func TestAKeyThatWasFoundGoneStaysGone(t *testing.T) {
	cfg, clock := Config{Store: storage.NewMemory()}, newClock()
	s := start(cfg, 0, 1, nil)
	m := s.openExpiring(t, lifetime, clock)
	must(t, m.Put("old", []byte("1")))
	clock.advance(lifetime - 1)
	must(t, m.Put("new", []byte("2")))
	clock.advance(1)
	if _, ok, _ := m.Get("old"); ok {
		t.Fatal("an expired key was read")
	}
	saved, _ := s.save(t, 1, nil)
	clock.advance(2 * lifetime)
	got := contentOf(start(cfg, 0, 1, saved).openExpiring(t, time.Hour, clock))
	if !maps.Equal(got, map[string]string{"new": "2"}) {
		t.Fatalf("with a longer lifetime the map holds %q", got)
	}
}

func TestAMapOfTheFirstReleaseGainsAnExpiryAndLosesIt(t *testing.T) {
	cfg, clock := Config{Store: storage.NewMemory()}, newClock()
	want := map[string]string{"kept": "second", "": "", "long": string(make([]byte, 200))}
	// An attempt that does not open it moves the old bytes to a file, which must not be reused.
	s := start(cfg, 0, 1, []*api.Piece{mapPiece("m", golden(t, "v1.map"), 0)})
	saved, _ := s.save(t, 1, nil)

	s = start(cfg, 0, 1, saved)
	s.openExpiring(t, lifetime, clock)
	cfg.Previous = s.Keeper // a failure before the first checkpoint
	s = start(cfg, 0, 1, saved)
	s.openExpiring(t, lifetime, clock)
	saved, _ = s.save(t, 2, nil)

	cfg.Previous = nil
	clock.advance(lifetime - 1)
	m := start(cfg, 0, 1, saved).openExpiring(t, lifetime, clock)
	if got := contentOf(m); !maps.Equal(got, want) {
		t.Fatalf("just before the end of their lifetime, the keys are %.20q", got)
	}
	if clock.advance(1); m.Len() > 0 {
		t.Fatalf("%d keys outlive their lifetime", m.Len())
	}

	s = start(cfg, 0, 1, saved)
	wantContent(t, want, s.openMap(t))
	saved, _ = s.save(t, 3, nil)
	wantContent(t, want, start(cfg, 0, 1, saved).openMap(t))
}

func TestVersion2IsWhatATimedMapWritesAndReads(t *testing.T) {
	const want = "CDMP\x00\x00\x00\x02" +
		"\x02\x09a\x98\xfa\xe2\x76\x93\xb4\x00\x00x" + "\x02\x08b\x98\xfa\xe2\x76\x93\xb4\x00\x00" + "\x03\x00b"
	s := start(Config{InlineLimit: 1000}, 0, 1, nil)
	m := s.openExpiring(t, lifetime, newClock())
	must(t, m.Put("a", []byte("x")))
	must(t, m.Put("b", nil))
	must(t, m.Delete("b"))
	must(t, m.Put("pad", make([]byte, 50))) // so that nothing is cleaned
	saved, _ := s.save(t, 1, nil)
	if !bytes.HasPrefix(saved[0].Inline, []byte(want)) || string(saved[0].Meta) != "me" {
		t.Fatalf("the piece has the meta %q and holds %q", saved[0].Meta, saved[0].Inline)
	}
	m = start(Config{}, 0, 1, []*api.Piece{mapPiece("me", []byte(want), 0)}).openExpiring(t, lifetime, newClock())
	if got := contentOf(m); !maps.Equal(got, map[string]string{"a": "x"}) {
		t.Fatalf("the map holds %q", got)
	}
}

// Whatever can be read as a timed map expires whole, and can be read without its times.
func FuzzTimedMap(f *testing.F) {
	f.Add([]byte("CDMP\x00\x00\x00\x02\x02\x09a\x98\xfa\xe2\x76\x93\xb4\x00\x00x\x03\x00b"))
	f.Add([]byte("CDMP\x00\x00\x00\x02\x02\x01ax"))
	f.Fuzz(func(t *testing.T, data []byte) {
		pieces := []*api.Piece{mapPiece("me", data, 0)}
		m, err := start(Config{}, 0, 1, pieces).op.ExpiringMap(background, "m", lifetime, newClock())
		if err != nil {
			return
		}
		wantSound(t, m.m)
		if plain := start(Config{}, 0, 1, pieces).openMap(t); plain.Len() != m.m.Len() {
			t.Fatalf("%d keys became %d without their times", m.m.Len(), plain.Len())
		}
		for len(m.m.log.schedule) > 0 {
			m.m.takeEarliest()
		}
		wantContent(t, nil, m.m)
	})
}
