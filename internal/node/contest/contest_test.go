package contest

import (
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/election"
)

type scene struct {
	*testing.T
	*Contest
}

// start has "one" hold the election, and "two" and "three" wait.
func start(t *testing.T) (scene, *Contender) {
	s := scene{t, New(&election.State{})}
	one := s.attach("one")
	s.pass(0, "one")
	s.attach("two")
	s.attach("three")
	return s, one
}

func (s scene) attach(id string) *Contender {
	contender, err := s.Attach("e", &api.Contender{Id: id})
	if err != nil {
		s.Fatal(err)
	}
	return contender
}

// pass lets time go by, at the end of which the named contenders renew, and checks who then holds the election.
func (s scene) pass(d time.Duration, holder string, renewing ...string) {
	s.Helper()
	s.Tick(d)
	for _, id := range renewing {
		s.Renew("e", id)
	}
	for _, grant := range s.Decide(time.Time{}) {
		_, err := s.state.Apply(&api.ElectionCommand{Change: &api.ElectionCommand_Grant_{Grant: grant}})
		s.Applied("e", err)
	}
	if got := s.state.Grant("e").Holder.GetId(); got != holder {
		s.Fatalf("%q holds the election, want %q", got, holder)
	}
}

func TestAHolderThatEndsItsStreamHasOnlyTheGrace(t *testing.T) {
	s, one := start(t)
	one.Detach(true)
	s.pass(grace-1, "one")
	one = s.attach("one")
	s.pass(time.Second, "one")
	one.Detach(true)
	s.pass(grace, "two")
}

func TestARelayedStreamsEndProvesNothing(t *testing.T) {
	s, one := start(t)
	// The holder moves from a direct stream to a relayed one, which later breaks.
	s.attach("one")
	one.Detach(true)
	s.pass(grace, "one")
	one.Detach(false)
	s.pass(defaultTimeout-grace-1, "one", "two")
	s.pass(1, "two")
}

func TestAPausedStandbyDoesNotWin(t *testing.T) {
	s, _ := start(t)
	s.pass(defaultTimeout, "three", "three")
	s.pass(defaultTimeout, "")
	s.pass(0, "two", "two")
}

func TestANewLeaderGivesTheHolderItsWholeTimeout(t *testing.T) {
	s, _ := start(t)
	s.pass(defaultTimeout-1, "one")
	s.Contest = New(s.state)
	s.attach("two")
	s.pass(searchTime+defaultTimeout-1, "one", "two")
	s.pass(1, "two")
	s.Resign("e", "two")
	s.pass(0, "")
	if s.pass(0, ""); !s.Idle() {
		t.Error("an election with no contender is still watched")
	}
}
