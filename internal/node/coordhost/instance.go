package coordhost

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/coordinator"
	"github.com/coordd/coordd/internal/node/job"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/storage"
)

// Runtime is how an Instance gets work done off its own goroutine.
type Runtime interface {
	CallAsync(coordinator.Async)
	CancelAsyncCalls(context.Context) error
	// Upload has the state of a checkpoint written, with a context that ends if it aborts. State that is
	// inline takes no time to write, so that may be done at once.
	Upload(checkpoint uint64, inline bool, write func(context.Context))
}

// Instance is one coordinator in one epoch, with no goroutine or clock of its own, so that a
// simulator can run it as a Host does. Its methods must be called one at a time. After its first
// failure it does nothing but close.
type Instance struct {
	config  Config
	runtime Runtime
	name    job.Instance

	callbacks coordinator.Coordinator
	ready     []attempt // by subtask
	files     *files
	failed    bool
}

type attempt struct {
	number uint64
	ready  bool
}

// NewInstance returns an instance whose first call must be a job.Reset.
func NewInstance(config Config, runtime Runtime) *Instance {
	return &Instance{config: config, runtime: runtime}
}

// Call runs a method other than job.Close. The context of a job.Reset must last as long as the
// instance, and that of a job.Snapshot should end if the checkpoint aborts.
func (in *Instance) Call(ctx context.Context, method job.Method) {
	in.Run(func() error { return in.call(ctx, method) })
}

// Run runs an async call's handler.
func (in *Instance) Run(f func() error) {
	if in.failed {
		return
	}
	if err := panics.Catch(f); err != nil {
		in.failed = true
		in.config.Output(job.CoordinatorFailed{
			Instance:       in.name,
			Err:            err,
			Fatal:          errors.Is(err, coordinator.ErrFatal),
			StorageMissing: errors.Is(err, storage.ErrUnmarked),
		})
	}
}

// Close runs the coordinator's last callback.
func (in *Instance) Close(ctx context.Context) error {
	in.failed = true
	if in.callbacks.Close == nil {
		return nil
	}
	return panics.Catch(func() error { return in.callbacks.Close(ctx) })
}

func (in *Instance) call(ctx context.Context, method job.Method) error {
	c := &in.callbacks
	switch m := method.(type) {
	case job.Reset:
		return in.reset(ctx, m)
	case job.SubtaskReady:
		in.ready[m.Subtask] = attempt{number: m.Attempt, ready: true}
		if c.SubtaskReady != nil {
			return c.SubtaskReady(ctx, m.Subtask)
		}
	case job.SubtaskFailed:
		in.ready[m.Subtask] = attempt{}
		if c.SubtaskFailed != nil {
			return c.SubtaskFailed(ctx, m.Subtask, m.Cause)
		}
	case job.SubtaskReset:
		if c.SubtaskReset != nil {
			return c.SubtaskReset(ctx, m.Subtask, m.Checkpoint)
		}
	case job.Request:
		if c.Request != nil {
			return c.Request(ctx, m.Subtask, m.Payload)
		}
	case job.Snapshot:
		return in.snapshot(ctx, m.Checkpoint)
	case job.Completed:
		in.files.keeper.Completed(m.Checkpoint)
		if err := in.report(ctx, m.Reports); err != nil || c.Completed == nil {
			return err
		}
		return c.Completed(ctx, m.Checkpoint)
	case job.Aborted:
		in.files.keeper.Aborted(m.Checkpoint, m.UnknownFiles)
		if c.Aborted != nil {
			return c.Aborted(ctx, m.Checkpoint)
		}
	}
	return nil
}

