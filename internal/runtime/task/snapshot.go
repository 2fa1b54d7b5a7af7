package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/storage/state"
)

// Capture is one subtask's synchronous part of a snapshot.
type Capture struct {
	ID    uint64
	Last  bool
	State *state.Snapshot

	subtask  *Subtask
	snapshot *snapshot // nil once the callback has returned
}

// Prepare adds work that makes a committable.
func (c *Capture) Prepare(work func(context.Context) ([]byte, error)) {
	if c.snapshot == nil {
		_ = c.subtask.Fail(Fatal(errors.New("it called Prepare after its Snapshot callback had returned")))
		return
	}
	c.snapshot.work = append(c.snapshot.work, preparation{c.subtask, work})
}

// snapshot is an attempt's part in one checkpoint.
type snapshot struct {
	id      uint64
	ctx     context.Context // ends when the checkpoint is over
	state   *state.Snapshot
	work    []preparation
	timings *api.Timings
	// parts are the beginnings of the acknowledgement, one for each subtask that has been captured.
	parts []*api.WorkerMessage_OperatorAck
}

type preparation struct {
	subtask *Subtask
	run     func(context.Context) ([]byte, error)
}

// snapshot is the quick half of a checkpoint, during which no record moves. It passes the barrier on, captures every
// operator, and leaves the rest to the acknowledger.
func (a *Attempt) snapshot(b checkpoint.Barrier, arrived time.Time, alignment time.Duration) error {
	ctx, ok := a.checkpoints.begin(a.life.ctx, b.ID)
	if !ok {
		return nil
	}
	began, chain := time.Now(), a.chain
	emitTheRest := chain.flush
	if b.Kind == api.CheckpointKind_CHECKPOINT_KIND_FINAL {
		emitTheRest = chain.end
	}
	if err := emitTheRest(); err != nil {
		return err
	}
	last := b.Kind != api.CheckpointKind_CHECKPOINT_KIND_REGULAR
	if last {
		a.checkpoints.last.Store(b.ID)
		if chain.source != nil {
			chain.source.stop()
		}
	}
	chain.mayEmit = false
	a.edges.sendBarrier(b)

	snap := &snapshot{id: b.ID, ctx: ctx, state: chain.keeper.Begin(b.ID)}
	for _, s := range chain.subtasks {
		if ctx.Err() != nil {
			break
		}
		if err := s.call(inSnapshot, func() error { return s.capture(snap, last) }); err != nil {
			return s.wrap(fmt.Errorf("snapshot for checkpoint %d: %w", b.ID, err))
		}
	}
	if ctx.Err() == nil {
		snap.state.Seal()
	}
	chain.mayEmit = !last
	snap.timings = &api.Timings{
		StartDelay: micros(arrived.Sub(time.UnixMicro(b.TriggeredUnixMicros))),
		Alignment:  micros(alignment),
		Capture:    micros(time.Since(began)),
	}
	// Even if the checkpoint was aborted meanwhile: the operators may have handed output to Prepare.
	return a.acknowledger.start(snap)
}

// capture runs the operator's Snapshot callback, and adds its lists, counters and reports to the snapshot.
func (s *Subtask) capture(snap *snapshot, last bool) error {
	if s.handler.Snapshot != nil {
		ctx := snap.ctx
		if s.spec.Commits {
			// An abort must not interrupt this callback. It may have taken output from its buffer and not yet called
			// Prepare, and that output would be lost.
			ctx = s.life.ctx
		}
		c := &Capture{ID: snap.id, Last: last, State: snap.state, subtask: s, snapshot: snap}
		err := s.handler.Snapshot(ctx, c)
		c.snapshot = nil
		if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, errAborted)) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	for _, l := range s.lists {
		items, err := l.encode()
		if err == nil {
			err = snap.state.SetList(s.State, l.name, items)
		}
		if err != nil {
			return fmt.Errorf("list %q: %w", l.name, err)
		}
	}
	s.checkpoints.tagReports(s.Operator, snap.id)
	part := &api.WorkerMessage_OperatorAck{
		Operator: s.Operator,
		Pieces:   append(s.counters.pieces(), s.residuePieces()...),
	}
	if source := s.chain.source; source != nil && source.Subtask == s {
		part.Lag = source.lag()
	}
	snap.parts = append(snap.parts, part)
	return nil
}

func micros(d time.Duration) uint64 { return uint64(max(d.Microseconds(), 0)) }
