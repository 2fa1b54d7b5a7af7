package leader

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/coordinator"
	"github.com/coordd/coordd/internal/model/figures"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/record"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/model/splitstate"
	"github.com/coordd/coordd/internal/model/steering"
	"github.com/coordd/coordd/internal/node/coordhost"
	"github.com/coordd/coordd/internal/node/job"
	"github.com/coordd/coordd/internal/storage/state"
)

// ListSplits puts a job's splits together from three places: the workers for the subtasks that run, the latest
// checkpoint for those that do not, and the enumerators for the splits that have no owner. They are asked one after
// another, so a split that changes hands meanwhile may be missed.
func (s *Service) ListSplits(ctx context.Context, req *api.ListSplitsRequest) (*api.ListSplitsResponse, error) {
	return serveJob(ctx, s, req.Job, func(ctx context.Context, r *runner) (*api.ListSplitsResponse, error) {
		l, err := newSplitList(r, req)
		if err != nil {
			return nil, err
		}
		l.addLive(ctx)
		for _, source := range l.sources {
			allLive := l.addStored(ctx, source)
			l.addUnowned(ctx, source.Name, allLive)
		}
		var more uint64
		l.response.Splits, more = l.selection.Result()
		l.response.More += more
		return l.response, context.Cause(ctx)
	})
}

type splitKey struct{ source, id string }

// splitList is the answer to one ListSplits, while it is being made.
type splitList struct {
	runner   *runner
	query    *api.SplitQuery
	finished bool

	record     *api.JobRecord
	sources    []*api.OperatorSpec
	placements map[string][]*job.Placed
	paused     map[splitKey]bool

	answered  map[job.WorkerID]*api.WorkerMessage_Answer
	listed    map[splitKey]bool // those with an owner
	selection *figures.Selection
	response  *api.ListSplitsResponse
}