func (in *Instance) reset(ctx context.Context, m job.Reset) error {
	in.name = job.Instance{Operator: in.config.Operator, Epoch: m.Epoch}
	in.ready = make([]attempt, m.Spec.GetParallelism())
	in.files = newFiles(in.config, m.InlineLimit)

	kind := m.Spec.GetCoordinator().GetKind()
	factory := in.config.Factories[kind]
	if factory == nil {
		return fmt.Errorf("this node has no coordinator of kind %q: run a build of the server that registers it: %w",
			kind, coordinator.ErrFatal)
	}
	state, err := in.files.read(ctx, m.State)
	if errors.Is(err, storage.ErrDamaged) {
		return fmt.Errorf("restore checkpoint %d: %w: %w", m.Checkpoint, err, coordinator.ErrFatal)
	} else if err != nil {
		return fmt.Errorf("restore checkpoint %d: %w", m.Checkpoint, err)
	}
	c, err := factory(&coordinator.Context{
		Job: in.config.Job, Operator: in.config.Operator, Parallelism: len(in.ready),
		Config: bytes.Clone(m.Spec.GetCoordinator().GetConfig()), Log: in.config.Log,
		Send: in.send, CallAsync: in.runtime.CallAsync, CancelAsyncCalls: in.runtime.CancelAsyncCalls,
		DiscoverTimeout: m.DiscoverTimeout, ShowDiscovery: in.showDiscovery,
	})
	if err != nil {
		return fmt.Errorf("create the coordinator: %w", err)
	}
	in.callbacks = c
	if c.Reset != nil {
		if err := c.Reset(ctx, m.Checkpoint, state); err != nil {
			return err
		}
	}
	if err := in.report(ctx, m.Reports); err != nil || c.Start == nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.Start(ctx)
}

func (in *Instance) report(ctx context.Context, reports []*api.Report) error {
	if in.callbacks.Report == nil {
		return nil
	}
	for _, r := range reports {
		// The payload belongs to the replicated state, which a coordinator must not be able to alter.
		if err := in.callbacks.Report(ctx, int(r.GetSubtask()), bytes.Clone(r.GetPayload())); err != nil {
			return err
		}
	}
	return nil
}

func (in *Instance) send(subtask int, payload []byte) error {
	switch {
	case subtask < 0 || subtask >= len(in.ready):
		return fmt.Errorf("send an event: there is no subtask %d of %d", subtask, len(in.ready))
	case len(payload) > api.MaxPayloadSize:
		return fmt.Errorf("send an event: it has %d bytes, and the limit is %d", len(payload), api.MaxPayloadSize)
	case !in.ready[subtask].ready || in.failed:
		return fmt.Errorf("send an event to subtask %d: %w", subtask, coordinator.ErrNotReady)
	}
	in.config.Output(
		job.CoordinatorEvent{Instance: in.name, Attempt: in.ready[subtask].number, Payload: bytes.Clone(payload)})
	return nil
}

func (in *Instance) showDiscovery(r coordinator.DiscoveryRound) {
	in.config.Output(job.CoordinatorDiscovery{Instance: in.name, Subtask: r.Subtask, Ended: r.Ended, Err: r.Err})
}

func (in *Instance) snapshot(ctx context.Context, checkpoint uint64) error {
	stored := func(pieces []*api.Piece, err error) {
		in.config.Output(job.CoordinatorStored{
			Instance:       in.name,
			Checkpoint:     checkpoint,
			Pieces:         pieces,
			Err:            err,
			StorageMissing: errors.Is(err, storage.ErrUnmarked),
		})
	}
	var state coordinator.State
	err := ctx.Err()
	if err == nil && in.callbacks.Snapshot != nil {
		state, err = in.callbacks.Snapshot(ctx, checkpoint)
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		stored(nil, err)
		return nil
	} else if err != nil {
		return fmt.Errorf("snapshot for checkpoint %d: %w", checkpoint, err)
	}
	write, inline, err := in.files.capture(checkpoint, state)
	if err != nil {
		return fmt.Errorf("snapshot for checkpoint %d: %w", checkpoint, err)
	}
	in.config.Output(job.CoordinatorCaptured{Instance: in.name, Checkpoint: checkpoint})
	in.runtime.Upload(checkpoint, inline, func(ctx context.Context) { stored(write(ctx)) })
	return nil
}
