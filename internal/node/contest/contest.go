// Package contest decides, on coordd's leader, who should hold each election. It knows the contenders and how long
// each has been silent, which the log does not. It has no goroutine, clock or I/O: its caller feeds it events and
// ticks, and proposes the grants that it returns.
//
// Nothing here bears on safety, which package model/election has. A wrong judgement costs a needless failover.
//
// Start reading at Contest.Decide.
package contest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/election"
	"github.com/coordd/coordd/internal/model/refusal"
)

const (
	// grace is how long a holder has to come back after it has ended its stream.
	grace = 200 * time.Millisecond
	// searchTime is what a holder gets beside its timeout to find a new leader of coordd. It may first wait 3 s for
	// an answer from the old one, if that is frozen.
	searchTime = 4 * time.Second
	// maxStandbySilence keeps a paused standby from winning, which would leave the election idle for its timeout.
	maxStandbySilence = 3 * time.Second

	defaultTimeout = 15 * time.Second
	minTimeout     = 100 * time.Millisecond
	maxTimeout     = time.Hour

	maxContenders = 64
	maxContests   = 2000
)

// ErrResigned ends the streams of a contender that has resigned.
var ErrResigned = errors.New("the contender has resigned")

// Contest holds the contenders of all elections, for one term of leadership. It is not safe for concurrent use.
type Contest struct {
	state  *election.State
	fields map[string]*field
}

// field is the contenders of one election.
type field struct {
	contenders []*Contender // oldest first
	// proposing says that a grant is on its way through the log.
	proposing bool
}

// Contender is a process that has a stream open, or that holds an election.
type Contender struct {
	*api.Contender
	// Err is set once its streams must end.
	Err error

	streams int
	silent  time.Duration
	// graceLeft runs down after it has ended a stream, and dead is set if it has none open by then.
	graceLeft time.Duration
	dead      bool
}

// New begins a term. Every holder starts with its whole timeout, since it has had no leader to talk to: a change of
// coordd's leader is not a change of the holder.
func New(state *election.State) *Contest {
	c := &Contest{state: state, fields: map[string]*field{}}
	for _, name := range state.Names() {
		if holder := state.Grant(name).Holder; holder != nil {
			c.fields[name] = &field{contenders: []*Contender{{Contender: holder, silent: -searchTime}}}
		}
	}
	return c
}

// Idle reports that there is nobody to watch, so that ticks can pause.
func (c *Contest) Idle() bool { return len(c.fields) == 0 }

// Attach notes a new stream of a contender. The caller must Detach it.
func (c *Contest) Attach(name string, who *api.Contender) (*Contender, error) {
	who, err := resolve(who)
	if err = cmp.Or(election.CheckName("the election's name", name), err); err != nil {
		return nil, err
	}
	f := cmp.Or(c.fields[name], &field{})
	contender := f.find(who.Id)
	if contender == nil || contender.Err != nil {
		if len(f.contenders) >= maxContenders || c.fields[name] == nil && len(c.fields) >= maxContests {
			return nil, refusal.New(refusal.Limit, "the limits are %d JobManagers in a Flink cluster, and %d clusters "+
				"that wait or run", maxContenders, maxContests)
		}
		contender = &Contender{Contender: who}
		f.contenders, c.fields[name] = append(f.contenders, contender), f
	}
	contender.streams++
	contender.silent, contender.graceLeft, contender.dead = 0, 0, false
	return contender, nil
}

// resolve checks a contender, and returns a copy with its timeout filled in.
func resolve(who *api.Contender) (*api.Contender, error) {
	timeout := cmp.Or(time.Duration(who.GetTimeoutMillis())*time.Millisecond, defaultTimeout)
	if timeout < minTimeout || timeout > maxTimeout {
		return nil, refusal.New(refusal.Invalid, "the timeout is %s, and must be from %s to %s",
			timeout, minTimeout, maxTimeout)
	}
	who = &api.Contender{
		Id: who.GetId(), Name: cmp.Or(who.GetName(), who.GetId()), TimeoutMillis: uint32(timeout.Milliseconds()),
	}
	return who, cmp.Or(election.CheckName("the contender's id", who.Id), election.CheckName("its name", who.Name))
}

