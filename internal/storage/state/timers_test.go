package state

import (
	"maps"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/storage"
)

// timerJob runs Timers against the job's model, which holds each key's time in decimal seconds.
type timerJob struct {
	*job
	timers []*Timers
}

func seconds(at time.Time) string { return strconv.FormatInt(at.Unix(), 10) }

func (j *timerJob) restore(t *rapid.T) {
	j.restart(t)
	j.timers = nil
	for _, s := range j.subtasks {
		j.timers = append(j.timers, s.openTimers(t))
	}
	n := 0
	for _, timers := range j.timers {
		n += timers.Len()
		wantSound(t, timers.m)
	}
	if n != len(j.model) {
		t.Fatalf("%d timers were restored, want %d", n, len(j.model))
	}
}

func (j *timerJob) change(t *rapid.T) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	keys := rapid.SampledFrom([]int{3, 40, 300}).Draw(t, "keys")
	// Long keys fill chunks, and so start the cleaning.
	padding := strings.Repeat("k", rapid.SampledFrom([]int{0, 300, 3000}).Draw(t, "padding"))
	cancels := rapid.SampledFrom([]float64{0, 0.3, 1}).Draw(t, "cancels")
	for range rapid.IntRange(1, 300).Draw(t, "changes") {
		key := strconv.Itoa(random.IntN(keys)) + padding
		timers := j.timers[j.owner(key)]
		at, ok, err := timers.Get(key)
		must(t, err)
		if want, exists := j.model[key]; ok != exists || ok && seconds(at) != want {
			t.Fatalf("key %.10s has the timer %s (%v), want %q", key, seconds(at), ok, want)
		}
		if random.Float64() < cancels {
			delete(j.model, key)
			must(t, timers.Cancel(key))
		} else {
			at := time.Unix(random.Int64N(200)-100, 0)
			j.model[key] = seconds(at)
			must(t, timers.Set(key, at))
		}
	}
}

// fireUntil wants each subtask to give up just the model's timers up to a time, in order.
func (j *timerJob) fireUntil(t *rapid.T, until int64) {
	for _, timers := range j.timers {
		last := int64(math.MinInt64)
		for next, ok := timers.Next(); ok && next.Unix() <= until; next, ok = timers.Next() {
			key, at, fired := timers.Take()
			if !fired {
				continue
			}
			if j.model[key] != seconds(at) || !at.Equal(next) || at.Unix() < last {
				t.Fatalf("key %.10s fired for %s after %d, and its timer is %q", key, seconds(at), last, j.model[key])
			}
			last = at.Unix()
			delete(j.model, key)
		}
	}
	for key, text := range j.model {
		if at, _ := strconv.ParseInt(text, 10, 64); at <= until {
			t.Fatalf("the timer of key %.10s, at %d, has not fired by %d", key, at, until)
		}
	}
}

func TestTimersMatchAModelThroughCrashesAndRescaling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := &timerJob{job: newJob(t)}
		j.restore(t)
		actions := j.leaderActions()
		actions["change"], actions["restore"] = j.change, j.restore
		actions["change and complete"] = func(t *rapid.T) { j.change(t); j.complete(t) }
		actions["change and capture"] = func(t *rapid.T) { j.change(t); j.capture(t) }
		actions["fire"] = func(t *rapid.T) { j.fireUntil(t, rapid.Int64Range(-100, 100).Draw(t, "until")) }
		t.Repeat(actions)
		j.restore(t)
		j.fireUntil(t, math.MaxInt64)
	})
}

func TestACheckpointOfTimersCostsByThoseThatChanged(t *testing.T) {
	const pending, changed = 100_000, 100
	s := start(Config{Store: discard{}}, 0, 1, nil)
	timers := s.openTimers(t)
	for i := range pending {
		must(t, timers.Set(strconv.Itoa(i), time.Unix(int64(i), 0)))
	}
	full, _ := sizes(s.save(t, 1, nil))
	s.Completed(1)
	for i := range changed {
		timers.Take()
		must(t, timers.Set(strconv.Itoa(pending/2+i), time.Unix(pending, 0)))
	}
	if _, added := sizes(s.save(t, 2, nil)); added > 2*full*changed/pending {
		t.Fatalf("%d timers fired and as many moved, and the checkpoint uploaded %d of %d bytes", changed, added, full)
	}
}

