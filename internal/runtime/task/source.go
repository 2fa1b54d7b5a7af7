package task

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/splitstate"
	"github.com/coordd/coordd/internal/runtime/notice"
	"github.com/coordd/coordd/internal/runtime/sampling"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// source is the head of a source's chain. It runs a reader for each split that its splits.Set starts, and carries the
// messages between that set and the enumerator.
//
// Invariant: splits changes only under the chain's lock, and not at all once ctx has ended. So a snapshot holds each
// split's position together with the effects of exactly the records before it.
type source struct {
	*Subtask
	jobName   string
	callbacks SourceHandler
	positions positionFeed
	discovery discovery
	// spareContexts are those of the Reads that have finished their splits. They must not end before the attempt does,
	// since a Read may have started a client under its context that later Reads use. So later Reads get them again.
	spareContexts []callContext

	// view lets others look at the fields below while the chain hangs. Whoever changes them holds both locks.
	view   sync.Mutex
	splits *splits.Set
	runs   map[*splits.Owned]*splitRun
	group  *Group // nil while no ReadTogether runs
	// moves counts the progress of all splits.
	moves    uint64
	progress sampling.Meter

	// ctx ends with the attempt, and with its last snapshot.
	ctx  context.Context
	stop context.CancelFunc
}

func openSource(s *Subtask, code *Source, readers []any, deadline *Deadline) (*source, error) {
	src := &source{Subtask: s, runs: map[*splits.Owned]*splitRun{}}
	src.discovery = discovery{source: src, discover: code.Discover, forget: code.Forget, deadline: deadline}
	src.ctx, src.stop = context.WithCancel(notice.NewContext(s.life.ctx, s.Notices))
	items, err := s.OpenList(src.ctx, splitstate.Name, func() ([][]byte, error) { return src.splits.Encode() })
	if err != nil {
		return nil, err
	}
	if src.splits, err = splits.Restore(items); err != nil {
		return nil, Fatal(err)
	}
	if src.callbacks, err = code.Open(s.life.ctx, s, readers); err != nil {
		return nil, err
	}
	src.positions = positionFeed{
		subtask:  s,
		callback: src.callbacks.Completed,
		captured: map[uint64]capturedPositions{},
	}
	s.handler = Handler{
		Event: src.event, Snapshot: src.snapshot, Completed: src.positions.completed, Aborted: src.positions.aborted,
	}
	return src, nil
}

// registration returns the attempt's first request to the enumerator.
func (s *source) registration() (*api.WorkerMessage, error) {
	payload, err := proto.Marshal(s.splits.Register())
	return newRequest(s.Operator, payload), err
}

// tell sends a request to the enumerator.
func (s *source) tell(request *api.SourceRequest) {
	payload, err := proto.Marshal(request)
	if err != nil {
		_ = s.Fail(err)
		return
	}
	s.link.send(newRequest(s.Operator, payload))
}

func (s *source) event(_ context.Context, payload []byte) error {
	var event api.SourceEvent
	if err := proto.Unmarshal(payload, &event); err != nil {
		return Fatal(fmt.Errorf("its coordinator is not an enumerator: %w", err))
	}
	switch body := event.Body.(type) {
	case *api.SourceEvent_Assign_:
		s.change(func() { s.splits.Assign(body.Assign.Splits) })
	case *api.SourceEvent_NoMoreSplits_:
		s.splits.NoMoreSplits()
	case *api.SourceEvent_Discover_:
		s.discovery.start(body.Discover)
	}
	return nil
}

// change changes what the view lock guards. The caller holds the chain's lock.
func (s *source) change(edit func()) {
	s.view.Lock()
	defer s.view.Unlock()
	edit()
}

// reschedule locks the chain, runs step and then schedules, unless the source has stopped reading: the attempt is
// then over, or its last snapshot holds the splits as they were.
func (s *source) reschedule(step func()) {
	if s.ctx.Err() != nil {
		return
	}
	// locked fails only for an attempt that has ended.
	_ = s.chain.locked(func() error {
		if s.ctx.Err() == nil {
			step()
			s.schedule()
		}
		return nil
	})
}

