package coordinator

import (
	"errors"
	"fmt"
	"time"

	"github.com/coordd/coordd/api"
)

const (
	firstDiscoveryPause = 100 * time.Millisecond
	maxDiscoveryPause   = 10 * time.Second
	// ticksPerTimeout is how finely a round's age is measured. A round is given up at most one tick late.
	ticksPerTimeout = 10
	// maxDoublings lets the timeout grow to 64 times the job's.
	maxDoublings = 6
)

// Listing is the result of a discovery.
type Listing struct {
	Splits []Split
	// Forget says that finished splits which the listing lacks will not be listed again, so that their ids can go.
	Forget bool
	// Changes says that Splits holds only those that the listing before lacked. With Forget, Gone has the ids which
	// that listing had and this one lacks. Only ListChanges gives such a listing.
	Changes bool
	Gone    []string
}

// DiscoveryRound says that a round of discovery has begun on a subtask, or has ended.
type DiscoveryRound struct {
	Subtask int
	Ended   bool
	// Err is why an ended round failed, or nil.
	Err error
}

// discovery has subtasks list a source's splits, one round at a time. Only a whole list reaches the
// enumerator, so a checkpoint never holds a child without its parent, nor half of a failed round.
type discovery struct {
	source *source
	handle func(Listing) error // nil if no list is wanted
	first  *bool               // what the enumerator said of this discovery, if anything
	// takesChanges is set if handle takes a listing of changes. taken is the round of the last listing that was handled.
	takesChanges bool
	taken        uint64

	asked   bool // whether subtask is working on round
	subtask int
	round   uint64
	listing Listing // the round's pages so far

	pausing bool
	pause   time.Duration

	// One timer serves all rounds. A timer for each could not be cancelled, so with short rounds and a long
	// timeout thousands would be waiting. ticks counts the whole ticks that the present round has lasted.
	ticking bool
	ticks   int
	// doublings rises with each round that runs out of time, until one succeeds. Otherwise a Discover that is only
	// slow would never succeed.
	doublings int
}

func (d *discovery) discover(handle func([]Split) error) {
	d.handle, d.first, d.takesChanges, d.asked = nil, nil, false, false
	if handle != nil {
		d.handle = func(l Listing) error { return handle(l.Splits) }
	}
}

func (d *discovery) list(first bool, handle func(Listing) error) {
	d.handle, d.first, d.takesChanges, d.asked = handle, &first, false, false
}

func (d *discovery) listChanges(first bool, handle func(Listing) error) {
	d.list(first, handle)
	d.takesChanges = true
}

// ask begins a round if one is due, on the first registered subtask from the current one on.
func (d *discovery) ask() error {
	defer d.watch()
	if d.handle == nil || d.asked || d.pausing || d.source.registered == 0 {
		return nil
	}
	for !d.source.readers[d.subtask].registered {
		d.nextSubtask()
	}
	d.asked, d.ticks, d.listing = true, 0, Listing{}
	d.round++
	d.show(DiscoveryRound{})
	discover := &api.SourceEvent_Discover{Round: d.round, First: d.first}
	if d.takesChanges {
		discover.ChangesSince = &d.taken
	}
	return d.source.send(d.subtask, &api.SourceEvent{Body: &api.SourceEvent_Discover_{Discover: discover}})
}

func (d *discovery) show(round DiscoveryRound) {
	if show := d.source.job.ShowDiscovery; show != nil {
		round.Subtask = d.subtask
		show(round)
	}
}

// watch keeps the timer going while a round is open, and fails the round when its time is up. The leader keeps this
// deadline itself, because a worker whose Discover hangs may never say so.
func (d *discovery) watch() {
	timeout, round := d.source.job.DiscoverTimeout, d.round
	if !d.asked || d.ticking || timeout <= 0 {
		return
	}
	d.ticking = true
	d.source.callAsync(Async{Delay: timeout/ticksPerTimeout + 1, Handle: func(error) error {
		d.ticking = false // The source schedules after each handler, and so calls watch again.
		if d.asked && d.round == round {
			if d.ticks++; d.ticks >= ticksPerTimeout<<d.doublings {
				d.fail(fmt.Errorf("subtask %d did not answer within %v", d.subtask, timeout<<d.doublings))
			}
		}
		return nil
	}})
}

// timersCancelled notes that the enumerator has cancelled all async calls, and with them the timers here.
func (d *discovery) timersCancelled() { d.pausing, d.ticking = false, false }

func (d *discovery) nextSubtask() {
	d.asked, d.listing = false, Listing{}
	d.subtask = (d.subtask + 1) % len(d.source.readers)
}

func (d *discovery) subtaskFailed(subtask int) {
	if d.asked && d.subtask == subtask {
		d.show(DiscoveryRound{Ended: true, Err: fmt.Errorf("subtask %d failed before it answered", subtask)})
		d.nextSubtask()
	}
}

// fail ends the round. After a pause, the next subtask is asked.
func (d *discovery) fail(err error) {
	// The worker keeps the same deadline, and its error may come a little before the last tick here.
	if d.ticks >= ticksPerTimeout<<d.doublings/2 {
		d.doublings = min(d.doublings+1, maxDoublings)
	}
	d.pausing, d.pause = true, min(max(2*d.pause, firstDiscoveryPause), maxDiscoveryPause)
	d.source.job.Log.Warn("discovery failed", "subtask", d.subtask, "retry_in", d.pause, "error", err.Error())
	d.show(DiscoveryRound{Ended: true, Err: err})
	d.nextSubtask()
	d.source.callAsync(Async{Delay: d.pause, Handle: func(error) error {
		d.pausing = false
		return nil
	}})
}

// page takes a part of a subtask's answer. Pages of a round that was given up are ignored: mixed into a later
// round they would make a list that never existed, and an enumerator may forget the splits that a list lacks.
func (d *discovery) page(subtask int, page *api.SourceRequest_Discovered) error {
	if !d.asked || subtask != d.subtask || page.GetRound() != d.round {
		return nil
	}
	if len(page.GetError()) > 0 {
		d.fail(errors.New(string(page.GetError())))
		return nil
	}
	for _, split := range page.GetSplits() {
		d.listing.Splits = append(d.listing.Splits, splitOf(split))
	}
	d.listing.Gone = append(d.listing.Gone, stringsOf(page.GetGone())...)
	if !page.GetLast() {
		return nil
	}
	if page.GetChanges() && (!d.takesChanges || d.taken == 0) {
		d.fail(errors.New("it answered with changes, and was asked for the whole list"))
		return nil
	}
	handle, listing := d.handle, d.listing
	listing.Forget, listing.Changes = page.GetForget(), page.GetChanges()
	d.handle, d.asked, d.listing, d.pause, d.doublings, d.taken = nil, false, Listing{}, 0, 0, d.round
	d.show(DiscoveryRound{Ended: true})
	return handle(listing)
}
