package election

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

func grant(t *testing.T, s *State, holder string) uint64 {
	t.Helper()
	cmd := &api.ElectionCommand_Grant{Election: "e", Ends: s.Grant("e").Token}
	if holder != "" {
		cmd.Holder = &api.Contender{Id: holder}
	}
	if _, err := s.Apply(&api.ElectionCommand{Change: &api.ElectionCommand_Grant_{Grant: cmd}}); err != nil {
		t.Fatal(err)
	}
	return s.Grant("e").Token
}

func writeOf(holder string, token, sequence uint64, changes ...*api.ElectionWrite_Change) *api.ElectionCommand {
	return &api.ElectionCommand{Change: &api.ElectionCommand_Write{Write: &api.ElectionWrite{
		Election: "e", Contender: holder, Token: token, Sequence: sequence, Changes: changes,
	}}}
}

func put(key string, size int) *api.ElectionWrite_Change {
	return &api.ElectionWrite_Change{
		Change: &api.ElectionWrite_Change_Put{Put: &api.ElectionRecord{Key: key, Value: make([]byte, size)}},
	}
}

func removePrefix(prefix string) *api.ElectionWrite_Change {
	return &api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_RemovePrefix{RemovePrefix: prefix}}
}

// expect applies a write, and compares its outcome and the keys after it.
func expect(t *testing.T, s *State, cmd *api.ElectionCommand, kind, keys string) {
	t.Helper()
	outcome, _ := s.Apply(cmd)
	var got []string
	for _, r := range s.Records("e", "") {
		got = append(got, r.Key)
	}
	if outcome.Kind.String() != "KIND_"+kind || strings.Join(got, " ") != keys {
		t.Errorf("write %d gave %v and keys %q, want %s and %q", cmd.GetWrite().Sequence, outcome, got, kind, keys)
	}
}

func TestOnlyTheHolderWrites(t *testing.T) {
	s := &State{}
	expect(t, s, writeOf("", 0, 1, put("x", 0)), "FENCED", "")
	first := grant(t, s, "one")
	expect(t, s, writeOf("one", first, 1, put("a/1", 0), put("b", 0), put("a/2", 0)), "DONE", "a/1 a/2 b")
	expect(t, s, writeOf("another", first, 2, removePrefix("")), "FENCED", "a/1 a/2 b")

	second := grant(t, s, "one")
	expect(t, s, writeOf("one", first, 2, removePrefix("")), "FENCED", "a/1 a/2 b")
	expect(t, s, writeOf("one", second, 1, removePrefix("a/")), "DONE", "b")
	expect(t, s, writeOf("one", second, 2, removePrefix("")), "DONE", "")

	if grant(t, s, ""); len(s.Names()) > 0 || s.bytes != 0 {
		t.Errorf("an empty election is kept: %v, %d bytes", s.Names(), s.bytes)
	}
	if again := grant(t, s, "one"); again <= second {
		t.Errorf("token %d follows token %d", again, second)
	}
}

func TestALateCopyOfAWriteHasNoEffect(t *testing.T) {
	s := &State{}
	token := grant(t, s, "one")
	expect(t, s, writeOf("one", token, 1, put("a", 0)), "DONE", "a")
	expect(t, s, writeOf("one", token, 5, removePrefix("a"), put("b", 0)), "DONE", "b")

	reloaded := &State{}
	if err := reloaded.Restore(s.Snapshot()); err != nil {
		t.Fatal(err)
	}
	for _, s := range []*State{s, reloaded} {
		expect(t, s, writeOf("one", token, 5, put("c", 0)), "DONE", "b")
		expect(t, s, writeOf("one", token, 1, put("a", 0)), "OVERTAKEN", "b")
	}
}

func TestAWriteOverTheLimitLosesNothing(t *testing.T) {
	s := &State{}
	token := grant(t, s, "one")
	expect(t, s, writeOf("one", token, 1, put("a", 1)), "DONE", "a")
	changes := []*api.ElectionWrite_Change{removePrefix("")}
	for i := range 10 {
		changes = append(changes, put(fmt.Sprint(i), maxValue))
	}
	expect(t, s, writeOf("one", token, 2, changes...), "OVER_LIMIT", "a")
	expect(t, s, writeOf("one", token, 2, changes[:2]...), "OVER_LIMIT", "a")
	expect(t, s, writeOf("one", token, 3, changes[:10]...), "DONE", "0 1 2 3 4 5 6 7 8")
}

// FuzzApply checks that no command breaks the state, and that a snapshot holds all of it.
func FuzzApply(f *testing.F) {
	publish := &api.ElectionWrite_Change_Publish{Publish: &api.PublishedAddress{Component: "c", Address: "a"}}
	for _, cmd := range []*api.ElectionCommand{
		writeOf("one", 1, 2, put("b", 3), removePrefix("a"), &api.ElectionWrite_Change{Change: publish}),
		{Change: &api.ElectionCommand_Grant_{Grant: &api.ElectionCommand_Grant{Election: "e", Ends: 1}}},
		{Change: &api.ElectionCommand_Delete{Delete: &api.DeleteElectionRequest{Election: "e", RequestId: "r"}}},
		{Change: &api.ElectionCommand_Restore{Restore: &api.ElectionBackup{
			Election: "f", Records: []*api.ElectionRecord{{Key: "k"}},
		}}},
	} {
		data, _ := proto.Marshal(cmd)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cmd := &api.ElectionCommand{}
		if proto.Unmarshal(data, cmd) != nil || !leaderWouldPropose(cmd) {
			return
		}
		s, reloaded := &State{}, &State{}
		expect(t, s, writeOf("one", grant(t, s, "one"), 1, put("a", 1)), "DONE", "a")
		before := s.Snapshot()
		frozen := proto.CloneOf(before)
		_, _ = s.Apply(cmd)
		if err := reloaded.Restore(s.Snapshot()); err != nil {
			t.Fatal(err)
		}
		if !proto.Equal(before, frozen) || reloaded.bytes != s.bytes || !slices.Equal(reloaded.Names(), s.Names()) {
			t.Errorf("an earlier snapshot changed, or %d bytes were reloaded as %d", s.bytes, reloaded.bytes)
		}
	})
}

func leaderWouldPropose(cmd *api.ElectionCommand) bool {
	if w := cmd.GetWrite(); w != nil {
		excess, err := CheckWrite(w)
		return excess == "" && err == nil
	}
	return cmd.GetGrant() == nil || CheckName("it", cmd.GetGrant().Election) == nil
}
