package fsm

import (
	"cmp"
	"slices"
	"sync"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/election"
	"github.com/coordd/coordd/internal/model/record"
)

// Version is the first format of commands and snapshots, which every release reads. Encode gives a command the
// format that its cluster writes.
const Version = 1

// State is one replica. It is safe for concurrent use.
type State struct {
	mu        sync.RWMutex
	jobs      map[uint64]*job
	byName    map[string]*job
	lastJobID uint64
	// deletions are the ids of the latest requests that deleted a job, so that a retry is answered with success.
	deletions []string
	// version is the highest format among the commands that made this state, and so the format of its snapshot.
	// A cluster that has not been upgraded thus writes snapshots that the release before can read.
	version uint32
	// parts holds what has come so far of a command that spans log entries.
	parts     [][]byte
	elections election.State
}

// job is a record and the file counts derived from its retained and pinned checkpoints.
type job struct {
	record *api.JobRecord
	files  checkpoint.Registry
}

// New returns an empty state.
func New() *State {
	return &State{jobs: map[uint64]*job{}, byName: map[string]*job{}, version: Version}
}

// Job returns the job of that name, or nil.
func (s *State) Job(name string) *api.JobRecord {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if j := s.byName[name]; j != nil {
		return j.record
	}
	return nil
}

// Jobs returns every job, oldest first.
func (s *State) Jobs() []*api.JobRecord {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.records()
}

func (s *State) records() []*api.JobRecord {
	records := make([]*api.JobRecord, 0, len(s.jobs))
	for _, j := range s.jobs {
		records = append(records, j.record)
	}
	slices.SortFunc(records, func(a, b *api.JobRecord) int { return cmp.Compare(a.Id, b.Id) })
	return records
}

// Elections returns the part of the state that serves Flink. It is for the node's own packages.
func (s *State) Elections() *election.State { return &s.elections }

// DeletedBy reports whether that request is among the latest that deleted a job.
func (s *State) DeletedBy(requestID string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Contains(s.deletions, requestID)
}

// SavepointOf returns the job as it stands at its latest checkpoint. The outbox is part of it: the checkpoint's
// sources have moved past that output, so a job that started without it would never commit it.
func SavepointOf(r *api.JobRecord, clusterID, operationID string) *api.Savepoint {
	return &api.Savepoint{
		ClusterId:   clusterID,
		OperationId: operationID,
		Spec:        r.Spec,
		Checkpoint:  cmp.Or(record.Latest(r), &api.Checkpoint{}),
		Outbox:      r.Outbox,
		SplitOrders: r.SplitOrders,
	}
}

// add takes in a job, and counts its files. The counts are in no snapshot.
func (s *State) add(r *api.JobRecord) {
	j := &job{record: r}
	for _, c := range r.Retained {
		j.files.Register(c)
	}
	for _, op := range r.Operations {
		j.files.Register(op.Pinned.GetCheckpoint())
	}
	s.jobs[r.Id] = j
	s.byName[r.Spec.Name] = j
}
