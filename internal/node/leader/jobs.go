package leader

import (
	"cmp"
	"context"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job"
	"github.com/coordd/coordd/internal/storage/archive"
)

const (
	maxRequestID            = 128
	defaultOperationTimeout = 10 * time.Minute
	maxOperationTimeout     = 7 * 24 * time.Hour
)

// ListJobs returns every job in one line.
func (s *Service) ListJobs(ctx context.Context, _ *api.ListJobsRequest) (*api.ListJobsResponse, error) {
	return serve(ctx, s, func(_ context.Context, t *term) (*api.ListJobsResponse, error) {
		response := &api.ListJobsResponse{}
		for _, r := range t.all() {
			err := r.read(func(j *job.Job) { response.Jobs = append(response.Jobs, j.Summary(time.Now())) })
			if err != nil && t.lookup(r.name) == r {
				return nil, err
			}
		}
		return response, nil
	})
}

// GetJob returns a job in full.
func (s *Service) GetJob(ctx context.Context, req *api.GetJobRequest) (*api.JobStatus, error) {
	return serveJob(ctx, s, req.Job, func(_ context.Context, r *runner) (status *api.JobStatus, err error) {
		err = r.read(func(j *job.Job) {
			status = j.Status(time.Now())
			for _, op := range status.Operations {
				if c := r.copies[op.Id]; c != nil {
					op.CopiedBytes, op.TotalBytes = c.done.Load(), c.total.Load()
				}
			}
		})
		return status, err
	})
}

// Operate has an operation accepted, and waits for its end.
func (s *Service) Operate(ctx context.Context, req *api.OperateRequest) (*api.OperateResponse, error) {
	op, err := newOperation(req)
	if err != nil {
		return nil, coded(err)
	}
	return serveJob(ctx, s, req.Job, func(ctx context.Context, r *runner) (*api.OperateResponse, error) {
		refused := r.checkOperation(ctx, op, req.AcceptRepeats)
		// Looked up after the checks: a retry may have been refused for what its first try has done.
		current, err := r.record()
		if err != nil {
			return nil, err
		}
		switch known := record.Operation(current, op.Id); {
		case known == nil && refused != nil:
			return nil, refused
		case known != nil && (known.Kind != op.Kind || string(known.Url) != string(op.Url)):
			return nil, refusal.New(refusal.Invalid, "request id %q was used for another operation; give each its own",
				op.Id)
		}
		reply, err := r.request(ctx, job.Requested{Operation: op, Timeout: operationTimeout(req)})
		return &api.OperateResponse{
			Checkpoint:      reply.Checkpoint,
			OlderCheckpoint: reply.Older,
			SplitOrder:      reply.Order,
		}, err
	})
}

func checkRequestID(id string) error {
	if id == "" || len(id) > maxRequestID {
		return refusal.New(refusal.Invalid, "the request needs an id of 1 to %d bytes, the same on each retry",
			maxRequestID)
	}
	return nil
}

func operationTimeout(req *api.OperateRequest) time.Duration {
	millis := min(req.TimeoutMillis, uint64(maxOperationTimeout.Milliseconds()))
	return cmp.Or(time.Duration(millis)*time.Millisecond, defaultOperationTimeout)
}

// newOperation takes from a request only the fields of its kind.
func newOperation(req *api.OperateRequest) (*api.Operation, error) {
	if err := cmp.Or(checkKnown(req), checkRequestID(req.RequestId)); err != nil {
		return nil, err
	}
	op := &api.Operation{
		Id:                 req.RequestId,
		Kind:               req.Kind,
		DeadlineUnixMicros: time.Now().Add(operationTimeout(req)).UnixMicro(),
	}
	switch req.Kind {
	case api.OperationKind_OPERATION_KIND_SAVEPOINT, api.OperationKind_OPERATION_KIND_STOP:
		if req.Kind == api.OperationKind_OPERATION_KIND_SAVEPOINT || len(req.Url) > 0 {
			url, err := absolute(req.Url)
			op.Url = []byte(url)
			return op, err
		}
	case api.OperationKind_OPERATION_KIND_RESCALE:
		if n := len(req.Parallelism); n == 0 || n > graph.MaxOperators {
			return nil, refusal.New(refusal.Invalid, "a rescale names 1 to %d operators", graph.MaxOperators)
		}
		op.Parallelism = req.Parallelism
	case api.OperationKind_OPERATION_KIND_RESUME:
		op.Checkpoint = req.Checkpoint
	case api.OperationKind_OPERATION_KIND_STEER:
		if req.SplitOrder == nil {
			return nil, refusal.New(refusal.Invalid, "the request has no split order")
		}
		op.SplitOrder = req.SplitOrder
		op.SplitOrder.UnixMicros = time.Now().UnixMicro()
	default:
		return nil, refusal.New(refusal.Invalid, "the request has no known kind of operation")
	}
	return op, nil
}

