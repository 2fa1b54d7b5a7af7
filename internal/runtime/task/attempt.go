package task

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/runtime/clock"
	"github.com/coordd/coordd/internal/runtime/edge"
	"github.com/coordd/coordd/internal/runtime/notice"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/state"
	"github.com/coordd/coordd/internal/wait"
)

// CloseTimeout bounds Close callbacks, and every wait for work that was told to end.
const CloseTimeout = 5 * time.Second

// Env is what the attempts of one stream to the leader share.
type Env struct {
	Cluster   string
	Job       uint64
	Format    uint32       // the one that the cluster wrote at the welcome
	Spec      *api.JobSpec // normalized
	Graph     *graph.Graph
	Operators map[string]*Operator
	// Deadlines limit each source's Discover.
	Deadlines map[string]*Deadline
	Store     storage.Store
	Budget    *state.Budget // the worker's, or nil
	Log       hclog.Logger
	Notices   *notice.Board
	// Orders are the split orders in force. Only the goroutine that calls Start uses them.
	Orders []*api.SplitOrder
	// Send queues a message for the leader. It may block until the stream ends.
	Send func(*api.WorkerMessage)
	Rig  *Rig // nil outside package workertest
}

// Attempt is one run of a task. Trigger, Event, Completed and Aborted are for the one goroutine that reads the
// leader's stream, and never wait for user code.
type Attempt struct {
	env      *Env
	log      hclog.Logger
	done     chan struct{}
	restored uint64 // the checkpoint that it starts from
	// mailbox holds what the leader's messages ask of the chain, in their order, until the loop gets to it.
	mailbox *wait.Queue[func() error]

	life         *lifetime
	link         *link
	chain        *chain
	edges        edges
	checkpoints  *checkpoints
	acknowledger acknowledger

	wired    atomic.Bool // set once the chain has its subtasks
	observer observer
}

// Start runs a task of a deploy. The region is nil if the deploy has no peers. Previous is the task's last attempt on
// this worker, cancelled, or nil.
func Start(
	env *Env,
	deploy *api.LeaderMessage_Deploy,
	d *api.LeaderMessage_Deployment,
	region *edge.Region,
	previous *Attempt,
) *Attempt {
	name := fmt.Sprintf("%s/%d", d.Task.GetHead(), d.Task.GetIndex())
	a := &Attempt{
		env:         env,
		log:         env.Log.With("task", name),
		done:        make(chan struct{}),
		restored:    deploy.Checkpoint,
		mailbox:     wait.NewQueue[func() error](),
		checkpoints: newCheckpoints(deploy.Checkpoint),
	}
	a.life = newLifetime(labelled(name, formatAttemptID(env.Cluster, env.Job, d.Attempt)), a.reportFailure)
	a.link = &link{ctx: a.life.ctx, id: d.Attempt, queue: env.Send}
	a.chain = &chain{life: a.life, post: a.post}
	a.chain.timers = timers{clock: clock.System{}, ring: func() {
		a.post(0, func() error { a.chain.timers.due = true; return nil })
	}}
	if env.Rig != nil {
		a.chain.timers.clock = env.Rig.Clock
		defer env.Rig.Started(d.Task.GetHead(), int(d.Task.GetIndex()), a)
	}
	a.acknowledger = acknowledger{life: a.life, link: a.link, checkpoints: a.checkpoints, log: a.log}
	if region != nil {
		a.edges = edges{region: region, inbox: region.Inbox(d.Task.GetHead(), int(d.Task.GetIndex()))}
		a.chain.gate.inbox = a.edges.inbox
		a.life.spawn(func() error { return a.edges.watch(a.life.ctx, a.checkpoints.tookLast) })
	}
	a.CommittedBelow(deploy.CommittedBelow)
	a.Steer(env.Orders)
	a.life.spawn(func() error {
		keeper := a.awaitPrevious(previous)
		previous = nil // or its state would stay in memory beside this attempt's
		err := panics.Catch(func() error {
			if err := a.open(deploy, d, keeper); err != nil {
				return fatalIfDamaged(err)
			}
			return a.loop()
		})
		if a.chain.source == nil || !a.link.isRunning() { // or a reader may be inside the chain
			a.chain.blame(err)
		}
		return err
	})
	go func() {
		defer close(a.done)
		a.life.wait()
		a.chain.close()
	}()
	return a
}

