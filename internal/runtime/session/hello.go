package session

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
)

func (w *worker) hello() *api.WorkerMessage {
	hello := proto.CloneOf(w.Hello)
	hello.ClusterId, hello.JobId, hello.Held = w.bound.GetClusterId(), w.bound.GetJobId(), w.held
	hello.Features = []string{api.FeatureNotices, api.FeatureStorageMark, api.FeatureFigures, api.FeatureOrders}
	if w.edges != nil {
		hello.EdgeAddress = w.edges.Address()
	}
	// A node of format 1 would create the job and ignore the settings that it does not know. It does not look in
	// newer_spec, and so refuses this hello for having no spec.
	if format.Needed(hello.Spec) > format.V1 {
		hello.Spec, hello.NewerSpec = nil, hello.Spec
	}
	return &api.WorkerMessage{Body: &api.WorkerMessage_Hello_{Hello: hello}}
}

// explainOldLeader says why a leader of format 1 finds a hello invalid, which that leader cannot say itself. A
// newer leader may have other reasons, so its words are kept.
func explainOldLeader(spec *api.JobSpec, refusal error) error {
	tooOld := format.Require(format.V1, fmt.Sprintf("job %q", spec.Name), spec)
	if tooOld == nil {
		return refusal
	}
	return outcome{fmt.Errorf("%w: %s. If the leader saw no spec, it runs an older coordd: %v",
		ErrRefused, client.Message(refusal), tooOld)}
}

// compareSpec refuses this worker if its tasks would not run by the job's spec. A leader of format 1 admits one that
// does not align barriers, which repeats records, and one with its operators in another order, which stops all
// checkpoints.
func (s *stream) compareSpec() error {
	jobs := apiconnect.NewJobServiceClient(s.leader.HTTP, s.leader.URL, client.Options())
	status, err := jobs.GetJob(s.ctx, &api.GetJobRequest{Job: s.spec.Name})
	if err != nil || status.Spec.GetRevision() != s.spec.Revision {
		return err
	}
	own, err := graph.Inherit(s.Hello.Spec, status.Spec)
	if err != nil {
		return outcome{fmt.Errorf("%w: %w", ErrRefused, err)}
	}
	if difference := graph.Difference(status.Spec, own); difference != "" {
		return outcome{fmt.Errorf("%w: %s; run the job's own program, or raise the revision", ErrRefused, difference)}
	}
	return nil
}

// warnOfMissingFeatures logs what the job asks for and this leader cannot do.
func (w *worker) warnOfMissingFeatures(welcome *api.LeaderMessage_Welcome) {
	for name, op := range w.Operators {
		if op.Source != nil && op.Source.Forget && !slices.Contains(welcome.Features, api.FeatureForget) {
			w.Log.Warn("the leader cannot forget finished splits, so the source's state will grow; upgrade the nodes",
				"operator", name)
		}
	}
}
