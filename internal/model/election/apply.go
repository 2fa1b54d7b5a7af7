package election

import (
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/refusal"
)

// keptRequests bounds State.requests.
const keptRequests = 256

// Apply applies a command. Only a write has an outcome. An error is a refusal, and nothing has changed.
func (s *State) Apply(cmd *api.ElectionCommand) (*api.ElectionOutcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch change := cmd.Change.(type) {
	case *api.ElectionCommand_Grant_:
		return nil, s.grant(change.Grant)
	case *api.ElectionCommand_Write:
		return s.write(change.Write), nil
	case *api.ElectionCommand_Delete:
		return nil, s.delete(change.Delete)
	case *api.ElectionCommand_Restore:
		return nil, s.restore(change.Restore)
	}
	return nil, refusal.New(refusal.Invalid, "the election's command has no change")
}

func (s *State) grant(cmd *api.ElectionCommand_Grant) error {
	old := s.elections[cmd.Election]
	if old == nil {
		if err := s.checkRoom(); err != nil {
			return err
		}
		old = &election{}
	}
	if old.Token != cmd.Ends {
		return refusal.New(refusal.Conflict, "the grant of token %d has already ended", cmd.Ends)
	}
	// Only the records outlast a grant. The next holder publishes its own addresses, and numbers its writes from 1.
	e := &election{records: old.records, bytes: old.bytes - sizeOf(old.Addresses...)}
	if cmd.Holder != nil {
		s.lastToken++
		e.Grant = Grant{Holder: cmd.Holder, Token: s.lastToken, UnixMillis: cmd.UnixMillis}
	}
	s.keep(cmd.Election, e)
	return nil
}

func (s *State) delete(cmd *api.DeleteElectionRequest) error {
	e := s.elections[cmd.Election]
	switch {
	case s.answered(cmd.RequestId):
		return nil
	case e == nil:
		return NotFound(cmd.Election)
	case e.Holder != nil:
		return InUse(cmd.Election, e.Holder.Name)
	}
	s.keep(cmd.Election, &election{})
	s.remember(cmd.RequestId)
	return nil
}

// restore creates an election with all its records at once. A holder that found only some of them could start a job
// from an older checkpoint, or from none.
func (s *State) restore(cmd *api.ElectionBackup) error {
	switch {
	case s.answered(cmd.RequestId):
		return nil
	case s.elections[cmd.Election] != nil:
		return refusal.New(refusal.Conflict,
			"there is already a Flink cluster %q; stop its JobManagers, and remove it with `coordd flink delete`",
			cmd.Election)
	}
	if err := s.checkRoom(); err != nil {
		return err
	}
	if err := CheckBackup(cmd); err != nil {
		return err
	}
	e := &election{records: cmd.Records, bytes: sizeOf(cmd.Records...)}
	if excess := s.excess(0, e.bytes); excess != "" {
		return refusal.New(refusal.Limit, "%s", excess)
	}
	s.keep(cmd.Election, e)
	s.remember(cmd.RequestId)
	return nil
}

// keep replaces an election, or drops it if it has neither a holder nor a record.
func (s *State) keep(name string, e *election) {
	if old := s.elections[name]; old != nil {
		s.bytes -= old.bytes
		delete(s.elections, name)
	}
	if e.Holder == nil && len(e.records) == 0 {
		return
	}
	if s.elections == nil {
		s.elections = map[string]*election{}
	}
	s.elections[name] = e
	s.bytes += e.bytes
}

// Answered reports whether that request is among the latest that deleted or restored an election.
func (s *State) Answered(request string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.answered(request)
}

func (s *State) answered(request string) bool {
	return request != "" && slices.Contains(s.requests, request)
}

// remember replaces the slice, which a snapshot may share.
func (s *State) remember(request string) {
	s.requests = slices.Concat(s.requests[max(0, len(s.requests)+1-keptRequests):], []string{request})
}

// NotFound is the refusal of a request about an election that does not exist.
func NotFound(name string) error {
	return refusal.New(refusal.NotFound, "there is no Flink cluster %q; `coordd flink list` shows them", name)
}

// InUse is the refusal to delete an election that has a holder or a contender.
func InUse(name, contender string) error {
	return refusal.New(refusal.Conflict,
		"Flink cluster %q is in use by JobManager %q; stop every JobManager first", name, contender)
}
