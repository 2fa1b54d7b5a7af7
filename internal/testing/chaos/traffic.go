package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/wait"
)

const (
	callTimeout      = 2 * time.Second
	operationTimeout = 20 * time.Second
)

// caller is one client of one job. It sends each try to any node, whether that leads, follows, is
// frozen or is cut off, because those are the ones that could answer wrongly.
type caller struct {
	*round
	job      *job
	id       int
	dice     *rand.Rand
	requests int
	// only is the node to call, or nil for any.
	only *proc
}

// habit is something that a client does again and again, with pauses of up to every.
type habit struct {
	do    func(*caller, context.Context)
	every time.Duration
}

var habits = []habit{
	{(*caller).look, 300 * time.Millisecond},
	{(*caller).look, 300 * time.Millisecond},
	{(*caller).look, 600 * time.Millisecond},
	{(*caller).trigger, time.Second},
	{(*caller).savepoint, 3 * time.Second},
	{(*caller).rescale, 6 * time.Second},
	{(*caller).stopAndResume, 40 * time.Second},
	{(*caller).audit, 5 * time.Second},
}

func (c *caller) keep(ctx context.Context, h habit) {
	for wait.Sleep(ctx, between(c.dice, 0, h.every)) == nil {
		h.do(c, ctx)
	}
}

func (f *fleet) anyNode(dice *rand.Rand) *proc {
	return pick(dice, f.where(func(p *proc) bool { return p.job == nil && !p.joining }))
}

// try makes one call on one node.
func try[Req, Resp any](
	ctx context.Context,
	c *caller,
	method func(apiconnect.JobServiceClient, context.Context, *Req) (*Resp, error),
	req *Req,
) (*Resp, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node := c.only
	if node == nil {
		node = c.fleet.anyNode(c.dice)
	}
	resp, err := method(node.api, ctx, req)
	if err != nil {
		c.report.add(failedCalls, 1)
	}
	return resp, err
}

func (c *caller) record(what string, began time.Time, steps ...step[view]) {
	c.job.history.record(c.id, began, false, steps...)
	c.report.add(what, 1)
}

func (c *caller) look(ctx context.Context) { _, _ = c.read(ctx) }

func (c *caller) read(ctx context.Context) (*api.JobStatus, error) {
	began := time.Now()
	status, err := try(ctx, c, apiconnect.JobServiceClient.GetJob, &api.GetJobRequest{Job: c.job.name})
	if connect.CodeOf(err) == connect.CodeNotFound {
		c.record(reads, began, read{})
	}
	if err != nil {
		return nil, err
	}
	s, latest := status.Summary, status.Summary.GetLastCheckpoint()
	seen := read{
		id:              s.Id,
		epoch:           s.Epoch,
		checkpoint:      latest.GetId(),
		checkpointEpoch: latest.GetEpoch(),
		parallelism: [2]uint32{
			firstParallelism,
			firstParallelism,
		},
		finished: s.State == api.JobState_JOB_STATE_FINISHED,
	}
	for _, op := range status.Spec.GetOperators() {
		if i := slices.Index(c.job.operators, op.Name); i >= 0 {
			seen.parallelism[i] = op.Parallelism
		}
	}
	c.record(reads, began, seen)
	c.job.observe(status)
	if time.UnixMicro(s.NowUnixMicros).After(time.Now().Add(time.Second)) {
		c.report.add(shiftedReads, 1)
	}
	if s.State == api.JobState_JOB_STATE_FAILED {
		c.fail(fmt.Errorf("job %s has failed: %s", c.job.name, status.Cause))
	}
	return status, nil
}

// ambush has reads waiting for frozen nodes when they wake, each sent after another node has given
// the latest news. It is the one moment at which a deposed leader still believes that it leads.
func (r *round) ambush(ctx context.Context, frozen []*proc, wake func()) {
	var calls sync.WaitGroup
	defer calls.Wait()
	defer wake()
	ask := func(ctx context.Context, match func(*proc) bool) {
		for i, node := range r.fleet.where(func(p *proc) bool { return p.job == nil && match(p) }) {
			for _, j := range r.jobs {
				c := &caller{round: r, job: j, id: len(habits) + 2 + i, only: node}
				calls.Go(func() { c.look(ctx) })
			}
			calls.Go(func() { r.readRecord(ctx, contenders+i, node.elections) })
		}
	}
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	ask(brief, func(p *proc) bool { return !slices.Contains(frozen, p) })
	calls.Wait()
	ask(ctx, func(p *proc) bool { return slices.Contains(frozen, p) })
	_ = wait.Sleep(ctx, 50*time.Millisecond)
}

