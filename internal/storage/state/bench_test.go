package state

import (
	"context"
	"encoding/binary"
	"flag"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
)

var stateMB = flag.Int("state-mb", 200, "the size of the Map in the benchmarks, in millions of bytes")

// discard is a store that keeps nothing.
type discard struct{ storage.Store }

func (discard) Put(_ context.Context, _ string, r io.Reader) error {
	_, err := io.Copy(io.Discard, r)
	return err
}

func sizes(pieces []*api.Piece, fresh []string) (all, added uint64) {
	for _, p := range pieces {
		if all += p.File.Size; slices.Contains(fresh, p.File.Key) {
			added += p.File.Size
		}
	}
	return all, added
}

// large is a Map of 100-byte entries.
type large struct {
	subtask
	m     *Map
	keys  int
	value [88]byte
}

func newLarge(b *testing.B, store storage.Store) *large {
	b.Helper()
	k := NewKeeper(Config{Store: store, Cluster: "c", Job: 1})
	l := &large{subtask: subtask{k, k.Operator("op", KeyGroups{128, 0, 128}, nil)}, keys: *stateMB * 10_000}
	l.m = l.openMap(b)
	for i := range l.keys {
		l.put(b, i, 1)
	}
	return l
}

func (l *large) put(b *testing.B, key int, version uint64) { //nolint:thelper // Helper would cost more than the put
	binary.BigEndian.PutUint64(l.value[:], version)
	if err := l.m.Put(strconv.Itoa(1e9+key), l.value[:]); err != nil {
		b.Fatal(err)
	}
}

// BenchmarkMapCheckpoint changes 1% of the entries for each checkpoint. It measures after 200 of
// them, when compaction has set in. Use -benchtime 300x, which spans whole rounds of compaction.
func BenchmarkMapCheckpoint(b *testing.B) {
	for _, pattern := range []string{"anywhere", "same-keys"} {
		b.Run(pattern, func(b *testing.B) {
			l := newLarge(b, discard{})
			full, _ := sizes(l.save(b, 1, nil))
			l.Completed(1)
			random := rand.New(rand.NewPCG(1, 2))
			id := uint64(1)
			var uploaded, stored uint64
			var files int
			var captures []time.Duration
			step := func() {
				id++
				for i := range l.keys / 100 {
					if pattern == "anywhere" {
						i = random.IntN(l.keys)
					}
					l.put(b, i, id)
				}
				began := time.Now()
				snap := l.Begin(id)
				snap.Seal()
				captures = append(captures, time.Since(began))
				pieces, err := snap.Upload(b.Context())
				must(b, err)
				l.Completed(id)
				all, added := sizes(pieces["op"], snap.NewFiles())
				uploaded, stored, files = uploaded+added, max(stored, all), max(files, len(pieces["op"]))
			}
			for range 200 {
				step()
			}
			uploaded, captures = 0, nil
			for b.Loop() {
				step()
			}
			slices.Sort(captures)
			b.ReportMetric(100*float64(uploaded)/float64(b.N)/float64(full), "upload-%")
			b.ReportMetric(float64(captures[b.N/2])/1e6, "sync-p50-ms")
			b.ReportMetric(float64(captures[b.N-1])/1e6, "sync-max-ms")
			b.ReportMetric(float64(stored)/float64(full), "max-stored/full")
			b.ReportMetric(float64(files), "max-files")
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc)/float64(l.m.live), "heap/full")
		})
	}
}

func BenchmarkMapRestore(b *testing.B) {
	store, err := storage.Open(b.Context(), b.TempDir())
	must(b, err)
	l := newLarge(b, store)
	pieces, _ := l.save(b, 1, nil)
	restore := func(b *testing.B, previous *Keeper) {
		b.Helper()
		k := NewKeeper(Config{Store: store, Previous: previous})
		l.subtask = subtask{k, k.Operator("op", l.op.groups, pieces)}
		if l.m = l.openMap(b); l.m.Len() != l.keys {
			b.Fatalf("restored %d of %d keys", l.m.Len(), l.keys)
		}
	}
	b.Run("from-disk", func(b *testing.B) {
		for b.Loop() {
			restore(b, nil)
		}
	})
	b.Run("one-percent-rolled-back", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			for range l.keys / 100 {
				l.put(b, rand.IntN(l.keys), 2)
			}
			b.StartTimer()
			restore(b, l.Keeper)
		}
	})
}

// BenchmarkExpiry lets a whole checkpointed map expire at once, and reports the longest step of the sweep.
func BenchmarkExpiry(b *testing.B) {
	keys := *stateMB * 10_000
	var steps []time.Duration
	for b.Loop() {
		b.StopTimer()
		clock, k := newClock(), NewKeeper(Config{Store: discard{}})
		s := subtask{k, k.Operator("op", KeyGroups{128, 0, 128}, nil)}
		m := s.openExpiring(b, time.Hour, clock)
		for i := range keys {
			clock.advance(time.Microsecond)
			_ = m.Put(strconv.Itoa(1e9+i), nil)
		}
		s.save(b, 1, nil)
		clock.advance(2 * time.Hour)
		b.StartTimer()
		for m.m.Len() > 0 {
			began := time.Now()
			m.Sweep()
			steps = append(steps, time.Since(began))
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*keys), "ns/key")
	b.ReportMetric(float64(slices.Max(steps))/1e6, "step-max-ms")
}

// BenchmarkTimers fires the earliest timer and sets it again, to a random time.
func BenchmarkTimers(b *testing.B) {
	k := NewKeeper(Config{})
	timers := subtask{k, k.Operator("op", KeyGroups{128, 0, 128}, nil)}.openTimers(b)
	for i := range *stateMB * 10_000 {
		_ = timers.Set(strconv.Itoa(1e9+i), time.Unix(0, rand.Int64N(1e12)))
	}
	for b.Loop() {
		if key, at, ok := timers.Take(); ok {
			_ = timers.Set(key, at.Add(rand.N[time.Duration](1e12)))
		}
	}
}
