package election

import (
	"fmt"
	"maps"
	"slices"

	"github.com/coordd/coordd/api"
)

// Snapshot captures the state without copying a value. It is nil if there has never been an election, so that a
// cluster of format 1 writes nothing of them.
func (s *State) Snapshot() *api.ElectionsSnapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.lastToken == 0 && len(s.requests) == 0 {
		return nil
	}
	snapshot := &api.ElectionsSnapshot{LastToken: s.lastToken, Requests: s.requests}
	for _, name := range slices.Sorted(maps.Keys(s.elections)) {
		e := s.elections[name]
		snapshot.Elections = append(snapshot.Elections, &api.ElectionsSnapshot_Election{
			Name: name, Holder: e.Holder, Token: e.Token, GrantedUnixMillis: e.UnixMillis, Addresses: e.Addresses,
			Records: e.records, Sequence: e.sequence, Outcome: e.outcome,
		})
	}
	return snapshot
}

// Restore replaces the state with a snapshot's, which may be nil. After an error the state is as it was.
func (s *State) Restore(snapshot *api.ElectionsSnapshot) error {
	var loaded State
	for _, saved := range snapshot.GetElections() {
		if err := CheckBackup(&api.ElectionBackup{Election: saved.Name, Records: saved.Records}); err != nil {
			return fmt.Errorf("election %q: %w", saved.Name, err)
		}
		if saved.Token > snapshot.LastToken || loaded.elections[saved.Name] != nil {
			return fmt.Errorf("election %q: its name is taken, or its token was never given out", saved.Name)
		}
		loaded.keep(saved.Name, &election{
			Grant:   Grant{saved.Holder, saved.Token, saved.GrantedUnixMillis, saved.Addresses},
			records: saved.Records, bytes: sizeOf(saved.Records...) + sizeOf(saved.Addresses...),
			sequence: saved.Sequence, outcome: saved.Outcome,
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.elections, s.bytes = loaded.elections, loaded.bytes
	s.lastToken, s.requests = snapshot.GetLastToken(), snapshot.GetRequests()
	return nil
}