func (c *caller) trigger(ctx context.Context) {
	began := time.Now()
	if done, err := try(
		ctx,
		c,
		apiconnect.JobServiceClient.TriggerCheckpoint,
		&api.TriggerCheckpointRequest{Job: c.job.name},
	); err == nil {
		c.record(triggers, began, below{done.Id}, completed{done.Id})
	}
}

func (c *caller) requestID() string {
	c.requests++
	return fmt.Sprintf("%s-%d-%d", c.job.name, c.id, c.requests)
}

// operate repeats a request under one id until it gets an answer.
func (c *caller) operate(ctx context.Context, req *api.OperateRequest) (checkpoint uint64, err error) {
	req.Job, req.RequestId, req.TimeoutMillis = c.job.name, c.requestID(), uint64(operationTimeout.Milliseconds())
	for {
		resp, err := try(ctx, c, apiconnect.JobServiceClient.Operate, req)
		code := connect.CodeOf(err)
		if code != connect.CodeUnavailable && code != connect.CodeDeadlineExceeded ||
			wait.Sleep(ctx, 100*time.Millisecond) != nil {
			if err != nil {
				c.report.note("%s %s failed: %v", req.RequestId, req.Kind, err)
			}
			return resp.GetCheckpoint(), err
		}
	}
}

// save asks for a savepoint, alone or with a stop. Its checkpoint must be no older than the call.
func (c *caller) save(ctx context.Context, kind api.OperationKind, what string) {
	began, dir := time.Now(), filepath.Join(c.job.savepoints(), c.requestID())
	if checkpoint, err := c.operate(ctx, &api.OperateRequest{Kind: kind, Url: []byte(dir)}); err == nil {
		c.record(what, began, below{checkpoint + 1}, completed{checkpoint})
		c.job.promise(dir, checkpoint)
	}
}

func (c *caller) savepoint(ctx context.Context) {
	c.save(ctx, api.OperationKind_OPERATION_KIND_SAVEPOINT, savepoints)
}

func (c *caller) stopAndResume(ctx context.Context) {
	c.save(ctx, api.OperationKind_OPERATION_KIND_STOP, stops)
	// A stop that has passed its deadline may still be committing, and refuse the resume.
	within(ctx, hangTimeout, func() bool { return c.job.finished.Load() || c.resume(ctx) == nil })
}

func (c *caller) resume(ctx context.Context) error {
	_, err := c.operate(ctx, &api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_RESUME})
	return err
}

func (c *caller) rescale(ctx context.Context) {
	if n := len(c.job.operators); n > 0 {
		c.rescaleTo(ctx, rescaled{c.dice.IntN(n), 1 + c.dice.Uint32N(mostParallelism)})
	}
}

func (c *caller) rescaleTo(ctx context.Context, change rescaled) {
	began := time.Now()
	_, err := c.operate(ctx, &api.OperateRequest{
		Kind:        api.OperationKind_OPERATION_KIND_RESCALE,
		Parallelism: []*api.Parallelism{{Operator: c.job.operators[change.operator], Subtasks: change.subtasks}},
	})
	c.job.history.record(c.id, began, err != nil, change)
	if err == nil {
		c.report.add(rescales, 1)
	}
}

// audit allows orphans, which a crash leaves until the next sweep. Sweeping under load must harm nothing.
func (c *caller) audit(ctx context.Context) {
	found, err := try(ctx, c, apiconnect.JobServiceClient.AuditStorage,
		&api.AuditStorageRequest{Sweep: c.dice.IntN(2) == 0})
	if err != nil {
		return
	}
	c.report.add(audits, 1)
	if found.OrphanedCount = 0; checkAudit(found) != nil {
		c.fail(checkAudit(found))
	}
}
