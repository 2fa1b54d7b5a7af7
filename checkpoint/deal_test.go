package checkpoint_test

import (
	"fmt"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
)

func TestKeyGroupsNeverChange(t *testing.T) {
	// XXH64 with seed 0 is 0xef46db3751d8e999 for "" and 0xd24ec4f1a98c6e5b for "a".
	if empty, a := checkpoint.KeyGroup("", 128), checkpoint.KeyGroup("a", 128); empty != 0x19 || a != 0x5b {
		t.Fatal(empty, a)
	}
}

func TestRangesCoverEveryKeyGroupOnceAndAgreeWithItsOwner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		groups := rapid.IntRange(1, 300).Draw(t, "groups")
		parallelism := rapid.IntRange(1, groups).Draw(t, "parallelism")
		next := 0
		for subtask := range parallelism {
			start, end := checkpoint.KeyGroupRange(subtask, groups, parallelism)
			if start != next || end <= start {
				t.Fatalf("subtask %d has [%d, %d)", subtask, start, end)
			}
			for ; next < end; next++ {
				if checkpoint.KeyGroupOwner(next, groups, parallelism) != subtask {
					t.Fatalf("group %d has another owner than %d", next, subtask)
				}
			}
		}
		if next != groups {
			t.Fatalf("%d of %d groups are covered", next, groups)
		}
	})
}

// contents lists, in order, the pieces that count for each key group and for each list element.
func contents(op *api.OperatorState) map[string][]string {
	all := map[string][]string{}
	for _, subtask := range op.Subtasks {
		for _, p := range subtask.Pieces {
			for i := p.Start; i < p.End; i++ {
				at := fmt.Sprint("group ", i)
				if !p.Keyed {
					at = fmt.Sprint("element ", i, " of ", p.Inline)
				}
				all[at] = append(all[at], string(p.Inline))
			}
		}
	}
	return all
}

func TestRescalingAgainAndAgainKeepsAllStateOnceAndInOrder(t *testing.T) {
	const groups = 16
	rapid.Check(t, func(t *rapid.T) {
		op := &api.OperatorState{KeyGroups: groups}
		first := rapid.IntRange(1, groups).Draw(t, "first")
		for i := range first {
			start, end := checkpoint.KeyGroupRange(i, groups, first)
			op.Subtasks = append(op.Subtasks, &api.SubtaskState{Pieces: []*api.Piece{
				{Name: "m", Keyed: true, Start: uint32(start), End: uint32(end), Inline: fmt.Append(nil, "base", i)},
				{Name: "l", End: rapid.Uint32Range(0, 9).Draw(t, "elements"), Inline: fmt.Append(nil, "list", i)},
				{Name: "m", Keyed: true, Start: uint32(start), End: uint32(end), Inline: fmt.Append(nil, "delta", i)},
			}})
		}
		want := contents(op)
		for _, parallelism := range rapid.SliceOfN(rapid.IntRange(1, groups), 1, 4).Draw(t, "parallelisms") {
			next := &api.OperatorState{KeyGroups: groups}
			fewest, most := uint32(1<<31), uint32(0)
			for i, pieces := range checkpoint.Deal(op, parallelism) {
				start, end := checkpoint.KeyGroupRange(i, groups, parallelism)
				var elements uint32
				for _, p := range pieces {
					if !p.Keyed {
						elements += p.End - p.Start
					} else if int(p.Start) < start || int(p.End) > end {
						t.Fatalf("subtask %d got key groups [%d, %d)", i, p.Start, p.End)
					}
				}
				fewest, most = min(fewest, elements), max(most, elements)
				next.Subtasks = append(next.Subtasks, &api.SubtaskState{Pieces: pieces})
			}
			if parallelism != len(op.Subtasks) && most > fewest+1 {
				t.Fatalf("lists have %d to %d elements", fewest, most)
			}
			if op = next; !reflect.DeepEqual(contents(op), want) {
				t.Fatalf("got %v, want %v", contents(op), want)
			}
		}
	})
}
