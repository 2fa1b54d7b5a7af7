package sim

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// reader is a source subtask. The real splits.Set decides what it reads, asks for and reports. A split's position
// is the id of its next record.
type reader struct {
	*operator
	splits *splits.Set
	// reading holds the splits that the set has started and that are not finished.
	reading []*splits.Owned
	// closed holds the positions of finished splits. A real source drops them; here they stay in the state, so that
	// each checkpoint shows what has been read.
	closed []int
	idle   bool
	// seekNumbers are the orders that it knows to be seeks.
	seekNumbers []uint64
}

func (r *reader) ask(request *api.SourceRequest) { r.request(encode(request)) }

func nextRecord(o *splits.Owned) int {
	if o.Position == nil {
		return splitNumber(o.Split.Id) * splitStride
	}
	return unpack(o.Position)[0]
}

func (r *reader) restore(positions []int) {
	for _, next := range positions {
		if next%splitStride == finishedPosition {
			r.closed = append(r.closed, next)
			continue
		}
		number := next / splitStride
		r.splits.Assign([]*api.Split{{Id: splitID(number), Endless: r.attempt.world.splits[number].endless}})
		owned := r.splits.Owned()
		owned[len(owned)-1].Position = pack([]int{next})
	}
}

func (r *reader) start() {
	r.ask(r.splits.Register())
	r.schedule()
}

func (r *reader) schedule() {
	step := r.splits.Schedule()
	for len(step.Interrupt) > 0 {
		r.reading = slices.DeleteFunc(append(r.reading, step.Start...),
			func(o *splits.Owned) bool { return slices.Contains(step.Interrupt, o) })
		for _, o := range step.Interrupt {
			r.splits.Release(o)
		}
		if step.Want != nil {
			r.ask(step.Want)
		}
		step = r.splits.Schedule()
	}
	r.reading, r.idle = append(r.reading, step.Start...), step.Idle
	if step.Want != nil {
		r.ask(step.Want)
	}
}

func (r *reader) handle(payload []byte) {
	var event api.SourceEvent
	must(proto.Unmarshal(payload, &event))
	switch body := event.Body.(type) {
	case *api.SourceEvent_Assign_:
		for _, s := range body.Assign.Splits {
			r.attempt.world.checkAssignment(splitNumber(s.Id))
		}
		r.splits.Assign(body.Assign.Splits)
	case *api.SourceEvent_NoMoreSplits_:
		r.splits.NoMoreSplits()
	case *api.SourceEvent_Discover_:
		r.discover(body.Discover.Round, 0)
	}
	r.schedule()
}

// discover sends a page of splits at a time, children before their parents.
func (r *reader) discover(round uint64, sent int) {
	w := r.attempt.world
	var listed []*api.Split
	for number, s := range slices.Backward(w.splits) {
		if s.source == r.spec.Name && s.appears <= w.now {
			p := &api.Split{Id: splitID(number), Endless: s.endless}
			for _, parent := range s.parents {
				p.After = append(p.After, splitID(parent))
			}
			listed = append(listed, p)
		}
	}
	delay, answers := w.callDelay(100*millisecond, w.spec.DiscoverTimeout, faultDiscoveryHangs)
	if !answers {
		return
	}
	r.attempt.after(delay, func() {
		page := &api.SourceRequest_Discovered{Round: round, Splits: listed[sent:], Last: true}
		if w.strikes(w.rates.discovery, faultDiscovery) {
			page = &api.SourceRequest_Discovered{Round: round, Error: []byte("discovery failed")}
		} else if !w.periodic && len(page.Splits) > 3 {
			page.Splits, page.Last = page.Splits[:3], false
			r.discover(round, sent+3)
		}
		r.ask(&api.SourceRequest{Body: &api.SourceRequest_Discovered_{Discovered: page}})
	})
}

// read emits the next record of some split, or notices its end.
func (r *reader) read() {
	w := r.attempt.world
	i := w.IntN(len(r.reading))
	owned := r.reading[i]
	next := nextRecord(owned)
	if number := next / splitStride; next%splitStride == w.splits[number].length {
		r.reading, r.closed = slices.Delete(r.reading, i, i+1), append(r.closed, number*splitStride+finishedPosition)
		r.splits.Finish(owned)
		r.schedule()
		return
	}
	owned.Position = pack([]int{next + 1})
	r.emit(next)
	if owned.SeekIsDue() {
		r.schedule()
	}
}

func (r *reader) snapshot() *bag {
	for _, report := range r.splits.TakeReports() {
		r.noteSeeks(report)
		r.attempt.acks.AddReport(r.spec.Name, encode(report))
	}
	positions := slices.Clone(r.closed)
	for _, owned := range r.splits.Owned() {
		positions = append(positions, nextRecord(owned))
	}
	return &bag{name: stateSplits, fresh: positions}
}