// checkOperation makes the checks that the state machine cannot, or that spare the log a command.
func (r *runner) checkOperation(ctx context.Context, op *api.Operation, acceptRepeats bool) error {
	current, err := r.record()
	if err != nil || record.Operation(current, op.Id) != nil {
		return err
	}
	switch {
	case op.SplitOrder != nil:
		if written := r.term.raft.Format(); written < format.V2 {
			return format.TooOld(written, format.V2, "a split order goes into the log")
		}
		return r.checkOrder(ctx, current.Spec, op.SplitOrder)
	case len(op.Url) > 0:
		if err := archive.CheckTarget(ctx, string(op.Url), r.term.raft.Storage(), r.term.raft.ClusterID()); err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return refusal.New(refusal.Conflict, "%w", err)
		}
	case len(op.Parallelism) > 0:
		rescaled, err := graph.Rescale(current.Spec, op.Parallelism)
		if err != nil {
			return refusal.New(refusal.Invalid, "%w", err)
		}
		if err := checkWidth(r.term.raft.Format(), rescaled); err != nil {
			return err
		}
		if r.term.raft.Format() >= format.V2 {
			op.MaxSubtasks = graph.MaxSubtasks
		}
	case op.Checkpoint != 0 && !acceptRepeats && record.Retained(current, op.Checkpoint) != nil:
		if latest := record.Latest(current).Id; op.Checkpoint != latest || !record.AtRest(current) {
			return refusal.New(refusal.Conflict,
				"resuming from checkpoint %d drops the newer ones, and the output since then will repeat; "+
					"stop the job and %v to do so", op.Checkpoint, refusal.AcceptRepeats)
		}
		op.Checkpoint = 0
	}
	return nil
}

// DeleteJob deletes a job, and soon after its files.
func (s *Service) DeleteJob(ctx context.Context, req *api.DeleteJobRequest) (*api.DeleteJobResponse, error) {
	if err := cmp.Or(checkKnown(req), checkRequestID(req.RequestId)); err != nil {
		return nil, coded(err)
	}
	return serve(ctx, s, func(ctx context.Context, t *term) (*api.DeleteJobResponse, error) {
		// In this order, a retry cannot delete a new job of the same name.
		r, err := t.find(req.Job)
		if err == nil && !t.State.DeletedBy(req.RequestId) {
			_, err = r.request(ctx,
				job.Requested{Delete: &api.Command_Delete{RequestId: req.RequestId, Force: req.Force}})
		}
		if t.State.DeletedBy(req.RequestId) {
			err = nil
		}
		return &api.DeleteJobResponse{}, err
	})
}

// RestartTask fails a subtask's attempt.
func (s *Service) RestartTask(ctx context.Context, req *api.RestartTaskRequest) (*api.RestartTaskResponse, error) {
	if err := checkKnown(req); err != nil {
		return nil, coded(err)
	}
	return serveJob(ctx, s, req.Job, func(ctx context.Context, r *runner) (*api.RestartTaskResponse, error) {
		_, err := r.request(ctx, job.Requested{Restart: req})
		return &api.RestartTaskResponse{}, err
	})
}

// AuditStorage checks every referenced file and looks for orphans.
func (s *Service) AuditStorage(ctx context.Context, req *api.AuditStorageRequest) (*api.AuditStorageResponse, error) {
	if err := checkKnown(req); err != nil {
		return nil, coded(err)
	}
	return serve(ctx, s, func(ctx context.Context, t *term) (*api.AuditStorageResponse, error) {
		response, err := t.collector.Audit(ctx, req.Sweep)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			return nil, refusal.New(refusal.Conflict, "%w", err)
		case t.raft.Linearize(ctx) != nil:
			// Files that a successor has rightly deleted would be reported as missing.
			return nil, errNotLeading
		}
		return response, nil
	})
}
