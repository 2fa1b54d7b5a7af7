package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/edge"
	"github.com/coordd/coordd/internal/runtime/task"
)

type taskKey struct {
	head  string
	index uint32
}

type attemptKey struct{ epoch, number uint64 }

func keyOf(id *api.AttemptID) attemptKey { return attemptKey{id.GetEpoch(), id.GetNumber()} }

// placed is an attempt that the leader has deployed here and not cancelled. It may have failed.
type placed struct {
	*task.Attempt
	key    attemptKey
	task   taskKey
	region *region
}

// region is this worker's attempts of one deploy, which share its edges.
type region struct {
	edges    *edge.Region // may be nil
	attempts []*placed
}

func (s *stream) deploy(deploy *api.LeaderMessage_Deploy) error {
	s.deployed = true
	for _, d := range deploy.Tasks {
		if s.attempts[keyOf(d.Attempt)] != nil {
			return nil // a repeat
		}
	}
	r := &region{}
	if len(deploy.Peers) > 0 {
		if s.edges == nil {
			return errors.New("the leader deployed keyed edges, and this worker's job has none")
		}
		var err error
		if r.edges, err = s.edges.Open(s.env.Cluster, s.env.Job, s.spec, deploy); err != nil {
			return fmt.Errorf("open the edges of a deploy: %w", err)
		}
	}
	for _, d := range deploy.Tasks {
		p := &placed{key: keyOf(d.Attempt), task: taskKey{d.Task.GetHead(), d.Task.GetIndex()}, region: r}
		if old := s.byTask[p.task]; old != nil {
			s.remove(old)
		}
		s.pace()
		p.Attempt = task.Start(s.env, deploy, d, r.edges, s.latest[p.task])
		s.attempts[p.key], s.byTask[p.task], s.latest[p.task] = p, p, p.Attempt
		r.attempts = append(r.attempts, p)
	}
	return nil
}

// each calls do for the attempts with these ids. It skips those that are over or were never here.
func (s *stream) each(ids []*api.AttemptID, do func(*placed)) {
	for _, id := range ids {
		if p := s.attempts[keyOf(id)]; p != nil {
			s.pace()
			do(p)
		}
	}
}

// remove ends an attempt and the rest of its region, which cannot go on without it. The attempts
// end before the edges, so that none reports those as broken.
func (s *stream) remove(p *placed) {
	for _, p := range p.region.attempts {
		p.Cancel()
		delete(s.attempts, p.key)
		delete(s.byTask, p.task)
	}
	p.region.close()
}

func (r *region) close() {
	if r.edges != nil {
		r.edges.Close()
	}
	r.edges, r.attempts = nil, nil
}

// completed tells every attempt of a completion. Those whose last checkpoint it is get no cancel from the leader: they
// end by themselves, so they move to s.ending.
func (s *stream) completed(m *api.LeaderMessage_Completed) {
	for _, p := range s.attempts {
		s.pace()
		p.CommittedBelow(m.CommittedBelow) // first, because the last completion ends the attempt
		p.Completed(m.Checkpoint)
		if p.Ending() {
			delete(s.attempts, p.key)
			delete(s.byTask, p.task)
			s.ending = append(s.ending, p)
			p.region.close()
		}
	}
	s.forgetClosed()
}

// forgetClosed frees the state of tasks that have moved away. It is kept during a restore, as the
// task may come back.
func (s *stream) forgetClosed() {
	s.ending = slices.DeleteFunc(s.ending, func(p *placed) bool { return closed(p.Attempt) })
	if len(s.latest) > len(s.byTask) {
		maps.DeleteFunc(s.latest, func(key taskKey, a *task.Attempt) bool { return s.byTask[key] == nil && closed(a) })
	}
}

func closed(a *task.Attempt) bool {
	select {
	case <-a.Done():
		return true
	default:
		return false
	}
}

// endAttempts ends what the stream deployed, and notes the tasks for the next hello.
func (s *stream) endAttempts(cause error) {
	if s.deployed {
		s.held = nil
		for key := range s.byTask {
			s.held = append(s.held, &api.TaskID{Head: key.head, Index: key.index})
		}
		slices.SortFunc(s.held, func(a, b *api.TaskID) int {
			return cmp.Or(cmp.Compare(a.Head, b.Head), cmp.Compare(a.Index, b.Index))
		})
	}
	for _, p := range s.attempts {
		s.remove(p)
	}
	// If the worker is about to exit, attempts get time to run the Completed callbacks of their last checkpoint.
	var grace time.Duration
	if _, ok := final(cause); ok {
		grace = task.CloseTimeout
	}
	deadline := time.Now().Add(grace)
	for _, p := range s.ending {
		select {
		case <-p.Done():
		case <-time.After(time.Until(deadline)):
			p.Cancel()
		}
	}
}
