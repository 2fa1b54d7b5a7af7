// Package session is a worker's life: it follows the leader, keeps one stream to it at a time, and
// starts and ends the attempts and commits that arrive on it.
//
// Attempts and commits never outlive their stream. The worker does: it attaches again, bound to the
// cluster and job id that it first met. Start reading at [Run], and then at stream.handle.
package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/runtime/edge"
	"github.com/coordd/coordd/internal/runtime/notice"
	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/storage/state"
)

// The outcomes of Run other than success. Package worker documents them.
var (
	ErrStopped = errors.New("the job is stopped")
	ErrFailed  = errors.New("the job has failed")
	ErrRefused = errors.New("the cluster refused this worker")
	ErrGone    = errors.New("the job is gone")
)

// Config is worker.Config with its defaults filled in, and the job.
type Config struct {
	// Hello holds the worker's name, the declared spec and the savepoint.
	Hello     *api.WorkerMessage_Hello
	Operators map[string]*task.Operator
	Rig       *task.Rig // nil outside package workertest

	Addrs                     []string
	TLSDir                    string
	Insecure                  bool
	EdgeListen, EdgeAdvertise string

	Log               hclog.Logger
	OnStatus          func(*api.LeaderMessage_Welcome, *api.LeaderMessage_Status)
	ReturnWhenStopped bool
	HandOverTimeout   time.Duration
	Budget            *state.Budget // nil for no limit
}

// worker is what lasts from one stream to the next.
type worker struct {
	Config
	spec  *api.JobSpec // normalized
	graph *graph.Graph
	edges *edge.Network // nil without keyed edges

	bound  *api.LeaderMessage_Welcome // the first
	store  *waitingStore
	status *api.LeaderMessage_Status
	held   []*api.TaskID

	// latest holds each task's last attempt here, until it has closed and the task runs elsewhere.
	latest  map[taskKey]*task.Attempt
	commits committer
	// deadlines limit the Discover of each source, and the Commit of each other operator.
	deadlines map[string]*task.Deadline
	notices   *notice.Board
}

// outcome, as a stream's error, ends Run with the error inside, which may be nil.
type outcome struct{ err error }

func (v outcome) Error() string { return fmt.Sprintf("the worker ends: %v", v.err) }

// Run serves the job until it is over for this worker, or ctx has ended and the work is handed over.
func Run(ctx context.Context, cfg Config) error {
	spec, err := graph.Normalize(cfg.Hello.Spec)
	if err != nil {
		return err
	}
	nodes, err := client.Shared(client.Config{Addrs: cfg.Addrs, TLSDir: cfg.TLSDir, Log: cfg.Log})
	if err != nil {
		return err
	}
	defer nodes.Close()

	cfg.Log = cfg.Log.With("job", spec.Name)
	w := &worker{Config: cfg, spec: spec, graph: graph.Of(spec), latest: map[taskKey]*task.Attempt{}}
	w.notices = notice.NewBoard(cfg.Log)
	w.deadlines = newDeadlines(spec)
	w.commits = committer{
		operators: cfg.Operators, deadlines: w.deadlines, log: cfg.Log, notices: w.notices,
		latest: map[string]chan struct{}{},
	}
	if w.graph.HasEdges() {
		w.edges, err = edge.Listen(edge.Config{
			Listen:    cfg.EdgeListen,
			Advertise: cfg.EdgeAdvertise,
			TLSDir:    cfg.TLSDir,
			Insecure:  cfg.Insecure,
			Log:       cfg.Log,
		})
		if err != nil {
			return fmt.Errorf("open the port for keyed edges: %w", err)
		}
		defer w.edges.Close()
	}
	defer w.awaitUserCode()
	return w.follow(ctx, nodes)
}

func newDeadlines(spec *api.JobSpec) map[string]*task.Deadline {
	deadlines := map[string]*task.Deadline{}
	for _, op := range spec.Operators {
		limit := graph.CommitTimeout(spec)
		if len(op.Inputs) == 0 {
			limit = graph.DiscoverTimeout(spec)
		}
		deadlines[op.Name] = &task.Deadline{Limit: limit}
	}
	return deadlines
}

// follow attaches to one leader after another.
func (w *worker) follow(ctx context.Context, nodes *client.Client) error {
	pause := &backoff.ExponentialBackOff{
		InitialInterval: 5 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.3,
	}
	pause.Reset()
	for {
		leader, err := nodes.Leader(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrRefused, client.Cause(err))
		}
		began := time.Now()
		welcomed, err := w.attach(ctx, leader)
		if !welcomed && connect.CodeOf(err) == connect.CodeInvalidArgument {
			err = explainOldLeader(w.Hello.Spec, err)
		}
		if end, ok := final(err); ok {
			return end.err
		}
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, errSilent) {
			leader.Doubt()
		}
		if welcomed && time.Since(began) > pause.MaxInterval {
			pause.Reset()
		}
		wait := pause.NextBackOff()
		level := hclog.Debug
		if welcomed || connect.CodeOf(err) != connect.CodeUnavailable {
			level = hclog.Info
		}
		w.Log.Log(level, "lost the leader; attaching again", "leader", leader.ID, "cause", client.Message(err))
		select {
		case <-time.After(wait):
		case <-leader.Gone:
			pause.Reset()
		case <-ctx.Done():
		}
	}
}

// final tells whether a stream's error ends the worker.
func final(err error) (outcome, bool) {
	if end, ok := errors.AsType[outcome](err); ok {
		return end, true
	}
	switch connect.CodeOf(err) {
	case connect.CodeNotFound:
		return outcome{fmt.Errorf("%w: %s", ErrGone, client.Message(err))}, true
	case connect.CodeInvalidArgument,
		connect.CodeFailedPrecondition,
		connect.CodePermissionDenied,
		connect.CodeUnauthenticated:
		return outcome{fmt.Errorf("%w: %s", ErrRefused, client.Message(err))}, true
	default:
		return outcome{}, false
	}
}

// bind ties the worker to its first welcome, and checks later ones against it. Otherwise a worker that outlived its
// job could carry that job's state into a new one of the same name.
func (w *worker) bind(ctx context.Context, welcome *api.LeaderMessage_Welcome) (err error) {
	if w.bound == nil {
		if w.store, err = openStore(ctx, welcome, w.notices.For("")); err != nil {
			return outcome{fmt.Errorf("open the cluster's storage: %w", err)}
		}
		w.bound = welcome
	}
	if welcome.ClusterId != w.bound.ClusterId || welcome.JobId != w.bound.JobId {
		return outcome{fmt.Errorf("%w: this worker served job %d of cluster %s, and now meets job %d of cluster %s; "+
			"start it again to join that one",
			ErrGone, w.bound.JobId, w.bound.ClusterId, welcome.JobId, welcome.ClusterId)}
	}
	w.store.format.Store(welcome.FormatVersion)
	return nil
}

// awaitUserCode waits, within a limit, for what the last stream cancelled.
func (w *worker) awaitUserCode() {
	deadline := time.After(2 * task.CloseTimeout)
	var running []<-chan struct{}
	for _, a := range w.latest {
		running = append(running, a.Done())
	}
	for _, done := range w.commits.latest {
		running = append(running, done)
	}
	for _, done := range running {
		select {
		case <-done:
		case <-deadline:
			w.Log.Warn("a callback is still running; callbacks must return when their context ends")
			return
		}
	}
}
