package task

import (
	"fmt"
	"testing"

	"github.com/coordd/coordd/api"
)

func TestARoundSendsChangesOnlyAgainstAListThatTheEnumeratorHasTaken(t *testing.T) {
	ids := func(splits []*api.Split) (all string) {
		for _, split := range splits {
			all += string(split.Id)
		}
		return all
	}
	var l listing
	for _, round := range []struct {
		number, since uint64
		listed, want  string
	}{
		{1, 0, "abb", "+ab - false"},
		{2, 1, "abc", "+c - true"},
		{3, 2, "bbcd", "+d -a true"},
		{4, 2, "bcde", "+bcde - false"}, // The enumerator gave up on round 3.
		{5, 4, "abcde", "+a - true"},
		{7, 6, "abcde", "+abcde - false"}, // Another subtask answered round 6.
	} {
		var found []*api.Split
		for _, id := range []byte(round.listed) {
			found = append(found, &api.Split{Id: []byte{id}})
		}
		added, gone, changes := l.update(round.number, round.since, found)
		if got := fmt.Sprintf("+%s -%s %t", ids(added), ids(gone), changes); got != round.want {
			t.Errorf("round %d sends %s, want %s", round.number, got, round.want)
		}
	}
}
