package cluster

import "context"

// Linearize returns once the state machine holds all that any node had committed before the call, and all that this
// term had proposed. It fails if ctx or the term ends.
//
// It costs a round trip to a majority, shared with concurrent calls, and writes nothing unless the members or the
// format are changing at that moment. It relies on no clock: a leader can be deposed at any time, without a timeout.
func (t *Term) Linearize(ctx context.Context) error {
	if t.ctx.Err() != nil {
		return errTermEnded
	}
	committed, proposed := t.engine.raft.CommitIndex(), t.lastProposal()
	inTerm, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.ctx, func() { cancel(errTermEnded) })()

	if err := t.confirm(inTerm); err != nil {
		return err
	}
	if proposed != nil {
		select {
		case <-proposed:
		case <-inTerm.Done():
			return context.Cause(inTerm)
		}
	}
	// A change of members or of the format is no proposal, so nothing above has waited for it.
	if t.n.replica.index.Load() < committed {
		return t.commitBarrier(ctx)
	}
	return nil
}

// confirm returns once a majority of the voters has been in this term since the call began. No later leader can have
// been elected before the call then, because one of them would have voted for it.
func (t *Term) confirm(ctx context.Context) error {
	voters := t.n.membership().voters
	followers, needed := without(voters, t.n.self), quorum(len(voters))
	if len(followers) < len(voters) {
		needed-- // This node is one of them.
	}
	if t.n.view() != (view{t.raftTerm, t.n.self}) {
		<-ctx.Done() // The term is about to end.
		return context.Cause(ctx)
	}
	return t.engine.relay.Confirm(ctx, t.raftTerm, followers, needed)
}

// lastProposal returns a channel that is closed once all that has been proposed is applied, or nil if it is already.
func (t *Term) lastProposal() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	pending := t.queued
	if len(pending) == 0 {
		pending = t.inFlight
	}
	if len(pending) == 0 {
		return nil
	}
	last := pending[len(pending)-1]
	if last.barrier == nil {
		last.barrier = make(chan struct{})
	}
	return last.barrier
}