func TestTimersThatKeepMovingTakeNoMoreMemory(t *testing.T) {
	s := start(Config{Store: discard{}}, 0, 1, nil)
	timers := s.openTimers(t)
	var early int64
	for round := range uint64(100) {
		for i := range 5000 {
			must(t, timers.Set(strconv.Itoa(i), time.Unix(1e9-int64(round), 0)))
		}
		s.save(t, round+1, nil)
		s.Completed(round + 1)
		if size := timers.m.memory(); round < 20 {
			early = max(early, size)
		} else if size > early*5/4 {
			t.Fatalf("the timers took at most %d bytes at first, and take %d in round %d", early, size, round)
		}
	}
}

func TestATimeThatCannotBeStoredIsRefused(t *testing.T) {
	s := start(Config{}, 0, 1, nil)
	timers := s.openTimers(t)
	own, err := s.op.Timer("own")
	must(t, err)
	for _, at := range []time.Time{{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
		wantError(t, timers.Set("k", at), "use a time from 1678 to 2261")
		wantError(t, own.Set(at), "use a time from 1678 to 2261")
	}
}

func TestEverySubtaskGetsTheEarliestTimerAfterARescale(t *testing.T) {
	var saved [][]*api.Piece
	for i, at := range []int64{7, -5, 0} {
		s := start(Config{}, i, 3, nil)
		timer, err := s.op.Timer("flush")
		must(t, err)
		if at != 0 {
			must(t, timer.Set(time.Unix(at, 0)))
		}
		pieces, _ := s.save(t, 1, nil)
		// An attempt that does not open the timer keeps it.
		pieces, _ = start(Config{}, i, 3, pieces).save(t, 2, nil)
		saved = append(saved, pieces)
	}
	for parallelism, want := range map[int]string{3: "7 -5 none ", 1: "-5 ", 4: "-5 -5 -5 -5 "} {
		got := ""
		for i, pieces := range deal(parallelism, saved...) {
			timer, err := start(Config{}, i, parallelism, pieces).op.Timer("flush")
			must(t, err)
			if at, ok := timer.Get(); ok {
				got += seconds(at) + " "
			} else {
				got += "none "
			}
		}
		if got != want {
			t.Errorf("at parallelism %d the timers are %q, want %q", parallelism, got, want)
		}
	}
}

func TestWhatAnOldLeaderWouldDealWronglyNeedsFormat2(t *testing.T) {
	s := start(Config{Format: format.V1}, 0, 1, nil)
	_, err := s.op.Timer("flush")
	wantError(t, err, "coordd cluster upgrade")
	wantError(t, s.op.DeclareUnion("l"), "coordd cluster upgrade")
}

func TestANameHasOneKindOfState(t *testing.T) {
	opens := map[string]func(*Operator) error{
		"map":       func(op *Operator) error { _, err := op.Map(background, "t"); return err },
		"broadcast": func(op *Operator) error { _, err := op.BroadcastMap(background, "t"); return err },
		"timer":     func(op *Operator) error { _, err := op.Timer("t"); return err },
		"expiring":  func(op *Operator) error { _, err := op.ExpiringMap(background, "t", 1, newClock()); return err },
	}
	cfg := Config{Store: storage.NewMemory()}
	s := start(cfg, 0, 1, nil)
	must(t, s.openTimers(t).Set("k", time.Unix(1, 0)))
	saved, _ := s.save(t, 1, nil)
	for open := range maps.Values(opens) {
		wantError(t, open(s.op), "already open as timers of keys")
		wantError(t, open(start(cfg, 0, 1, saved).op), "saved as timers of keys")
	}
	wantError(t, s.Begin(2).SetList(s.op, "t", nil), "already has timers of keys")
}
