package state

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/coordd/coordd/internal/storage"
)

// charged is an attempt with an account, which ends when the budget fails it.
func charged(t *testing.T, budget *Budget, cfg Config) (Config, context.Context, context.CancelFunc) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cfg.Account = budget.Open(ctx, func(err error) error { cancel(); return err })
	return cfg, ctx, cancel
}

func TestTheBudgetNamesTheLargestStatesOfAllTasks(t *testing.T) {
	budget := NewBudget(4 << 20)
	cfg, _, _ := charged(t, budget, Config{})
	k := NewKeeper(cfg)
	big, err := k.Operator("dedup", KeyGroups{1, 0, 1}, nil).Map(background, "seen")
	must(t, err)
	must(t, big.Put("k", make([]byte, 3<<20)))

	cfg, ctx, _ := charged(t, budget, Config{})
	m := start(cfg, 0, 1, nil).openMap(t)
	for i := 0; err == nil && i < 2000; i++ {
		err = m.Put(strconv.Itoa(i), make([]byte, 1000))
	}
	wantError(t, err, `over its budget of 4.0 MiB`)
	wantError(t, err, `with 3.0 MiB in state "seen" of operator "dedup", `)
	wantError(t, err, `in state "m" of operator "op"`)
	if !errors.Is(err, ErrOverBudget) || ctx.Err() == nil || m.Len() < 700 {
		t.Fatalf("after %d keys the error is %v, and the attempt's is %v", m.Len(), err, ctx.Err())
	}
}

func TestAnAttemptThatHasEndedDoesNotCount(t *testing.T) {
	budget := NewBudget(4 << 20)
	for range 20 {
		cfg, _, end := charged(t, budget, Config{})
		must(t, start(cfg, 0, 1, nil).openMap(t).Put("k", make([]byte, 3<<20)))
		end()
	}
}

func TestARestoreOverTheBudgetStopsDownloading(t *testing.T) {
	store := newMeter()
	s := start(Config{Store: store}, 0, 1, nil)
	fill(t, s.openMap(t), 64, string(make([]byte, 200<<10)))
	saved, _ := s.save(t, 1, nil)
	cfg, _, _ := charged(t, NewBudget(1<<20), Config{Store: store})
	_, err := start(cfg, 0, 1, saved).op.Map(background, "m")
	if !errors.Is(err, ErrOverBudget) || int(store.gets.Load()) >= len(saved) {
		t.Fatalf("after %d of %d files the error is %v", store.gets.Load(), len(saved), err)
	}
}

func TestAListCountsAgainstTheBudget(t *testing.T) {
	cfg, _, _ := charged(t, NewBudget(1000), Config{Store: storage.NewMemory()})
	s := start(cfg, 0, 1, nil)
	wantError(t, s.Begin(1).SetList(s.op, "l", [][]byte{make([]byte, 2000)}), `in state "l" of operator "op"`)
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTheSizeThatIsChargedIsTheHeapThatIsUsed(t *testing.T) {
	before := heapInUse()
	s := start(Config{Store: discard{}}, 0, 1, nil)
	timers := s.openTimers(t)
	for round := range uint64(4) {
		for i := range 100_000 {
			must(t, timers.Set(strconv.Itoa(i), time.Unix(int64(round), 0)))
		}
		s.save(t, round+1, nil)
		s.Completed(round + 1)
	}
	if used, size := heapInUse()-before, timers.m.memory(); size < used*9/10 || size > used*11/10 {
		t.Fatalf("the timers are charged %d bytes and use %d", size, used)
	}
}
