package rpc

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/client"
)

type jobClient = apiconnect.JobServiceClient

func (f *forwarder) ListJobs(ctx context.Context, req *api.ListJobsRequest) (*api.ListJobsResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.ListJobs, jobClient.ListJobs)
}

func (f *forwarder) GetJob(ctx context.Context, req *api.GetJobRequest) (*api.JobStatus, error) {
	return unary(ctx, f, req, f.cfg.Jobs.GetJob, jobClient.GetJob)
}

func (f *forwarder) Operate(ctx context.Context, req *api.OperateRequest) (*api.OperateResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.Operate, jobClient.Operate)
}

func (f *forwarder) DeleteJob(ctx context.Context, req *api.DeleteJobRequest) (*api.DeleteJobResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.DeleteJob, jobClient.DeleteJob)
}

func (f *forwarder) RestoreJob(ctx context.Context, req *api.RestoreJobRequest) (*api.RestoreJobResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.RestoreJob, jobClient.RestoreJob)
}

func (f *forwarder) ListCheckpoints(
	ctx context.Context,
	req *api.ListCheckpointsRequest,
) (*api.ListCheckpointsResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.ListCheckpoints, jobClient.ListCheckpoints)
}

func (f *forwarder) GetCheckpoint(
	ctx context.Context,
	req *api.GetCheckpointRequest,
) (*api.GetCheckpointResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.GetCheckpoint, jobClient.GetCheckpoint)
}

func (f *forwarder) RestartTask(ctx context.Context, req *api.RestartTaskRequest) (*api.RestartTaskResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.RestartTask, jobClient.RestartTask)
}

func (f *forwarder) TriggerCheckpoint(
	ctx context.Context,
	req *api.TriggerCheckpointRequest,
) (*api.CheckpointSummary, error) {
	return unary(ctx, f, req, f.cfg.Jobs.TriggerCheckpoint, jobClient.TriggerCheckpoint)
}

func (f *forwarder) AuditStorage(ctx context.Context, req *api.AuditStorageRequest) (*api.AuditStorageResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.AuditStorage, jobClient.AuditStorage)
}

func (f *forwarder) WatchCheckpoints(
	ctx context.Context,
	req *api.WatchCheckpointsRequest,
	in *connect.ServerStream[api.WatchCheckpointsResponse],
) error {
	local := func() error { return f.cfg.Jobs.WatchCheckpoints(ctx, req, in) }
	return f.dispatch(ctx, local, func(ctx context.Context, u *upstream) error {
		return relayStream(ctx, req, u.jobs.WatchCheckpoints, in.Send)
	})
}

func (f *forwarder) Attach(ctx context.Context, in *connect.BidiStream[api.WorkerFrame, api.LeaderFrame]) error {
	local := func() error { return f.cfg.Workers.Attach(ctx, in) }
	err := f.dispatch(ctx, local, func(ctx context.Context, u *upstream) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		out, err := u.workers.Attach(ctx)
		if err != nil {
			return err
		}
		err = splice(in, callOf(ctx).body, out, cancel)
		if caller := (callerError{}); errors.As(context.Cause(ctx), &caller) {
			return caller.error
		}
		return err
	})
	if errors.As(err, new(noLeaderError)) {
		// A node that is not initialised says FailedPrecondition, which would end a worker. Unavailable makes it
		// wait.
		return connect.NewError(connect.CodeUnavailable, errors.New(client.Message(err)))
	}
	return err
}