func newSplitList(r *runner, req *api.ListSplitsRequest) (*splitList, error) {
	l := &splitList{
		runner: r, query: req.Query, finished: req.Finished, placements: map[string][]*job.Placed{},
		paused: map[splitKey]bool{}, listed: map[splitKey]bool{},
		selection: figures.Select(req.Query), response: &api.ListSplitsResponse{},
	}
	if l.query == nil {
		l.query = &api.SplitQuery{}
	}
	err := r.read(func(j *job.Job) {
		l.record = j.Record()
		for _, op := range sourcesOf(l.record.Spec) {
			if l.query.Operator == "" || l.query.Operator == op.Name {
				l.sources, l.placements[op.Name] = append(l.sources, op), j.Placements(op)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if len(l.sources) == 0 {
		return nil, refusal.New(refusal.Invalid, "job %q has no source %.140q", r.name, l.query.Operator)
	}
	for _, order := range l.record.SplitOrders {
		if order.Kind == api.SplitOrder_KIND_PAUSE && steering.InForce(order) {
			l.paused[splitKey{order.Operator, string(order.Split)}] = true
		}
	}
	return l, nil
}

func sourcesOf(spec *api.JobSpec) []*api.OperatorSpec {
	return slices.DeleteFunc(
		slices.Clone(spec.Operators),
		func(op *api.OperatorSpec) bool { return len(op.Inputs) > 0 },
	)
}

func (l *splitList) gap(format string, args ...any) {
	l.response.Gaps = append(l.response.Gaps, printable{fmt.Errorf(format, args...)}.Error())
}

func (l *splitList) addLive(ctx context.Context) {
	const stale = "; its splits are shown as of the latest checkpoint"
	workers := map[job.WorkerID]*job.Placed{}
	for _, placements := range l.placements {
		for _, p := range placements {
			if p != nil && p.Running {
				workers[p.Worker] = p
			}
		}
	}
	ids := slices.Sorted(maps.Keys(workers))
	asked := slices.DeleteFunc(slices.Clone(ids), func(id job.WorkerID) bool { return !workers[id].Answers })
	question := &api.LeaderMessage_Question{About: &api.LeaderMessage_Question_Splits{Splits: l.query}}
	l.answered = l.runner.ask(ctx, asked, question)
	for _, id := range ids {
		switch answer, worker := l.answered[id], workers[id]; {
		case !worker.Answers:
			l.gap("worker %s is of an earlier release"+stale, worker.Name)
		case answer == nil:
			l.gap("worker %s did not answer"+stale, worker.Name)
		default:
			for _, split := range answer.Splits {
				split.Worker = worker.Name
				l.addOwned(split)
			}
			l.response.More += answer.MoreSplits
		}
	}
}

func (l *splitList) addOwned(split *api.SplitStatus) {
	if key := (splitKey{split.Operator, string(split.Id)}); !l.listed[key] {
		l.listed[key] = true
		l.selection.Add(split)
	}
}

// idleState is the state of a split that nobody reads.
func (l *splitList) idleState(key splitKey, unlessPaused api.SplitStatus_State) api.SplitStatus_State {
	if l.paused[key] {
		return api.SplitStatus_STATE_PAUSED
	}
	return unlessPaused
}

// addStored adds the splits of the subtasks for which no worker has answered. It reports whether there was none.
func (l *splitList) addStored(ctx context.Context, source *api.OperatorSpec) (allLive bool) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var dealt [][]*api.Piece
	for index, p := range l.placements[source.Name] {
		if p != nil && p.Running && l.answered[p.Worker] != nil {
			continue
		}
		if dealt == nil {
			dealt = checkpoint.Deal(stateOf(record.Latest(l.record), source.Name), int(source.Parallelism))
		}
		if err := l.addSubtask(ctx, source.Name, index, dealt[index]); err != nil {
			l.gap("cannot read the splits of %q from the latest checkpoint: %v", source.Name, err)
			break
		}
	}
	return dealt == nil
}

func stateOf(c *api.Checkpoint, operator string) *api.OperatorState {
	for _, op := range c.GetOperators() {
		if op.Name == operator {
			return op
		}
	}
	return nil
}

func (l *splitList) addSubtask(ctx context.Context, source string, index int, pieces []*api.Piece) error {
	t := l.runner.term
	keeper := state.NewKeeper(state.Config{Store: t.store, Cluster: t.raft.ClusterID(), Job: l.record.Id})
	items, err := keeper.Operator(source, state.KeyGroups{}, pieces).List(ctx, splitstate.Name)
	if err != nil {
		return err
	}
	for _, item := range items {
		split, position, err := splitstate.Decode(item)
		if err != nil {
			return err
		}
		if len(l.query.Id) == 0 || bytes.Equal(l.query.Id, split.Id) {
			l.addOwned(&api.SplitStatus{
				Operator: source, Id: split.Id, Subtask: new(uint32(index)), Position: position,
				State: l.idleState(splitKey{source, string(split.Id)}, api.SplitStatus_STATE_WAITING),
			})
		}
	}
	return nil
}

// addUnowned adds the splits that only the enumerator knows.
func (l *splitList) addUnowned(ctx context.Context, source string, allLive bool) {
	// The enumerator gets copies, since it may go on visiting after its time is up.
	found, listed, complete := figures.Select(l.query), maps.Clone(l.listed), l.response.More == 0
	_, err := l.runner.enumerate(ctx, source, func(id string, known coordinator.SplitState) {
		key := splitKey{source, id}
		if len(l.query.Id) > 0 && string(l.query.Id) != id || listed[key] {
			return
		}
		shown := api.SplitStatus_STATE_FINISHED
		switch {
		case known == coordinator.SplitQueued:
			shown = l.idleState(key, api.SplitStatus_STATE_QUEUED)
		case known == coordinator.SplitAssigned && !complete:
			return // It may be among those that a worker has left out.
		case known == coordinator.SplitAssigned && !allLive:
			// It went to a subtask that has failed since, and is about to come back. If all run, its owner has
			// finished it since the last checkpoint.
			shown = l.idleState(key, api.SplitStatus_STATE_WAITING)
		case !l.finished:
			return
		}
		found.Add(&api.SplitStatus{Operator: source, Id: []byte(id), State: shown})
	})
	switch {
	case err == nil:
		splits, more := found.Result()
		l.selection.Add(splits...)
		l.response.More += more
	case record.AtRest(l.record):
		l.gap(
			"the job is %s, so only those splits of %q that had an owner are listed",
			record.PhaseName(l.record),
			source,
		)
	default:
		l.gap("only those splits of %q that have an owner are listed: %v", source, err)
	}
}

// enumerate has a source's enumerator visit its splits. After an error, visit may still be running.
func (r *runner) enumerate(
	ctx context.Context,
	source string,
	visit func(string, coordinator.SplitState),
) (discovered bool, err error) {
	var host *coordhost.Host
	if err := r.read(func(*job.Job) { host = r.hosts[source] }); err != nil {
		return false, err
	}
	if host == nil {
		return false, coordhost.ErrNoSplits
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return host.Splits(ctx, visit)
}

// checkOrder fills in the order's source if the job has only one, and refuses an order that could have no effect.
// Where no enumerator can say so, as in a job at rest, the order is accepted and waits.
func (r *runner) checkOrder(ctx context.Context, spec *api.JobSpec, order *api.SplitOrder) error {
	if sources := sourcesOf(spec); order.Operator == "" && len(sources) == 1 {
		order.Operator = sources[0].Name
	} else if order.Operator == "" {
		return refusal.New(refusal.Invalid, "job %q has %d sources, so the order must name one", r.name, len(sources))
	}
	if order.Kind == api.SplitOrder_KIND_RESUME || order.Kind == api.SplitOrder_KIND_CANCEL ||
		graph.Operator(spec, order.Operator) == nil {
		return nil // The state machine judges these.
	}
	var deaf error
	if err := r.read(func(j *job.Job) { deaf = j.CheckSteerable() }); err != nil || deaf != nil {
		return errors.Join(err, deaf)
	}
	wanted, known, finished := string(order.Split), false, false
	discovered, err := r.enumerate(ctx, order.Operator, func(id string, state coordinator.SplitState) {
		if id == wanted {
			known, finished = true, state == coordinator.SplitFinished
		}
	})
	switch {
	case err != nil || !discovered:
		return context.Cause(ctx)
	case !known:
		return refusal.New(refusal.NotFound, "source %q has no split %.200q; `coordd split list %s` lists them",
			order.Operator, steering.Text(order.Split), r.name)
	case finished:
		return refusal.New(refusal.Conflict, "split %.200q is finished", steering.Text(order.Split))
	}
	return nil
}
