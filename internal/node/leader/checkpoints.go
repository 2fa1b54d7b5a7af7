package leader

import (
	"context"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job"
)

// ListCheckpoints returns the retained checkpoints.
func (s *Service) ListCheckpoints(
	ctx context.Context,
	req *api.ListCheckpointsRequest,
) (*api.ListCheckpointsResponse, error) {
	return serveJob(ctx, s, req.Job, func(_ context.Context, r *runner) (*api.ListCheckpointsResponse, error) {
		current, err := r.record()
		response := &api.ListCheckpointsResponse{}
		for _, c := range current.GetRetained() {
			response.Checkpoints = append(response.Checkpoints, record.Summary(current, c))
		}
		return response, err
	})
}

// GetCheckpoint returns what each part of a retained checkpoint stored, and how long it took.
func (s *Service) GetCheckpoint(
	ctx context.Context,
	req *api.GetCheckpointRequest,
) (*api.GetCheckpointResponse, error) {
	return serveJob(ctx, s, req.Job, func(_ context.Context, r *runner) (*api.GetCheckpointResponse, error) {
		current, err := r.record()
		if err != nil {
			return nil, err
		}
		c := record.Retained(current, req.Id)
		if req.Id == 0 {
			c = record.Latest(current)
		}
		if c == nil {
			return nil, refusal.New(refusal.NotFound, "job %q retains no checkpoint %d; it retains %s", r.name, req.Id,
				record.RetainedIDs(current))
		}
		response := &api.GetCheckpointResponse{Summary: record.Summary(current, c)}
		for _, op := range c.Operators {
			if len(op.Coordinator) > 0 {
				response.Parts = append(response.Parts, measure(op.Name, op.Coordinator))
			}
			for i, subtask := range op.Subtasks {
				part := measure(op.Name, subtask.Pieces)
				part.Subtask, part.Timings = new(uint32(i)), subtask.Timings
				response.Parts = append(response.Parts, part)
			}
		}
		if size := proto.Size(response); size > api.MaxMessageSize {
			return nil, refusal.New(refusal.Conflict,
				"the list of the parts and files of checkpoint %d takes %d bytes, and an answer may take %d; "+
					"`coordd checkpoint list %s` has its totals",
				c.Id, size, api.MaxMessageSize, r.name)
		}
		return response, nil
	})
}

func measure(operator string, pieces []*api.Piece) *api.GetCheckpointResponse_Part {
	part := &api.GetCheckpointResponse_Part{Operator: operator}
	seen := map[string]bool{}
	for _, piece := range pieces {
		part.SizeBytes += uint64(len(piece.Inline))
		if file := piece.File; file != nil && !seen[file.Key] {
			seen[file.Key] = true
			part.SizeBytes += file.Size
			part.Files = append(part.Files, file)
		}
	}
	return part
}

// TriggerCheckpoint takes a checkpoint now.
func (s *Service) TriggerCheckpoint(
	ctx context.Context,
	req *api.TriggerCheckpointRequest,
) (*api.CheckpointSummary, error) {
	if err := checkKnown(req); err != nil {
		return nil, coded(err)
	}
	return serveJob(ctx, s, req.Job, func(ctx context.Context, r *runner) (*api.CheckpointSummary, error) {
		reply, err := r.request(ctx, job.Requested{Trigger: true})
		id := reply.Checkpoint
		if err != nil {
			return nil, err
		}
		current, err := r.record()
		if err != nil {
			return nil, err
		}
		// If the history has dropped that checkpoint by now, the oldest that it holds is returned. That one also
		// began after this call, which is all that the caller relies on.
		return since(current, id-1)[0], nil
	})
}

// since returns the summaries of the checkpoints above an id.
func since(r *api.JobRecord, id uint64) []*api.CheckpointSummary {
	first := len(r.History)
	for first > 0 && r.History[first-1].Id > id {
		first--
	}
	return r.History[first:]
}

// WatchCheckpoints streams completions until the job is at rest.
func (s *Service) WatchCheckpoints(
	ctx context.Context,
	req *api.WatchCheckpointsRequest,
	out *connect.ServerStream[api.WatchCheckpointsResponse],
) error {
	_, err := serveJob(ctx, s, req.Job, func(ctx context.Context, r *runner) (*struct{}, error) {
		if req.JobId != 0 && req.JobId != r.id {
			return nil, refusal.New(refusal.NotFound, "job %q has been deleted", r.name)
		}
		cursor, first := req.Cursor, true
		return nil, r.follow(ctx, func(current *api.JobRecord) (bool, error) {
			if first && req.JobId == 0 {
				cursor = current.LastCompleted
			}
			news := &api.WatchCheckpointsResponse{
				JobId:       r.id,
				Cursor:      current.LastCompleted,
				Checkpoints: since(current, cursor),
				AtRest:      record.AtRest(current),
			}
			if !first && !news.AtRest && len(news.Checkpoints) == 0 {
				return false, nil
			}
			cursor, first = news.Cursor, false
			return news.AtRest, out.Send(news)
		})
	})
	return err
}
