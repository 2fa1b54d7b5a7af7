package fsm

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/reuse"
)

// reusing encodes a completion without the pieces that it has in common with base.
func reusing(t testing.TB, base *api.Checkpoint, cmd *api.Command) []byte {
	t.Helper()
	reuse.LeaveOut(cmd.GetComplete(), base)
	parts, err := Encode(cmd, format.V2)
	if err != nil || len(cmd.GetComplete().Reused) == 0 {
		t.Fatalf("%v reuses nothing: %v", cmd, err)
	}
	return parts[0]
}

func TestACompletionThatReusesPiecesDoesWhatTheWholeOneDoes(t *testing.T) {
	whole, short := started(t), started(t)
	for _, s := range []*State{whole, short} {
		must(t, s, complete(1, 1, "c/1/1/a", "c/1/1/b", "c/1/1/c"))
	}
	for i, keys := range [][]string{
		{"c/1/1/a", "c/1/2/d", "c/1/1/c"}, {"c/1/1/c", "c/1/1/a"}, {"c/1/1/a", "c/1/4/e"}, {"c/1/4/e"},
	} {
		id := uint64(i + 2)
		want := applyAll(t, whole, encodeAt(t, format.V2, complete(1, id, keys...)))
		data := reusing(t, record.Latest(short.Job("j")), complete(1, id, keys...))
		got := applyAll(t, short, [][]byte{data})
		if again := applyAll(t, short, [][]byte{data}); got.Err != nil || again.Err != nil {
			t.Fatal(got.Err, again.Err)
		}
		if fmt.Sprint(got.Garbage) != fmt.Sprint(want.Garbage) || !bytes.Equal(image(t, whole), image(t, short)) {
			t.Fatalf("checkpoint %d gave %v, want %v", id, got, want)
		}
		short = restored(t, image(t, short))
	}
}

func TestReusedPiecesComeFromTheNamedCheckpointOrNone(t *testing.T) {
	s := started(t)
	first := record.Latest(must(t, s, complete(1, 1, "c/1/1/a")).Record)
	must(t, s, complete(1, 2, "c/1/2/b"))
	result := applyAll(t, s, [][]byte{reusing(t, first, complete(1, 3, "c/1/1/a"))})
	if want := complete(1, 3, "c/1/1/a").GetComplete().Checkpoint; !proto.Equal(record.Latest(result.Record), want) {
		t.Fatalf("got %v", result)
	}
	before := image(t, s)
	err := applyAll(t, s, [][]byte{reusing(t, first, complete(1, 4, "c/1/1/a"))}).Err
	if !strings.Contains(fmt.Sprint(err), "not retained") || !bytes.Equal(before, image(t, s)) {
		t.Fatalf("a completion whose base is gone gave %v", err)
	}
}

func TestFormat1TakesNoReusedPieces(t *testing.T) {
	s := started(t)
	cmd := complete(1, 2, "c/1/1/a")
	reuse.LeaveOut(cmd.GetComplete(), record.Latest(must(t, s, complete(1, 1, "c/1/1/a")).Record))
	if _, err := Encode(cmd, format.V1); !strings.Contains(fmt.Sprint(err), "cluster upgrade") {
		t.Errorf("Encode gave %v", err)
	}
	if _, err := s.Apply(encode(t, cmd)); err == nil {
		t.Error("it was applied")
	}
}
