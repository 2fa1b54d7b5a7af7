package election

import (
	"cmp"
	"slices"

	"github.com/coordd/coordd/api"
)

// write makes a holder's changes once, however often they are sent.
func (s *State) write(w *api.ElectionWrite) *api.ElectionOutcome {
	old := s.elections[w.Election]
	switch {
	case old == nil || old.Holder == nil || w.Token != old.Token || w.Contender != old.Holder.Id:
		// The id is checked too, because a cluster that was restored from a backup gives the old tokens out again.
		return &api.ElectionOutcome{Kind: api.ElectionOutcome_KIND_FENCED}
	case w.Sequence == old.sequence:
		return old.outcome
	case w.Sequence < old.sequence:
		// A copy of a write may be delayed until the holder has had its answer and has gone on. Applied then, it
		// could bring back a checkpoint whose files are deleted.
		return &api.ElectionOutcome{Kind: api.ElectionOutcome_KIND_OVERTAKEN}
	}
	e := *old
	e.records, e.Addresses = slices.Clone(e.records), slices.Clone(e.Addresses)
	for _, change := range w.Changes {
		e.apply(change)
	}
	e.outcome = &api.ElectionOutcome{Kind: api.ElectionOutcome_KIND_DONE}
	if excess := s.excess(old.bytes, e.bytes); excess != "" {
		// The refusal is kept too. Otherwise a late copy could succeed after the holder was told no.
		e = *old
		e.outcome = OverLimit(excess)
	}
	e.sequence = w.Sequence
	s.keep(w.Election, &e)
	return e.outcome
}

// apply changes a copy that nobody else has seen yet.
func (e *election) apply(c *api.ElectionWrite_Change) {
	switch change := c.Change.(type) {
	case *api.ElectionWrite_Change_Put:
		e.replace(change.Put.Key, false, change.Put)
	case *api.ElectionWrite_Change_Remove:
		e.replace(change.Remove, false)
	case *api.ElectionWrite_Change_RemovePrefix:
		e.replace(change.RemovePrefix, true)
	case *api.ElectionWrite_Change_Publish:
		e.publish(change.Publish)
	}
}

func (e *election) replace(key string, prefix bool, with ...*api.ElectionRecord) {
	from, to := e.find(key, prefix)
	e.bytes += sizeOf(with...) - sizeOf(e.records[from:to]...)
	e.records = slices.Replace(e.records, from, to, with...)
}

func (e *election) publish(a *api.PublishedAddress) {
	at, found := slices.BinarySearchFunc(e.Addresses, a, func(a, b *api.PublishedAddress) int {
		return cmp.Compare(a.Component, b.Component)
	})
	if found {
		e.bytes -= sizeOf(e.Addresses[at])
		e.Addresses = slices.Delete(e.Addresses, at, at+1)
	}
	if a.Address != "" {
		e.bytes += sizeOf(a)
		e.Addresses = slices.Insert(e.Addresses, at, a)
	}
}

// OverLimit is the outcome of a write that is too large, as the sentence explains.
func OverLimit(sentence string) *api.ElectionOutcome {
	return &api.ElectionOutcome{Kind: api.ElectionOutcome_KIND_OVER_LIMIT, Detail: sentence}
}
