package leader

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/filekey"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/archive"
)

const (
	maxURL = 4096
	// maxCheckpointID keeps ids exact as JSON numbers, and far from overflow.
	maxCheckpointID = 1 << 52
)

// absolute checks a URL from a client. A relative one would be read from the leader's directory.
func absolute(url []byte) (string, error) {
	if len(url) == 0 || len(url) > maxURL {
		return "", refusal.New(refusal.Invalid, "a savepoint needs a URL of at most %d bytes", maxURL)
	}
	resolved, err := archive.Resolve(string(url))
	if err != nil {
		return "", refusal.New(refusal.Invalid, "%w", err)
	}
	if url[0] != '/' && !storage.IsS3(resolved) && !bytes.HasPrefix(url, []byte("file://")) {
		return "", refusal.New(refusal.Invalid,
			"%q is relative, and a node would read it from its own directory; give an absolute URL", url)
	}
	return resolved, nil
}

// readSavepoint reads a savepoint on this node, and returns it with the origin of a job that starts from it.
func readSavepoint(ctx context.Context, url []byte) (*api.Savepoint, *api.Origin, error) {
	resolved, err := absolute(url)
	if err != nil {
		return nil, nil, err
	}
	saved, err := archive.Read(ctx, resolved)
	if err != nil {
		if archive.Permanent(err) {
			err = refusal.New(refusal.Conflict, "%w", err)
		}
		return nil, nil, err
	}
	if saved.Spec, err = graph.Normalize(saved.Spec); err != nil {
		return nil, nil, refusal.New(refusal.Conflict, "the savepoint %q holds an invalid spec: %w", resolved, err)
	}
	if id := saved.Checkpoint.GetId(); id > maxCheckpointID {
		return nil, nil, refusal.New(refusal.Conflict,
			"the savepoint %q has the checkpoint id %d, which no job can have reached", resolved, id)
	}
	return saved, &api.Origin{Url: []byte(resolved), Checkpoint: saved.Checkpoint.GetId()}, nil
}

// createFromSavepoint makes every check that it can before the job exists, so that a mistake leaves
// nothing to delete.
//
// A job's workers often start together, and a savepoint may take hundreds of megabytes once it is read. So they take
// turns, and all but the first find the job.
func (t *term) createFromSavepoint(ctx context.Context, hello *api.WorkerMessage_Hello) (*runner, error) {
	release, err := t.creating.take(ctx, hello.Spec.Name)
	if err != nil {
		return nil, err
	}
	defer release()
	if r := t.lookup(hello.Spec.Name); r != nil {
		return r, nil
	}
	saved, origin, err := readSavepoint(ctx, hello.FromSavepoint)
	if err != nil {
		return nil, err
	}
	origin.AllowUnmatchedState = hello.AllowUnmatchedState
	spec, err := graph.InheritKeyGroups(hello.Spec, saved.Spec)
	if err == nil {
		err = graph.MatchSavepoint(spec, saved, origin.AllowUnmatchedState)
	}
	if err != nil {
		return nil, refusal.New(refusal.Conflict, "job %q cannot start from the savepoint %q: %w", hello.Spec.Name,
			origin.Url, err)
	}
	if err := t.checkImport(spec, saved, origin); err != nil {
		return nil, err
	}
	return t.create(ctx, &api.Command_Create{Spec: spec, Origin: origin})
}

// checkImport refuses a savepoint that this cluster's log cannot take. It encodes a command like the one that will
// end the import. The job has no id yet, so a long one stands in.
func (t *term) checkImport(spec *api.JobSpec, saved *api.Savepoint, origin *api.Origin) error {
	prefix := filekey.Prefix(t.raft.ClusterID(), 999_999, origin.Checkpoint+1)
	imported := archive.AsImported(saved, prefix).Checkpoint
	imported.Operators = slices.DeleteFunc(imported.Operators, func(op *api.OperatorState) bool {
		return graph.Operator(spec, op.Name) == nil
	})
	complete := &api.Command_Complete{
		Checkpoint:  imported,
		Imported:    graph.Committable(spec, saved.Outbox),
		ClusterId:   t.raft.ClusterID(),
		SplitOrders: saved.SplitOrders,
	}
	_, err := fsm.Encode(&api.Command{Change: &api.Command_Complete_{Complete: complete}}, t.raft.Format())
	if err != nil {
		return fmt.Errorf("job %q cannot start from the savepoint %q: %w", spec.Name, origin.Url, err)
	}
	return nil
}

// RestoreJob creates a job from a savepoint of a backup.
func (s *Service) RestoreJob(ctx context.Context, req *api.RestoreJobRequest) (*api.RestoreJobResponse, error) {
	if err := cmp.Or(checkKnown(req), checkRequestID(req.RequestId)); err != nil {
		return nil, coded(err)
	}
	return serve(ctx, s, func(ctx context.Context, t *term) (*api.RestoreJobResponse, error) {
		saved, origin, err := readSavepoint(ctx, req.Url)
		if err != nil {
			return nil, err
		}
		if saved.Offline && !req.AcceptRepeats {
			return nil, refusal.New(refusal.Conflict,
				"the savepoint %q was made offline, so output may repeat; %v to restore it",
				origin.Url, refusal.AcceptRepeats)
		}
		if _, err := t.checkSpec(saved.Spec); err != nil {
			return nil, err
		}
		if err := t.checkImport(saved.Spec, saved, origin); err != nil {
			return nil, err
		}
		// The spec is the savepoint's own, so unmatched state is only what an upgrade had already dropped.
		origin.AllowUnmatchedState = true
		r, err := t.create(ctx, &api.Command_Create{Spec: saved.Spec, Origin: origin, RequestId: req.RequestId})
		if err != nil {
			return nil, err
		}
		err = r.follow(ctx, func(record *api.JobRecord) (bool, error) { return restored(record, req.RequestId) })
		if err != nil {
			return nil, err
		}
		response := &api.RestoreJobResponse{}
		return response, r.read(func(j *job.Job) { response.Job = j.Summary(time.Now()) })
	})
}

// restored reports whether the job that a request created has copied in its savepoint, and fails if it never will.
func restored(r *api.JobRecord, requestID string) (bool, error) {
	switch {
	case r.CreatedBy != requestID:
		return false, refusal.New(refusal.Conflict,
			"job %[1]q exists already; stop its workers and run `coordd job delete %[1]s` to restore it", r.Spec.Name)
	case r.Origin != nil && r.Phase != api.Phase_PHASE_IMPORTING:
		return false, refusal.New(refusal.Conflict, "job %q came to rest before its savepoint was copied in: %s",
			r.Spec.Name, r.Cause)
	}
	return r.Origin == nil, nil
}
