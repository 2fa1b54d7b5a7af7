package enumerator

import (
	"fmt"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
)

func TestARoundWithoutAnAnswerGoesToTheNextSubtaskAndALateAnswerIsIgnored(t *testing.T) {
	r := start(t, setup{parallelism: 2, discoverTimeout: time.Second})
	r.register(0, 0)
	r.register(1, 0)
	r.want(0)
	r.expect("0 discover")
	hung := r.round
	r.must(r.page(0, &api.SourceRequest_Discovered{Splits: []*api.Split{split("half")}}))
	var waited time.Duration
	for len(r.events) == 0 && waited < time.Minute && len(r.timers) > 0 {
		waited += r.timers[0].Delay
		r.fireTimer()
	}
	r.expect("1 discover")
	if waited < time.Second || waited > 1300*time.Millisecond {
		t.Errorf("the next round began after %v", waited)
	}
	r.must(r.page(0, &api.SourceRequest_Discovered{Round: hung, Splits: []*api.Split{split("late")}, Last: true}))
	r.expect()
	r.discovered(1, split("a"))
	r.expect("0 assign a", "0 done", "1 done")
}

func TestOnlyTheFirstDiscoveryOfASourceSaysSo(t *testing.T) {
	s := setup{parallelism: 1, everyMillis: 1}
	wantFirst := func(r *rig, want bool) {
		t.Helper()
		if r.first == nil || *r.first != want {
			t.Fatalf("first is not %v", want)
		}
	}
	r := start(t, s)
	r.register(0, 0)
	r.must(r.page(0, &api.SourceRequest_Discovered{Error: []byte("denied")}))
	r.fireTimer()
	wantFirst(r, true)
	r.discovered(0)
	r.fireTimer()
	wantFirst(r, false)
	s.checkpoint, s.state = 1, r.snapshot(1)
	r = start(t, s)
	r.register(0, 0)
	wantFirst(r, false)
}

func TestForgettingKeepsTheStateFlatAndOnlyDropsWhatIsFinishedAndUnlisted(t *testing.T) {
	s := setup{parallelism: 1, everyMillis: 1}
	r := start(t, s)
	r.register(0, 0)
	list := func(splits ...*api.Split) {
		r.must(r.page(0, &api.SourceRequest_Discovered{Splits: splits, Last: true, Forget: true}))
		r.fireTimer()
	}
	list(endless("kept"), endless("unfinished"))
	r.report(0, 1, "kept")
	var sizes []int
	for round := range 4 {
		splits := []*api.Split{endless("kept")}
		for i := range 500 {
			splits = append(splits, endless(fmt.Sprint(round, "/", i)))
		}
		list(splits...)
		r.snapshot(uint64(2*round + 1))
		for _, split := range splits[1:] {
			r.report(0, 1, string(split.Id))
		}
		list(endless("kept"))
		s.checkpoint = uint64(2*round + 2)
		s.state = r.snapshot(s.checkpoint)
		size := 0
		for _, piece := range s.state {
			size += len(piece)
		}
		sizes = append(sizes, size)
	}
	if sizes[3] != sizes[0] || sizes[0] > 50 {
		t.Errorf("the state's sizes were %v", sizes)
	}
	r = start(t, s)
	r.register(0, 0)
	list(endless("kept"), endless("unfinished"), endless("3/7"))
	r.expect("0 discover", "0 assign 3/7", "0 discover")
}

func TestAListingOfChangesForgetsOnlyWhatIsGoneAndFinished(t *testing.T) {
	r := start(t, setup{parallelism: 1, everyMillis: 1})
	r.register(0, 0)
	changes := func(gone []string, splits ...*api.Split) {
		page := &api.SourceRequest_Discovered{Splits: splits, Last: true, Forget: true, Changes: true}
		for _, id := range gone {
			page.Gone = append(page.Gone, []byte(id))
		}
		r.must(r.page(0, page))
		r.fireTimer()
	}
	r.discovered(0, endless("listed"), endless("back"), endless("gone"))
	r.fireTimer()
	changes([]string{"back", "gone"})
	changes(nil, endless("back"))
	r.report(0, 3, "listed", "back", "gone")
	changes(nil)
	r.events = nil
	r.discovered(0, endless("listed"), endless("back"), endless("gone"))
	r.expect("0 assign gone")
}
