package reuse

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coordd/coordd/api"
)

// checkpointOf reads operators between '|', their owners between ',', and one piece from each other byte. Capital
// letters are inline, and the rest are files.
func checkpointOf(id uint64, text string) *api.Checkpoint {
	c := &api.Checkpoint{Id: id}
	for i, owners := range strings.Split(text, "|") {
		op := &api.OperatorState{Name: fmt.Sprint("op", i)}
		for owner, letters := range strings.Split(owners, ",") {
			if owner != coordinator {
				op.Subtasks = append(op.Subtasks, &api.SubtaskState{})
			}
			pieces := piecesOf(op, uint32(owner))
			for _, letter := range []byte(letters) {
				piece := &api.Piece{Name: "s", File: &api.FileHandle{Key: fmt.Sprint(letter)}}
				if 'A' <= letter && letter <= 'Z' {
					piece.File, piece.Inline = nil, []byte{letter}
				}
				*pieces = append(*pieces, piece)
			}
		}
		c.Operators = append(c.Operators, op)
	}
	return c
}

// roundTrip returns the completion as the log holds it, after checking that it gives the checkpoint back.
func roundTrip(t *testing.T, base, next *api.Checkpoint) *api.Command_Complete {
	t.Helper()
	baseBefore := proto.CloneOf(base)
	logged := &api.Command_Complete{Checkpoint: proto.CloneOf(next)}
	LeaveOut(logged, base)
	applied := proto.CloneOf(logged)
	if err := PutBack(applied, base); err != nil {
		t.Fatal(err)
	}
	if !proto.Equal(applied.Checkpoint, next) || !proto.Equal(base, baseBefore) {
		t.Fatalf("%v came back as %v, and the base is now %v", next, applied.Checkpoint, base)
	}
	return logged
}

var cases = []struct {
	base, next, logged string
	runs               int
}{
	{"A,abc,def", "A,abc,def", ",,", 3},
	{",abc", ",abcx", ",x", 1},
	{",abcd", ",bcdx", ",x", 1},
	{",abcde", ",axde", ",x", 2},
	{",abc", ",cab", ",", 2},
	{",ab", ",aab", ",", 2},
	{",ABC", ",AXC", ",X", 2},
	{",ab,cd", ",cd,ab", ",cd,ab", 0},
	{",ab", ",ab,ab|a,b", ",,ab|a,b", 1},
	{",ab,cd|e", ",a", ",", 1},
}

func TestOnlyNewPiecesAreLogged(t *testing.T) {
	for _, c := range cases {
		logged := roundTrip(t, checkpointOf(1, c.base), checkpointOf(2, c.next))
		if !proto.Equal(logged.Checkpoint, checkpointOf(2, c.logged)) || len(logged.Reused) != c.runs {
			t.Errorf("%q after %q is logged as %v", c.next, c.base, logged)
		}
	}
	if first := roundTrip(t, nil, checkpointOf(1, "a,b")); first.Base != 0 || first.Reused != nil {
		t.Errorf("a first checkpoint is logged as %v", first)
	}
}

func TestAPieceThatDiffersInAnyFieldIsLogged(t *testing.T) {
	changed := map[protoreflect.Kind]any{
		protoreflect.StringKind: "other", protoreflect.BytesKind: []byte("other"), protoreflect.BoolKind: true,
		protoreflect.Uint32Kind: uint32(7), protoreflect.Fixed32Kind: uint32(7), protoreflect.Uint64Kind: uint64(7),
	}
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	for _, part := range []func(*api.Checkpoint) protoreflect.Message{
		func(c *api.Checkpoint) protoreflect.Message { return c.Operators[0].Coordinator[0].ProtoReflect() },
		func(c *api.Checkpoint) protoreflect.Message { return c.Operators[0].Coordinator[0].File.ProtoReflect() },
	} {
		base := checkpointOf(1, "a")
		fields := part(base).Descriptor().Fields()
		for i := range fields.Len() {
			next := checkpointOf(2, "a")
			if field := fields.Get(i); field.Message() != nil {
				part(next).Clear(field)
			} else {
				part(next).Set(field, protoreflect.ValueOf(changed[field.Kind()]))
			}
			roundTrip(t, base, next)
		}
		part(base).SetUnknown(unknown)
		roundTrip(t, base, checkpointOf(2, "a"))
	}
}

func TestRunsThatDoNotFitAreRefused(t *testing.T) {
	for name, runs := range map[string][]*api.Command_Reuse{
		"no such operator":        {{Operator: 2, Count: 1}},
		"operator is not in base": {{Operator: 1, Count: 1}},
		"no such subtask":         {{Owner: 3, Count: 1}},
		"subtask is not in base":  {{Owner: 2, Count: 1}},
		"past the base's pieces":  {{Owner: 1, From: 1, Count: 2}},
		"end wraps around":        {{Owner: 1, From: 1<<32 - 1, Count: 2}},
		"past the new pieces":     {{Owner: 1, At: 2, Count: 1}},
		"overlap":                 {{Owner: 1, Count: 2}, {Owner: 1, At: 1, Count: 1}},
	} {
		complete := &api.Command_Complete{Checkpoint: checkpointOf(2, ",x,y|z"), Reused: runs}
		if PutBack(complete, checkpointOf(1, ",ab")) == nil {
			t.Errorf("%s: got %v", name, complete.Checkpoint)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, c := range cases {
		f.Add([]byte(c.base), []byte(c.next))
	}
	f.Fuzz(func(t *testing.T, base, next []byte) {

		roundTrip(t, checkpointOf(1, string(base)), checkpointOf(2, string(next)))
	})
}
