package state

import (
	"cmp"
	"context"
	"io"
	"maps"
	"sync/atomic"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/storage"
)

const testGroups = 16

var background = context.Background()

// failer is what testing.T, testing.B and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// meter counts the files that are read.
type meter struct {
	storage.Store
	gets atomic.Int64
}

func newMeter() *meter { return &meter{Store: storage.NewMemory()} }

func (m *meter) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	m.gets.Add(1)
	return m.Store.Get(ctx, key, offset, length)
}

func keysIn(t failer, store storage.Store) (keys []string) {
	t.Helper()
	must(t, store.List(background, "", func(f storage.Info) error { keys = append(keys, f.Key); return nil }))
	return keys
}

// subtask is an attempt with one operator, named "op".
type subtask struct {
	*Keeper
	op *Operator
}

func start(cfg Config, index, parallelism int, restored []*api.Piece) subtask {
	cfg.Cluster, cfg.Job, cfg.Format = "c", 1, cmp.Or(cfg.Format, format.Highest)
	k := NewKeeper(cfg)
	from, to := checkpoint.KeyGroupRange(index, testGroups, parallelism)
	return subtask{k, k.Operator("op", KeyGroups{testGroups, from, to}, restored)}
}

func (s subtask) openMap(t failer) *Map {
	t.Helper()
	m, err := s.op.Map(background, "m")
	must(t, err)
	return m
}

// save takes a snapshot with what fill adds, and returns its pieces and its new files.
func (s subtask) save(t failer, id uint64, fill func(*Snapshot) error) ([]*api.Piece, []string) {
	t.Helper()
	snap := s.Begin(id)
	if fill != nil {
		must(t, fill(snap))
	}
	snap.Seal()
	pieces, err := snap.Upload(background)
	must(t, err)
	return pieces["op"], snap.NewFiles()
}

func deal(parallelism int, old ...[]*api.Piece) [][]*api.Piece {
	op := &api.OperatorState{KeyGroups: testGroups}
	for _, pieces := range old {
		op.Subtasks = append(op.Subtasks, &api.SubtaskState{Pieces: pieces})
	}
	return checkpoint.Deal(op, parallelism)
}

func wantContent(t failer, want map[string]string, parts ...*Map) {
	t.Helper()
	got, n := map[string]string{}, 0
	for _, m := range parts {
		n += m.Len()
		for key, value := range m.All() {
			got[key] = string(value)
		}
	}
	if n != len(want) || !maps.Equal(got, want) {
		t.Fatalf("the maps count %d keys and hold\n%.20q\nwant\n%.20q", n, got, want)
	}
}

// wantSound checks what a Map's content does not show: the count of live bytes, and that the schedule
// has one entry for each key and none twice.
func wantSound(t failer, parts ...*Map) {
	t.Helper()
	for _, m := range parts {
		scheduled := map[position]int64{}
		for _, q := range m.log.schedule {
			for _, e := range q.entries {
				if _, twice := scheduled[e.at]; twice || !m.log.holds(e.at) {
					t.Fatalf("the schedule has %v twice, or the log does not have it", e)
				}
				scheduled[e.at] = e.time
			}
		}
		var live int64
		for _, x := range m.indexes {
			for _, s := range x.slots {
				if s.hash == 0 {
					continue
				}
				r := parseRecord(m.log.bytes(s.at))
				live += int64(r.size)
				if at, ok := scheduled[s.at]; m.timed && (!ok || at > timeOf(r.value)) {
					t.Fatalf("key %q is scheduled late or not at all", r.key)
				}
			}
		}
		if live != m.live {
			t.Fatalf("the map counts %d live bytes and has %d", m.live, live)
		}
	}
}

// testClock shows the time that the test sets.
type testClock struct{ now time.Time }

func newClock() *testClock { return &testClock{time.Unix(1_800_000_000, 0)} }

func (c *testClock) Now() time.Time          { return c.now }
func (c *testClock) TimerSet(time.Time)      {}
func (c *testClock) advance(d time.Duration) { c.now = c.now.Add(d) }

func (s subtask) openTimers(t failer) *Timers {
	t.Helper()
	timers, err := s.op.Timers(background, "t")
	must(t, err)
	return timers
}

// openExpiring uses the name that openMap does.
func (s subtask) openExpiring(t failer, lifetime time.Duration, clock Clock) *ExpiringMap {
	t.Helper()
	m, err := s.op.ExpiringMap(background, "m", lifetime, clock)
	must(t, err)
	return m
}

// sweepIdle does what a task's loop does for a map that nothing touches.
func sweepIdle(m *ExpiringMap) {
	for at, ok := m.NextSweep(); ok && !at.After(m.clock.Now()); at, ok = m.NextSweep() {
		m.Sweep()
	}
}

func storedBytes(pieces []*api.Piece) (n int) {
	for _, p := range pieces {
		n += len(p.Inline) + int(p.GetFile().GetSize())
	}
	return n
}
