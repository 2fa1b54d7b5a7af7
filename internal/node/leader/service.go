// Package leader connects the job machines (package job), which do no I/O, to the log, the storage, workers and
// clients. For one term of leadership it runs every job, carries out the machines' effects, and answers requests.
//
// Nothing of a term outlives it. A proposal whose outcome is unknown ends the term, and the next leader starts from
// what the log holds.
//
// Start with Service.Lead, then term.go, which holds one runner for each job, and runner.go, which steps a job's
// machine. A worker comes in through attach.go and hello.go, a client through jobs.go and checkpoints.go, and every
// command leaves through propose.go.
package leader

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/coordinator"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/enumerator"
	"github.com/coordd/coordd/internal/wait"
)

// termStartTimeout is how long a request waits for a newly elected leader to finish starting. Without it, early
// workers would be refused and back off.
const termStartTimeout = 500 * time.Millisecond

var errNotLeading = errors.New("this node does not lead the cluster")

// Config is what the service runs on.
type Config struct {
	State *fsm.State
	// Coordinators are the kinds beside the stock source coordinator.
	Coordinators map[string]coordinator.Factory
	Log          hclog.Logger
	Observer     Observer
}

// Observer is told what happens to jobs while this node leads. Each function may be nil, and must be quick.
type Observer struct {
	Completed func(*api.CheckpointSummary)
	// Aborted gets the reason for a checkpoint's abort. There are few, so it can be a metric's label.
	Aborted func(reason string)
	// Restored gets "global" or "region".
	Restored func(kind string)
	Deleted  func(files, failed int)
}

// Service implements the job and worker services. Outside a term they answer Unavailable.
type Service struct {
	config Config

	// term is nil while this node does not lead.
	term      atomic.Pointer[term]
	termBegun wait.Signal
}

// New returns a service that waits for Lead.
func New(config Config) *Service {
	if config.Log == nil {
		config.Log = hclog.NewNullLogger()
	}
	kinds := map[string]coordinator.Factory{api.SourceCoordinator: enumerator.Factory}
	maps.Copy(kinds, config.Coordinators)
	config.Coordinators = kinds
	return &Service{config: config}
}

// Lead runs every job until ctx ends. The state must hold all that earlier leaders committed.
func (s *Service) Lead(ctx context.Context, raft *cluster.Term) {
	t := beginTerm(ctx, s.config, raft, &lazyStore{raft: raft})
	s.term.Store(t)
	s.termBegun.Fire()

	<-ctx.Done()

	s.term.Store(nil)
	t.end()
}

// enter returns the term in which a call is served, and a context that ends with the call or the term.
//
// It first has a majority confirm the term. A leader that has been deposed and does not know it yet would otherwise
// answer from a state that its successor has already changed.
func (s *Service) enter(ctx context.Context) (*term, context.Context, context.CancelFunc, error) {
	t := s.awaitTerm(ctx)
	if t == nil {
		return nil, nil, nil, errNotLeading
	}
	if err := t.raft.Linearize(ctx); err != nil {
		return nil, nil, nil, errNotLeading
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.ctx, func() { cancel(errNotLeading) })
	return t, ctx, func() { stop(); cancel(nil) }, nil
}

// awaitTerm returns the term, or nil if none begins soon.
func (s *Service) awaitTerm(ctx context.Context) *term {
	ctx, cancel := context.WithTimeout(ctx, termStartTimeout)
	defer cancel()
	_ = s.termBegun.Await(ctx, func() bool { return s.term.Load() != nil })
	return s.term.Load()
}

// serve runs a call inside the term, and gives its error a code.
func serve[T any](ctx context.Context, s *Service, call func(context.Context, *term) (*T, error)) (*T, error) {
	t, ctx, leave, err := s.enter(ctx)
	if err != nil {
		return nil, coded(err)
	}
	defer leave()
	response, err := call(ctx, t)
	return response, coded(err)
}

// serveJob is serve for a call about one job.
func serveJob[T any](
	ctx context.Context,
	s *Service,
	name string,
	call func(context.Context, *runner) (*T, error),
) (*T, error) {
	return serve(ctx, s, func(ctx context.Context, t *term) (*T, error) {
		r, err := t.find(name)
		if err != nil {
			return nil, err
		}
		return call(ctx, r)
	})
}

var codes = map[refusal.Kind]connect.Code{
	refusal.Invalid:  connect.CodeInvalidArgument,
	refusal.Conflict: connect.CodeFailedPrecondition,
	refusal.NotFound: connect.CodeNotFound,
	refusal.Limit:    connect.CodeResourceExhausted,
}

// coded gives a refusal its code. Any other error becomes Unavailable, which tells the caller to try again.
func coded(err error) error {
	var refused *refusal.Error
	var already *connect.Error
	switch {
	case err == nil:
		return nil
	case errors.As(err, &refused):
		return codedRefusal(refused, err)
	case errors.As(err, &already):
		return already
	}
	return connect.NewError(connect.CodeUnavailable, printable{err})
}

// codedRefusal returns err, which wraps the refusal, with the refusal's code and override.
func codedRefusal(refused *refusal.Error, err error) error {
	answer := connect.NewError(codes[refused.Kind], printable{err})
	if refused.Override != "" {
		detail, err := connect.NewErrorDetail(wrapperspb.String(string(refused.Override)))
		if err != nil {
			return err
		}
		answer.AddDetail(detail)
	}
	return answer
}

// printable is an error whose text is valid UTF-8, as the wire demands. Causes hold users' paths and stderr.
type printable struct{ error }

func (p printable) Error() string { return strings.ToValidUTF8(p.error.Error(), "\uFFFD") }
