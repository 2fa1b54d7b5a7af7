package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

// Source makes the coordinator of a source from an enumerator. It speaks to the subtasks, and sees to
// it that a split that was handed out has one owner through every failure.
func Source(create func(*EnumeratorContext) (Enumerator, error)) Factory {
	return func(c *Context) (Coordinator, error) {
		var config api.SourceConfig
		if err := proto.Unmarshal(c.Config, &config); err != nil {
			return Coordinator{}, fmt.Errorf("read the config of source %q: %w: %w", c.Operator, err, ErrFatal)
		}
		s := &source{job: c, readers: make([]reader, c.Parallelism), handed: map[int][]assignment{}}
		s.discovery.source = s
		var err error
		s.enumerator, err = create(&EnumeratorContext{
			Job: c.Job, Operator: c.Operator, Parallelism: c.Parallelism, Config: config.GetCustom(), Log: c.Log,
			Offer: s.offer, Assign: s.assign, Discover: s.discovery.discover, List: s.discovery.list,
			ListChanges: s.discovery.listChanges, CallAsync: s.callAsync, CancelAsyncCalls: s.cancelAsyncCalls,
		})
		if err != nil {
			return Coordinator{}, err
		}
		return Coordinator{
			Reset:         s.reset,
			Start:         s.start,
			SubtaskFailed: s.subtaskFailed,
			SubtaskReset:  s.subtaskReset,
			Request:       s.request,
			Report:        s.report,
			Snapshot:      s.snapshot,
			Completed:     s.completed,
			Splits:        s.enumerator.Splits,
			Close:         s.enumerator.Close,
		}, nil
	}
}

// source has no state of its own in a checkpoint: a global restore takes the enumerator and all
// subtasks back to the same point.
type source struct {
	job        *Context
	enumerator Enumerator
	discovery  discovery
	// lifetime is the context of Start, which lasts as long as the instance, and is nil before. It is kept because
	// Schedule needs a context and also runs after async handlers, which get none.
	lifetime context.Context

	readers    []reader
	registered int
	wanting    []int // subtasks with an open want, oldest first
	untold     []int // registered subtasks that have not been told that no more splits will come

	emptiest emptiestReader

	// captured is the latest checkpoint that the enumerator was reset to or snapshotted for.
	captured uint64
	// handed holds, by subtask, the assignments that no completed checkpoint is known to cover, oldest first.
	handed map[int][]assignment
}

// reader is what is known of a subtask's current attempt.
type reader struct {
	registered, wants, untold bool
	endless                   int
}

type assignment struct {
	after uint64 // the value of captured when it was made
	split Split
}

// emptiestReader finds the first reader with the fewest endless splits. It goes on from its last answer, so dealing
// a split to each of n readers takes n steps. Set it to zero whenever a reader's count may have fallen.
type emptiestReader struct {
	known bool
	// No reader has fewer endless splits than fewest, and those before next have more.
	fewest, next int
}

func (e *emptiestReader) find(readers []reader) int {
	for ; e.known && e.next < len(readers); e.next++ {
		if readers[e.next].endless == e.fewest {
			return e.next
		}
	}
	*e = emptiestReader{known: true, fewest: readers[0].endless}
	for i, r := range readers {
		if r.endless < e.fewest {
			e.fewest, e.next = r.endless, i
		}
	}
	return e.next
}

func (s *source) reset(ctx context.Context, checkpoint uint64, state State) error {
	if e := s.enumerator; e.Reset == nil || e.Schedule == nil || e.Returned == nil || e.Snapshot == nil {
		return fmt.Errorf("the enumerator of %q needs Reset, Schedule, Returned and Snapshot: %w", s.job.Operator,
			ErrFatal)
	}
	s.captured = checkpoint
	return s.enumerator.Reset(ctx, checkpoint, state)
}

func (s *source) start(ctx context.Context) error {
	s.lifetime = ctx
	if s.enumerator.Start != nil {
		if err := s.enumerator.Start(ctx); err != nil {
			return err
		}
	}
	return s.schedule()
}

func (s *source) schedule() error {
	if s.lifetime == nil {
		return nil
	}
	done, err := s.enumerator.Schedule(s.lifetime)
	if err != nil {
		return err
	}
	if err := s.discovery.ask(); err != nil || !done {
		return err
	}
	for _, subtask := range s.untold {
		s.readers[subtask].untold = false
		event := &api.SourceEvent{Body: &api.SourceEvent_NoMoreSplits_{NoMoreSplits: &api.SourceEvent_NoMoreSplits{}}}
		if err := s.send(subtask, event); err != nil {
			return err
		}
	}
	s.untold = s.untold[:0]
	return nil
}

func (s *source) send(subtask int, event *api.SourceEvent) error {
	payload, err := proto.Marshal(event)
	if err != nil {
		return err
	}
	return s.job.Send(subtask, payload)
}

func (s *source) callAsync(call Async) {
	handle := call.Handle
	call.Handle = func(err error) error {
		if handle != nil {
			err = handle(err)
		}
		if err != nil {
			return err
		}
		return s.schedule()
	}
	s.job.CallAsync(call)
}

func (s *source) cancelAsyncCalls(ctx context.Context) error {
	s.discovery.timersCancelled()
	return s.job.CancelAsyncCalls(ctx)
}

