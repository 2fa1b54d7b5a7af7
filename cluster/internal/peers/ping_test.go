package peers

import "testing"

// link plays a leader whose answers take delay waits.
type link struct{ pings }

func newLink(d *delays) *link { return &link{pings{delays: d}} }

func (l *link) answer(waits, delay int) *link {
	for range waits {
		l.waited(max(0, l.unanswered()+2-delay), false)
	}
	return l
}

// waitsUntilSilent returns 0 if the connection is given up first.
func (l *link) waitsUntilSilent() int {
	for waits := 1; l.unanswered() < maxUnanswered; waits++ {
		if l.waited(0, false); l.silent() {
			return waits
		}
	}
	return 0
}

func TestPatienceFollowsTheDelaySeen(t *testing.T) {
	for name, c := range map[string]struct {
		link *link
		want int
	}{
		"prompt":                {newLink(&delays{}).answer(100, 1), 10},
		"slow":                  {newLink(&delays{}).answer(100, 6), 30},
		"slow a moment ago":     {newLink(&delays{}).answer(10, 6).answer(1000, 1), 30},
		"slow a while ago":      {newLink(&delays{}).answer(10, 6).answer(2000, 1), 15},
		"slow long ago":         {newLink(&delays{}).answer(10, 6).answer(4000, 1), 10},
		"too slow to be judged": {newLink(&delays{}).answer(100, 25), 0},
		"new":                   {newLink(&delays{}).answer(trialAnswers-1, 1), 0},
		"after a slow leader":   {newLink(newLink(&delays{}).answer(100, 6).delays).answer(100, 1), 30},
	} {
		if got := c.link.waitsUntilSilent(); got != c.want {
			t.Errorf("%s: the leader is silent after %d waits, want %d", name, got, c.want)
		}
	}
}

func TestAnythingFromTheLeaderEndsItsSilence(t *testing.T) {
	for _, answers := range []int{0, 1} {
		l := newLink(&delays{}).answer(100, 1)
		l.waitsUntilSilent()
		if l.waited(answers, answers == 0); l.silent() {
			t.Errorf("the leader is still silent, with %d answers", answers)
		}
	}
}
