package task

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/panics"
)

// maxAckSize leaves room for the message and the frame around an acknowledgement.
const maxAckSize = api.MaxMessageSize - 1024

// acknowledger does the slow half of each snapshot while records flow again: Prepare's work and the upload side by
// side, and then the acknowledgement.
//
// Invariant: the acknowledgement of a checkpoint is sent only after the Prepare work of that snapshot and of all
// earlier ones has succeeded, whether or not their checkpoints were aborted. Otherwise a checkpoint could complete
// with source positions past output that nobody would ever commit.
type acknowledger struct {
	life        *lifetime
	link        *link
	checkpoints *checkpoints
	log         hclog.Logger

	// prepared is closed when the latest snapshot's work has succeeded, and finished when that snapshot has been
	// acknowledged or given up. A failure closes neither: it ends the attempt. Both are nil before the first snapshot.
	prepared, finished <-chan struct{}

	// preparing is the subtask whose work runs now, and preparations counts the work begun. They are for Activity.
	preparing    atomic.Pointer[Subtask]
	preparations atomic.Uint64
}

// start takes over a snapshot that has been captured. Calls are made in order of id.
//
// A snapshot with no slow half is acknowledged at once. In a job of many tasks, two goroutines for each would cost
// more than all the rest of the checkpoint.
func (a *acknowledger) start(snap *snapshot) error {
	if len(snap.work) == 0 && a.idle() && snap.state.FitsInline() {
		return a.finish(snap)
	}
	earlierPrepared, earlierFinished := a.prepared, a.finished
	prepared, finished := make(chan struct{}), make(chan struct{})
	a.prepared, a.finished = prepared, finished

	a.life.spawn(func() error {
		if err := a.await(earlierPrepared); err != nil {
			return err
		}
		for _, p := range snap.work {
			if err := a.prepare(snap.id, p); err != nil {
				return p.subtask.wrap(fmt.Errorf("prepare the output of checkpoint %d: %w", snap.id, err))
			}
		}
		snap.work = nil
		close(prepared)
		return nil
	})
	a.life.spawn(func() error {
		if err := a.finish(snap, prepared, earlierFinished); err != nil {
			return err
		}
		close(finished)
		return nil
	})
	return nil
}

// idle reports whether every earlier snapshot has been acknowledged or given up, and so has had its work done.
func (a *acknowledger) idle() bool {
	select {
	case <-a.finished:
		return true
	default:
		return a.finished == nil
	}
}

// finish uploads a snapshot and, after the given steps, acknowledges it unless its checkpoint is over.
func (a *acknowledger) finish(snap *snapshot, steps ...<-chan struct{}) error {
	acked := false
	defer func() {
		if !acked {
			a.discard(snap)
		}
	}()
	began := time.Now()
	uploaded := a.upload(snap)
	if err := a.await(steps...); err != nil || !uploaded || snap.ctx.Err() != nil {
		return err
	}
	snap.timings.Upload = micros(time.Since(began))
	err := a.send(snap)
	acked = err == nil
	return err
}

// await waits for the steps that are not nil, and fails if the attempt has ended.
func (a *acknowledger) await(steps ...<-chan struct{}) error {
	for _, step := range steps {
		if step != nil {
			select {
			case <-step:
			case <-a.life.ctx.Done():
			}
		}
	}
	return a.life.ctx.Err()
}

// prepare runs one piece of work and keeps its committable. It uses the attempt's context and not the snapshot's: the
// work holds output that the operator has let go of, so an abort must not interrupt it.
func (a *acknowledger) prepare(id uint64, p preparation) error {
	a.preparations.Add(1)
	a.preparing.Store(p.subtask)
	committable, err := p.run(a.life.ctx)
	a.preparing.Store(nil)
	switch {
	case err != nil || len(committable) == 0:
		return err
	case !p.subtask.spec.Commits:
		return Fatal(errors.New("the work returned a committable, and the operator has no Commit function"))
	}
	if err := checkSize("a committable", len(committable)); err != nil {
		return err
	}
	// The copy lets the next work reuse its buffer.
	a.checkpoints.addCommittable(p.subtask.Operator, id, bytes.Clone(committable))
	return nil
}

// upload stores the snapshot's state, and adds the pieces to its parts. If that fails it declines the checkpoint. The
// state is still in memory, so the attempt goes on, unless user code panicked or asked for the job to fail.
func (a *acknowledger) upload(snap *snapshot) (ok bool) {
	if snap.ctx.Err() != nil {
		return false
	}
	pieces, err := snap.state.Upload(snap.ctx)
	if errors.Is(err, panics.ErrPanic) || IsFatal(err) {
		a.life.fail(err)
	} else if err != nil && snap.ctx.Err() == nil {
		a.log.Warn("cannot upload state", "checkpoint", snap.id, "error", err)
		a.link.decline(snap.id, fmt.Errorf("upload state: %w", err))
	}
	for _, part := range snap.parts {
		part.Pieces = append(pieces[part.Operator], part.Pieces...)
	}
	return err == nil
}

func (a *acknowledger) send(snap *snapshot) error {
	ack := a.checkpoints.ack(snap.id, snap.parts)
	ack.Timings = snap.timings
	if size := proto.Size(ack); size > maxAckSize {
		return fmt.Errorf("the committables, reports and file names of checkpoint %d come to %d bytes, "+
			"and the limit is %d: make committables smaller, or checkpoint more often", snap.id, size, maxAckSize)
	}
	if !a.link.send(&api.WorkerMessage{Body: &api.WorkerMessage_Ack_{Ack: ack}}) {
		return a.life.ctx.Err()
	}
	return nil
}

// discard deletes the new files of a snapshot that was never acknowledged, which no checkpoint can name. The leader's
// sweep removes whatever this leaves.
func (a *acknowledger) discard(snap *snapshot) {
	ctx, cancel := context.WithTimeout(context.Background(), CloseTimeout)
	defer cancel()
	if err := snap.state.Discard(ctx); err != nil {
		a.log.Debug("cannot delete the files of an abandoned snapshot", "checkpoint", snap.id, "error", err)
	}
}