func (s *source) offer(split Split) (bool, error) {
	var subtask int
	switch {
	case split.Endless && s.registered == len(s.readers):
		subtask = s.emptiest.find(s.readers)
	case !split.Endless && len(s.wanting) > 0:
		subtask = s.wanting[0]
	default:
		return false, nil
	}
	err := s.assign(subtask, split)
	return err == nil, err
}

func (s *source) assign(subtask int, split Split) error {
	switch {
	case split.ID == "":
		return errors.New("assign a split: its id is empty")
	case subtask < 0 || subtask >= len(s.readers):
		return fmt.Errorf("assign split %q: there is no subtask %d of %d", split.ID, subtask, len(s.readers))
	case !s.readers[subtask].registered:
		return fmt.Errorf("assign split %q to subtask %d: %w", split.ID, subtask, ErrNotReady)
	}
	assign := &api.SourceEvent_Assign{Splits: []*api.Split{split.proto()}}
	if err := s.send(subtask, &api.SourceEvent{Body: &api.SourceEvent_Assign_{Assign: assign}}); err != nil {
		return fmt.Errorf("assign split %q: %w", split.ID, err)
	}
	s.handed[subtask] = append(s.handed[subtask], assignment{after: s.captured, split: split})
	r := &s.readers[subtask]
	if split.Endless {
		r.endless++
	} else if r.wants {
		r.wants = false
		s.wanting = without(s.wanting, subtask)
	}
	s.expectMore(subtask)
	return nil
}

func (s *source) expectMore(subtask int) {
	if r := &s.readers[subtask]; !r.untold {
		r.untold = true
		s.untold = append(s.untold, subtask)
	}
}

func without(subtasks []int, subtask int) []int {
	switch i := slices.Index(subtasks, subtask); i {
	case -1:
		return subtasks
	case 0:
		return subtasks[1:]
	default:
		return slices.Delete(subtasks, i, i+1)
	}
}

func (s *source) request(_ context.Context, subtask int, payload []byte) error {
	var request api.SourceRequest
	if err := proto.Unmarshal(payload, &request); err != nil {
		return fmt.Errorf("subtask %d sent a request that is not a SourceRequest: %w", subtask, err)
	}
	r := &s.readers[subtask]
	switch {
	case request.GetRegister() != nil && !r.registered:
		r.registered, r.endless = true, int(request.GetRegister().GetEndless())
		s.registered++
		s.emptiest = emptiestReader{}
		s.expectMore(subtask)
	case !r.registered:
		return fmt.Errorf("subtask %d sent a request before it registered", subtask)
	case request.GetWant() != nil && !r.wants:
		r.wants = true
		s.wanting = append(s.wanting, subtask)
	case request.GetDiscovered() != nil:
		if err := s.discovery.page(subtask, request.GetDiscovered()); err != nil {
			return err
		}
	}
	return s.schedule()
}

func (s *source) report(ctx context.Context, subtask int, payload []byte) error {
	var report api.SourceReport
	if err := proto.Unmarshal(payload, &report); err != nil {
		// The checkpoint holds the report, so every restore would meet it again.
		return fmt.Errorf("subtask %d sent a report that is not a SourceReport: %w: %w", subtask, err, ErrFatal)
	}
	// An attempt that registers later counts its endless splits without these.
	if subtask < len(s.readers) && s.readers[subtask].registered {
		r := &s.readers[subtask]
		r.endless = max(0, r.endless-int(report.GetEndless()))
		s.emptiest = emptiestReader{}
	}
	if s.enumerator.Finished == nil {
		return nil
	}
	return s.enumerator.Finished(ctx, stringsOf(report.GetFinished()))
}

// subtaskFailed hands no split back yet. A checkpoint that holds the subtask's splits may still complete, and the
// subtask would then restore splits that another has been given too.
func (s *source) subtaskFailed(_ context.Context, subtask int, _ string) error {
	if !s.readers[subtask].registered {
		return nil
	}
	s.readers[subtask] = reader{}
	s.registered--
	s.wanting, s.untold = without(s.wanting, subtask), without(s.untold, subtask)
	s.discovery.subtaskFailed(subtask)
	return s.schedule()
}

// subtaskReset hands back the splits that the subtask got after the enumerator's snapshot of that checkpoint. They
// are in neither side's state, so nobody would read them otherwise. Earlier ones are in the state that it restores.
func (s *source) subtaskReset(ctx context.Context, subtask int, checkpoint uint64) error {
	var lost []Split
	s.handed[subtask] = slices.DeleteFunc(s.handed[subtask], func(a assignment) bool {
		if a.after < checkpoint {
			return false
		}
		lost = append(lost, a.split)
		return true
	})
	if len(lost) == 0 {
		return nil
	}
	if err := s.enumerator.Returned(ctx, lost); err != nil {
		return err
	}
	return s.schedule()
}

func (s *source) snapshot(ctx context.Context, checkpoint uint64) (State, error) {
	state, err := s.enumerator.Snapshot(ctx, checkpoint)
	s.captured = checkpoint
	return state, err
}

// completed forgets the assignments that the checkpoint holds: no restart can lose them any more.
func (s *source) completed(_ context.Context, checkpoint uint64) error {
	for subtask, handed := range s.handed {
		s.handed[subtask] = slices.DeleteFunc(handed, func(a assignment) bool { return a.after < checkpoint })
		if len(s.handed[subtask]) == 0 {
			delete(s.handed, subtask)
		}
	}
	return s.schedule()
}
