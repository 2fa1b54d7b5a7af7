package state

import (
	"bytes"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage"
)

// rescaleOften calls open for each subtask of a run of attempts at random parallelisms, each of which
// restores the last one's checkpoint. Some attempts open nothing.
func rescaleOften(t *rapid.T, open func(s subtask, round, index, parallelism int) func(*Snapshot) error) {
	cfg := Config{Store: storage.NewMemory(), InlineLimit: rapid.SampledFrom([]int{0, 2000}).Draw(t, "inline limit")}
	var saved [][]*api.Piece
	var old []subtask
	for attempt, round := 0, 0; round < 4; attempt++ {
		parallelism := rapid.IntRange(1, 7).Draw(t, "parallelism")
		opens := attempt > 6 || rapid.Bool().Draw(t, "opens")
		dealt, previous := deal(parallelism, saved...), old
		saved, old = nil, nil
		for i, pieces := range dealt {
			if cfg.Previous = nil; i < len(previous) {
				cfg.Previous = previous[i].Keeper
			}
			s := start(cfg, i, parallelism, pieces)
			var fill func(*Snapshot) error
			if opens {
				fill = open(s, round, i, parallelism)
			}
			pieces, _ = s.save(t, uint64(attempt+1), fill)
			saved, old = append(saved, pieces), append(old, s)
		}
		if opens {
			round++
		}
	}
}

func TestEverySubtaskGetsAWholeBroadcastMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rescaleOften(t, func(s subtask, round, index, _ int) func(*Snapshot) error {
			m, err := s.op.BroadcastMap(background, "m")
			must(t, err)
			// Each copy names its writer in all values, so a mixture of two copies would show.
			writer, _, _ := m.Get("0")
			want := map[string]string{}
			for i := range 20 * round {
				want[strconv.Itoa(i)] = string(writer)
			}
			if len(writer) > 0 {
				want["only in "+string(writer)] = ""
			}
			wantContent(t, want, m)
			must(t, m.Delete("only in "+string(writer)))
			must(t, m.Put("only in "+strconv.Itoa(index), nil))
			fill(t, m, 20*(round+1), strconv.Itoa(index))
			return nil
		})
	})
}

func TestEverySubtaskGetsEachItemOfAUnionListOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		written := map[int][][]byte{}
		rescaleOften(t, func(s subtask, round, index, _ int) func(*Snapshot) error {
			must(t, s.op.DeclareUnion("l"))
			got, err := s.op.List(background, "l")
			must(t, err)
			want := written[round-1]
			slices.SortFunc(got, bytes.Compare)
			if slices.SortFunc(want, bytes.Compare); !slices.EqualFunc(got, want, bytes.Equal) {
				t.Fatalf("subtask %d got %.8q, want %.8q", index, got, want)
			}
			own := rapid.SliceOfN(rapid.SampledFrom([][]byte{{1}, {2}, make([]byte, 300)}), 0, 3).Draw(t, "items")
			written[round] = append(written[round], own...)
			return func(snap *Snapshot) error { return snap.SetList(s.op, "l", own) }
		})
	})
}

func TestAListAndAUnionListAreNotMistakenForEachOther(t *testing.T) {
	cfg := Config{InlineLimit: 1000}
	for _, union := range []bool{false, true} {
		s := start(cfg, 0, 1, nil)
		s.op.unions["l"] = union
		saved, _ := s.save(t, 1, s.list("item"))
		s = start(cfg, 0, 1, saved)
		s.op.unions["l"] = !union
		_, err := s.op.List(background, "l")
		wantError(t, err, "give the new state another name")
	}
}

func TestAUnionListThatAnOldWorkerPassedOnIsDealtOnce(t *testing.T) {
	s := start(Config{InlineLimit: 1000}, 0, 1, nil)
	must(t, s.op.DeclareUnion("l"))
	saved, _ := s.save(t, 1, s.list("item"))
	if dealt := deal(2, saved, saved); len(dealt[0]) != 1 || len(dealt[1]) != 1 {
		t.Fatalf("the subtasks got %v", dealt)
	}
}

func TestALargeUnionListIsNotTakenForInline(t *testing.T) {
	s := start(Config{InlineLimit: 10_000}, 0, 1, nil)
	must(t, s.op.DeclareUnion("l"))
	for size, want := range map[int]bool{10: true, maxUnionInline: false} {
		snap := s.Begin(uint64(size))
		must(t, snap.SetList(s.op, "l", [][]byte{make([]byte, size)}))
		if snap.Seal(); snap.FitsInline() != want {
			t.Errorf("an item of %d bytes fits inline: %v", size, !want)
		}
	}
}
