// Package splits tracks what a source's subtask owns: which splits, how far each is read, and what it
// must tell their enumerator. It has no lock, clock or I/O, so the simulator drives the same code as a worker.
//
// In every checkpoint a split is in exactly one place: with the enumerator, in one subtask's state, or in a report
// that it is finished. That is why each split is read once. Start reading at [Set]; orders.go obeys split orders.
package splits

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/splitstate"
)

const (
	// MaxPage bounds a page of splits, and leaves room for the message around it.
	MaxPage = api.MaxPayloadSize - 1024
	// splitOverhead covers a split's tag and length in that message.
	splitOverhead = 8
	// maxBackingOff is how many bounded splits may back off before the subtask asks for no more. If all fail alike,
	// it would otherwise take every split of the source.
	maxBackingOff = 8
)

// Owned is a split that the subtask owns.
type Owned struct {
	Split *api.Split
	// Position is where to go on reading. Its reader moves it together with the records before it.
	Position []byte

	// started is set from the start of its reader until that has returned.
	started, finished  bool
	paused, backingOff bool
	// seeksFrom are the positions that seeks wait for.
	seeksFrom [][]byte
}

// Finished reports whether the split was given to [Set.Finish].
func (o *Owned) Finished() bool { return o.finished }

// SetBackingOff keeps the split from being started, or lets it be started again.
func (o *Owned) SetBackingOff(waits bool) { o.backingOff = waits }

// State is the state of a split that is not finished, as people see it.
func (o *Owned) State() api.SplitStatus_State {
	switch {
	case o.paused:
		return api.SplitStatus_STATE_PAUSED
	case o.backingOff:
		return api.SplitStatus_STATE_BACKING_OFF
	case o.started:
		return api.SplitStatus_STATE_READING
	}
	return api.SplitStatus_STATE_WAITING
}

// Set is the splits of one attempt of a subtask.
type Set struct {
	owned []*Owned // in order of assignment
	// unreported are the splits that were finished since the last snapshot.
	unreported []*api.Split
	wanting    bool // a want is open
	noMore     bool // the enumerator has nothing more for this subtask
	// bounded is the bounded split whose reader runs, or nil.
	bounded *Owned
	orders  orderBook
}

// Restore returns the set whose Encode gave these items. They may come from several subtasks.
func Restore(items [][]byte) (*Set, error) {
	s := &Set{}
	for _, item := range items {
		split, position, err := splitstate.Decode(item)
		if err != nil {
			return nil, err
		}
		s.owned = append(s.owned, &Owned{Split: split, Position: position})
	}
	return s, nil
}

// Encode returns the set's state for a snapshot, which must also take its reports.
func (s *Set) Encode() ([][]byte, error) {
	items := make([][]byte, len(s.owned))
	for i, o := range s.owned {
		var err error
		if items[i], err = splitstate.Encode(o.Split, o.Position); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Owned returns the splits that are not finished, in order of assignment. The slice is valid until the set changes.
func (s *Set) Owned() []*Owned { return s.owned }

// Register returns an attempt's first request. The enumerator shares out endless splits by the counts in it.
func (s *Set) Register() *api.SourceRequest {
	register := &api.SourceRequest_Register{}
	for _, o := range s.owned {
		if o.Split.Endless {
			register.Endless++
		}
	}
	return &api.SourceRequest{Body: &api.SourceRequest_Register_{Register: register}}
}

// Assign takes splits from the enumerator. A bounded one answers the open want.
func (s *Set) Assign(splits []*api.Split) {
	s.noMore = false
	for _, split := range splits {
		s.owned = append(s.owned, &Owned{Split: split})
		s.wanting = s.wanting && split.Endless
	}
}

// NoMoreSplits notes that the enumerator has nothing more, until the next Assign.
func (s *Set) NoMoreSplits() { s.noMore = true }

// Finish moves a split from the state to the reports in one step, so that a snapshot holds both changes or neither.
// With only the first the job would wait for the split for ever, and with only the second a restore would read a
// split that counts as finished.
func (s *Set) Finish(o *Owned) {
	s.finish(o)
	s.Release(o)
}

// Release notes that a split's reader has returned, so that the split, or the next bounded one, can be started.
func (s *Set) Release(o *Owned) {
	if o.started = false; s.bounded == o {
		s.bounded = nil
	}
}

func (s *Set) finish(o *Owned) {
	o.finished = true
	s.owned = slices.DeleteFunc(s.owned, func(other *Owned) bool { return other == o })
	s.unreported = append(s.unreported, &api.Split{Id: o.Split.Id, Endless: o.Split.Endless})
}

// Step is what the subtask must do now.
type Step struct {
	// Interrupt are the splits whose readers must emit no more, because an order has paused, moved or skipped them.
	// Call [Set.Release] for each when its reader has returned.
	Interrupt []*Owned
	// Skipped are the splits that an order has finished.
	Skipped []*Owned
	// Start are the splits to begin reading.
	Start []*Owned
	// Want is a request for a bounded split, or nil.
	Want *api.SourceRequest
	// Idle says to tell the leader that the subtask has nothing to read and expects nothing.
	Idle bool
}

// Schedule obeys the orders that are due, and then starts every endless split and one bounded one, of those that are
// neither paused nor backing off. Call it when the attempt begins, after each of the attempt's events, and after
// anything else that changes the set.
func (s *Set) Schedule() Step {
	var step Step
	for _, o := range s.owned {
		moved, skipped := s.orders.obey(o)
		if o.started && (moved || skipped || o.paused) {
			step.Interrupt = append(step.Interrupt, o)
		}
		if skipped {
			step.Skipped = append(step.Skipped, o)
		}
		// What it backs off from may be the very record that a seek has passed.
		o.backingOff = o.backingOff && !moved
	}
	for _, o := range step.Skipped {
		s.finish(o)
	}
	hasBounded, backingOff := false, 0
	for _, o := range s.owned {
		bounded := !o.Split.Endless
		switch {
		case o.paused:
			continue
		case o.backingOff:
			if bounded {
				backingOff++
			}
			continue
		case !o.started && (!bounded || s.bounded == nil):
			o.started, step.Start = true, append(step.Start, o)
			if bounded {
				s.bounded = o
			}
		}
		hasBounded = hasBounded || bounded
	}
	if !hasBounded && !s.wanting && backingOff < maxBackingOff {
		s.wanting = true
		step.Want = &api.SourceRequest{Body: &api.SourceRequest_Want_{Want: &api.SourceRequest_Want{}}}
	}
	step.Idle = s.noMore && len(s.owned) == 0
	return step
}

// TakeReports returns the reports for a snapshot: the orders obeyed since the last one, and the splits finished, in
// pages.
func (s *Set) TakeReports() []*api.SourceReport {
	reports := s.orders.takeReports()
	for page := range Pages(s.unreported) {
		report := &api.SourceReport{}
		for _, split := range page {
			report.Finished = append(report.Finished, split.Id)
			if split.Endless {
				report.Endless++
			}
		}
		reports = append(reports, report)
	}
	s.unreported = nil
	return reports
}

// Pages cuts splits into runs that each fit a payload.
func Pages(splits []*api.Split) iter.Seq[[]*api.Split] {
	return func(yield func([]*api.Split) bool) {
		start, size := 0, 0
		for i, split := range splits {
			next := proto.Size(split) + splitOverhead
			if i > start && size+next > MaxPage {
				if !yield(splits[start:i]) {
					return
				}
				start, size = i, 0
			}
			size += next
		}
		if start < len(splits) {
			yield(splits[start:])
		}
	}
}
