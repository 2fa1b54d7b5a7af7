// Package election is the replicated state of elections: who holds each, under which token, what the holder has
// published, and the records that it has written. A Flink cluster is one election.
//
// Applying a command is deterministic and has no side effect. Messages that the package hands out are never changed
// again, and callers must not change them either.
//
// # Why a deposed holder can write nothing
//
// Grants and writes go through one log. Each grant takes a token that no earlier grant had, and a write is applied
// only if it carries the token and the id of the holder at its own place in the log. No clock is involved. Clocks
// decide only when the leader proposes the next grant: see package node/contest.
//
// Start reading at State.Apply in apply.go, then write.go. check.go has the limits.
package election

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/coordd/coordd/api"
)

// State holds all elections of one replica. Its zero value holds none. It is safe for concurrent use.
type State struct {
	mu        sync.RWMutex
	elections map[string]*election
	lastToken uint64
	// requests are the latest that deleted or restored an election, so that a retry is answered with success.
	requests []string
	// bytes is the sum of the elections' bytes.
	bytes int
}

// election is replaced at each change, and neither it nor its slices are written to afterwards.
type election struct {
	Grant
	records []*api.ElectionRecord // by key
	// bytes is the size of the records and the addresses.
	bytes int

	// sequence and outcome are those of the holder's latest write.
	sequence uint64
	outcome  *api.ElectionOutcome
}

// Grant is an election's present leadership. It is zero while nobody holds the election.
type Grant struct {
	Holder     *api.Contender
	Token      uint64
	UnixMillis int64
	// Addresses is sorted by component.
	Addresses []*api.PublishedAddress
}

// Grant returns the election's present grant.
func (s *State) Grant(name string) Grant {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e := s.elections[name]; e != nil {
		return e.Grant
	}
	return Grant{}
}

// Names returns the elections that have a holder or a record, in order.
func (s *State) Names() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.elections))
}

// Records returns the records whose keys start with prefix, in the order of their keys.
func (s *State) Records(name, prefix string) []*api.ElectionRecord {
	s.mu.RLock()
	defer s.mu.RUnlock()
	e := s.elections[name]
	if e == nil {
		return nil
	}
	from, to := e.find(prefix, true)
	return e.records[from:to:to]
}

// Status returns what the log knows of an election, or nil if there is none. The records have no values.
func (s *State) Status(name string, withRecords bool) *api.ElectionStatus {
	s.mu.RLock()
	defer s.mu.RUnlock()
	e := s.elections[name]
	if e == nil {
		return nil
	}
	status := &api.ElectionStatus{Name: name, Token: e.Token, GrantedUnixMillis: e.UnixMillis, Bytes: uint64(e.bytes)}
	if e.Holder != nil {
		status.Holder = &api.ContenderStatus{Id: e.Holder.Id, Name: e.Holder.Name}
	}
	jobs := map[string]bool{}
	for _, r := range e.records {
		if r.Job != "" {
			jobs[r.Job] = true
		}
		if r.Checkpoint != nil {
			status.Checkpoints++
			status.LastCheckpointUnixMillis = max(status.LastCheckpointUnixMillis, r.Checkpoint.CompletedUnixMillis)
		}
		if withRecords {
			status.Records = append(status.Records,
				&api.ElectionRecord{Key: r.Key, Job: r.Job, JobName: r.JobName, Checkpoint: r.Checkpoint})
		}
	}
	status.Jobs = uint32(len(jobs))
	if withRecords {
		status.Addresses = e.Addresses
	}
	return status
}

// find returns the range of the records that match. If none does, it is the place where the key would go.
func (e *election) find(key string, prefix bool) (from, to int) {
	from, found := slices.BinarySearchFunc(e.records, key, func(r *api.ElectionRecord, key string) int {
		return cmp.Compare(r.Key, key)
	})
	to = from
	if found {
		to++
	}
	for prefix && to < len(e.records) && strings.HasPrefix(e.records[to].Key, key) {
		to++
	}
	return from, to
}