// Detach notes the end of a stream. byItself says that the contender's own connection ended, as it does when its
// process dies. A stream that a follower relayed may have ended with the follower, and proves nothing.
func (c *Contender) Detach(byItself bool) {
	c.streams--
	if byItself {
		c.graceLeft = grace
	}
}

// Renew notes that a contender is alive, and reports whether it has a stream open.
func (c *Contest) Renew(name, id string) bool {
	contender := c.fields[name].find(id)
	if contender == nil {
		return false
	}
	contender.silent = 0
	return contender.streams > 0
}

// Resign takes a contender out of the election.
func (c *Contest) Resign(name, id string) {
	if contender := c.fields[name].find(id); contender != nil {
		contender.Err = ErrResigned
	}
}

// Tick counts time that the leader has spent waiting. The caller leaves out time in which the leader itself was
// stalled, since it could have heard nobody then.
func (c *Contest) Tick(waited time.Duration) {
	for _, f := range c.fields {
		for _, contender := range f.contenders {
			contender.silent += waited
			if contender.graceLeft > 0 {
				contender.graceLeft -= waited
				contender.dead = contender.graceLeft <= 0 && contender.streams == 0
			}
		}
	}
}

// Decide returns the grants to propose now. The caller reports the end of each with Applied.
//
// A holder keeps its election until it resigns, dies or is silent for its timeout. Then the contender that has
// waited longest wins, among those that were heard lately.
func (c *Contest) Decide(now time.Time) []*api.ElectionCommand_Grant {
	var grants []*api.ElectionCommand_Grant
	for _, name := range slices.Sorted(maps.Keys(c.fields)) {
		f := c.fields[name]
		if f.proposing {
			continue
		}
		present := c.state.Grant(name)
		f.contenders = slices.DeleteFunc(f.contenders, func(contender *Contender) bool {
			return contender.Err != nil || contender.streams == 0 && contender.Id != present.Holder.GetId()
		})
		if holder := f.find(present.Holder.GetId()); holder != nil && !holder.dead && holder.silent < holder.timeout() {
			continue
		}
		grant := &api.ElectionCommand_Grant{Election: name, Ends: present.Token, UnixMillis: now.UnixMilli()}
		if i := slices.IndexFunc(f.contenders, (*Contender).canWin); i >= 0 {
			grant.Holder = f.contenders[i].Contender
		}
		switch {
		case grant.Holder != nil || present.Holder != nil:
			f.proposing, grants = true, append(grants, grant)
		case len(f.contenders) == 0:
			delete(c.fields, name)
		}
	}
	return grants
}

// Applied reports what became of a grant. A refusal ends the streams of the election's contenders.
func (c *Contest) Applied(name string, refused error) {
	f := c.fields[name]
	f.proposing = false
	for _, contender := range f.contenders {
		contender.Err = cmp.Or(contender.Err, refused)
	}
}

// Status returns an election with its contenders, or nil if there is none.
func (c *Contest) Status(name string, withRecords bool) *api.ElectionStatus {
	status := c.state.Status(name, withRecords)
	if status == nil || c.fields[name] == nil {
		return status
	}
	for _, contender := range c.fields[name].contenders {
		shown := &api.ContenderStatus{
			Id: contender.Id, Name: contender.Name,
			Attached: contender.streams > 0, SilentMillis: uint32(max(0, contender.silent.Milliseconds())),
		}
		if contender.Id == status.Holder.GetId() {
			status.Holder = shown
		} else if shown.Attached {
			status.Standbys = append(status.Standbys, shown)
		}
	}
	return status
}

// find returns the newest contender with that id, or nil. The field may be nil.
func (f *field) find(id string) *Contender {
	if f != nil {
		for _, contender := range slices.Backward(f.contenders) {
			if contender.Id == id {
				return contender
			}
		}
	}
	return nil
}

func (c *Contender) timeout() time.Duration { return time.Duration(c.TimeoutMillis) * time.Millisecond }

func (c *Contender) canWin() bool {
	return c.streams > 0 && c.silent < min(c.timeout(), maxStandbySilence)
}