// Cancel ends the attempt, and does not wait.
func (a *Attempt) Cancel() { a.life.cancel() }

// Done is closed when all of the attempt's code has returned.
func (a *Attempt) Done() <-chan struct{} { return a.done }

// Ending reports whether the attempt's stop or final checkpoint is complete, so that it ends by itself.
func (a *Attempt) Ending() bool { return a.checkpoints.lastIsComplete() }

// awaitPrevious lets an earlier attempt free what it holds, and returns its state if it did so in time. Cancelling
// this attempt does not end the wait, because the next attempt waits only for this one.
func (a *Attempt) awaitPrevious(previous *Attempt) *state.Keeper {
	if previous == nil {
		return nil
	}
	timer := time.NewTimer(CloseTimeout)
	defer timer.Stop()
	select {
	case <-previous.done:
		return previous.chain.keeper
	case <-timer.C:
		a.log.Warn("the task's last attempt has not returned, and a new one starts beside it; " +
			"callbacks must return when their context ends")
		return nil
	}
}

// reportFailure tells the leader why the attempt failed. Its edges stay open until the leader cancels it, so the
// leader learns the real cause before any peer can report a broken edge.
func (a *Attempt) reportFailure(err error) {
	level := hclog.Warn
	if kindOf(err) == api.WorkerMessage_Failed_KIND_EDGE {
		level = hclog.Debug // the cause is elsewhere
	} else if rig := a.env.Rig; rig != nil {
		rig.Failed(err)
	}
	a.log.Log(level, "the attempt failed", "error", err)
	a.link.failed(err)
}

// loop handles the mailbox, the timers and the keyed inputs until the attempt ends.
func (a *Attempt) loop() error {
	for ctx := a.life.ctx; ctx.Err() == nil; {
		var err error
		if step, ok := a.mailbox.Pop(); ok {
			err = a.chain.locked(step)
		} else if a.chain.timers.due {
			err = a.fireAndReceive()
		} else if a.receives() {
			err = a.receive(a.edges.inbox.Next(ctx, a.mailbox.Ready()))
		} else {
			select {
			case <-a.mailbox.Ready():
			case <-ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *Attempt) receives() bool { return a.edges.inbox != nil && !a.checkpoints.tookLast() }

// fireAndReceive gives the timers a turn and then the keyed inputs, so that a million timers which are due together
// stop neither records nor barriers.
func (a *Attempt) fireAndReceive() error {
	if err := a.chain.locked(a.chain.fireDue); err != nil || !a.receives() {
		return err
	}
	return a.receive(a.edges.inbox.Poll(), nil)
}

// receive handles one item from the keyed inputs. It needs no lock, since such a chain has no readers of splits.
func (a *Attempt) receive(item edge.Item, err error) error {
	ctx := a.life.ctx
	if err != nil {
		return classifyEdge(err)
	}
	switch item.Kind {
	case edge.Records:
		in := &a.edges.inputs[item.Input]
		a.chain.origin = in
		for in.record = range item.Records() {
			if err := in.receive(ctx, in.record); err != nil {
				return a.chain.head().wrap(err)
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		a.chain.origin, in.record = nil, nil
	case edge.Snapshot:
		return a.snapshot(item.Barrier, item.StartedAt, item.Alignment)
	case edge.Decline:
		a.link.declineHarmlessly(item.Barrier.ID, item.Reason)
	case edge.Woken:
	}
	return nil
}