// schedule stops and starts the readers as the splits need, and tells the leader what the subtask lacks.
func (s *source) schedule() {
	var step splits.Step
	s.change(func() { step = s.splits.Schedule() })
	for _, split := range step.Interrupt {
		s.runs[split].reader.interrupt()
	}
	for _, split := range step.Skipped {
		s.forget(split)
	}
	for _, split := range step.Start {
		if s.callbacks.Read != nil && (s.callbacks.ReadTogether == nil || !split.Split.Endless) {
			s.startReading(split)
			continue
		}
		if s.group == nil {
			s.startGroup()
		}
		s.group.add(split)
	}
	if step.Want != nil {
		s.tell(step.Want)
	}
	if step.Idle {
		s.link.idle(s.chain.eventsHandled)
	}
}

// canSeek asks the source's code whether it takes a seek, and tells people if it does not.
func (s *source) canSeek(split *api.Split, order *api.SplitOrder) bool {
	if s.callbacks.CheckSeek == nil {
		return true
	}
	err := s.callbacks.CheckSeek(split, order.To)
	if err != nil {
		s.Notices.Post("seek", fmt.Sprintf("split order %d is refused: %v", order.Number, err))
	}
	return err == nil
}

// takeContext returns a context for a reader.
func (s *source) takeContext() (c callContext) {
	if last := len(s.spareContexts) - 1; last >= 0 {
		c, s.spareContexts = s.spareContexts[last], s.spareContexts[:last]
		return c
	}
	c.polled = new(atomic.Bool)
	c.ctx, c.cancel = context.WithCancel(context.WithValue(s.ctx, polledKey{}, c.polled))
	return c
}

// beginRun notes that a reader has been given a split. That counts as progress, unless it is another try after a
// passing error.
func (s *source) beginRun(split *splits.Owned, reader *Emitter) *splitRun {
	s.view.Lock()
	defer s.view.Unlock()
	run := s.runs[split]
	if run == nil {
		run = &splitRun{}
		s.runs[split] = run
	}
	if run.reader = reader; run.tries == 0 {
		run.advance(0)
		run.sample(time.Now())
		s.moves++
	}
	return run
}

// release lets the splits of a reader that was interrupted, and has returned, be started again.
func (s *source) release(reader *Emitter) {
	s.change(func() {
		for _, split := range reader.held() {
			s.splits.Release(split)
		}
		if s.group != nil && reader == &s.group.Emitter {
			s.group = nil
			reader.SetLag(nil) // The next call has most of the same splits.
		}
	})
}

// finish ends a split that was read to its end. The caller then calls schedule.
func (s *source) finish(split *splits.Owned) {
	s.change(func() { s.splits.Finish(split) })
	s.forget(split)
}

// forget lets go of a split that is finished.
func (s *source) forget(split *splits.Owned) {
	s.change(func() {
		delete(s.runs, split)
		s.moves++
	})
	s.positions.finish(split)
}

// lag returns the lag of the splits' latest readers together, or nil if none has set one.
func (s *source) lag() (total *api.WorkerMessage_Lag) {
	counted := map[*Emitter]bool{}
	for _, run := range s.runs {
		if lag := run.reader.lag.Load(); lag != nil && !counted[run.reader] {
			counted[run.reader] = true
			total = &api.WorkerMessage_Lag{
				Records: total.GetRecords() + lag.Records,
				Bytes:   total.GetBytes() + lag.Bytes,
				Millis:  max(total.GetMillis(), lag.Millis),
			}
		}
	}
	return total
}

// snapshot reports the finished splits, in the same snapshot whose state no longer holds them.
func (s *source) snapshot(_ context.Context, c *Capture) error {
	s.positions.capture(c, s.splits.Owned())
	for _, report := range s.splits.TakeReports() {
		payload, err := proto.Marshal(report)
		if err != nil {
			return err
		}
		s.checkpoints.addReport(s.Operator, payload)
	}
	return nil
}
