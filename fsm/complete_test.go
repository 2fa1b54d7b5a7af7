package fsm

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

func TestACommitFromASavepointKeepsItsTokenInAnotherCluster(t *testing.T) {
	old := started(t)
	must(t, old, complete(1, 7))
	saved := SavepointOf(old.Job("j"), "c", "p")

	next := started(t)
	first := complete(1, 1)
	body := first.GetComplete()
	body.ClusterId, body.Committables, body.Imported = "other", nil, saved.Outbox
	must(t, next, first)

	want := &api.Commit{Operator: "op", Sink: "c/1/op", Checkpoint: 7, Items: [][]byte{[]byte("x")}}
	for name, s := range map[string]*State{"old": old, "new": next} {
		if got := s.Job("j").Outbox; len(got) != 1 || !proto.Equal(got[0], want) {
			t.Errorf("the %s job commits %v, want %v", name, got, want)
		}
	}
}

func TestADeposedLeadersStateCallsNoLiveFileGarbage(t *testing.T) {
	deposed, current := started(t), started(t)
	for _, s := range []*State{deposed, current} {
		must(t, s, complete(1, 2, "c/1/2/reused"))
	}
	// The deposed leader applies none of this.
	must(t, current, complete(1, 3, "c/1/2/reused", "c/1/3/late"))
	must(t, current, begin(1, 12345))
	id := current.Job("j").FirstId
	live := []string{"c/1/2/reused", "c/1/3/late", fmt.Sprintf("c/1/%d/new", id)}
	must(t, current, complete(2, id, live...))

	for _, key := range live {
		if deposed.Garbage(key) {
			t.Errorf("it would delete %s", key)
		}
	}
	if !deposed.Garbage("c/1/1/aborted") {
		t.Error("it would keep the file of an aborted checkpoint")
	}
}
