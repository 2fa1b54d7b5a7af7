// Package tasks owns one epoch's tasks, the regions that they restart in, and the attempts that run them.
//
// Invariant: the tasks of a region get their attempts together (Deploy) and lose them together (TakeDown), and no
// attempt number is used twice in an epoch. An attempt that has been forgotten cannot be looked up, so whatever its
// worker still sends for it is ignored.
//
// Exported fields never change. All else changes only through Table's methods.
package tasks

import (
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/node/job/roster"
)

const (
	// inlineBudget is shared by the inline state of a checkpoint, which keeps its command small.
	inlineBudget = 2 << 20
	// minInlineLimit is a task's least share from format 2 on. A file's handle takes about half as much of the
	// command, so a smaller share would save little, and cost a very wide job a synced file for each task.
	minInlineLimit = 256
	// MaxInlineLimit is the most inline state that one task or coordinator may ever have.
	MaxInlineLimit = 32 << 10
)

// Key names a task across epochs.
type Key struct {
	// Head is the first operator of its chain.
	Head  string
	Index int
}

func (k Key) String() string { return fmt.Sprintf("%s/%d", k.Head, k.Index) }

func (k Key) proto() *api.TaskID { return &api.TaskID{Head: k.Head, Index: uint32(k.Index)} }

// Task is the subtasks of one index of every operator in a chain.
type Task struct {
	Key    Key
	Chain  *graph.Chain
	Region *Region
	// Ordinal is its position in Table.All.
	Ordinal int
	// Coordinators holds the chain's operators that have one.
	Coordinators []*api.OperatorSpec

	attempt *Attempt
}

// Attempt returns the task's present attempt, or nil.
func (t *Task) Attempt() *Attempt { return t.attempt }

// TakesTriggers reports whether the leader sends the task a trigger for each checkpoint. Other tasks learn of a
// checkpoint only from its barrier.
func (t *Task) TakesTriggers() bool { return t.Chain.IsSource() || len(t.Coordinators) > 0 }

// Table is the tasks of one epoch.
type Table struct {
	epoch        uint64
	spec         *api.JobSpec
	graph        *graph.Graph
	coordinators []*api.OperatorSpec
	all          []*Task
	sources      int
	inlineLimit  int

	// down holds the regions that wait to be deployed, in the order in which they went down.
	down        []*Region
	attempts    map[uint64]*Attempt
	lastAttempt uint64
	onWorker    map[*roster.Worker]int
	// running counts the attempts that have restored their state, and idle the sources that are out of input.
	running, idle int
	dealt         dealtState
}

// NewTable returns the tasks of the job's present epoch, with every region down.
func NewTable(job *api.JobRecord, clusterFormat uint32) *Table {
	table := &Table{
		epoch: job.Epoch, spec: job.Spec, graph: graph.Of(job.Spec),
		attempts: map[uint64]*Attempt{}, onWorker: map[*roster.Worker]int{},
	}
	// An epoch that imports a savepoint runs no coordinator: there is no state yet to reset one to.
	if job.Phase != api.Phase_PHASE_IMPORTING {
		table.coordinators = withCoordinator(job.Spec.Operators)
	}
	for _, component := range table.graph.Components {
		// Chains that keyed edges connect form one region. A chain on its own has a region for each task.
		var region *Region
		for _, chain := range component {
			coordinators := withCoordinator(chain.Operators)
			for index := range chain.Parallelism() {
				if region == nil || len(component) == 1 {
					region = &Region{}
					table.down = append(table.down, region)
				}
				t := &Task{
					Key:          Key{chain.Head().Name, index},
					Chain:        chain,
					Region:       region,
					Ordinal:      len(table.all),
					Coordinators: coordinators,
				}
				region.tasks, table.all = append(region.tasks, t), append(table.all, t)
			}
			if chain.IsSource() {
				table.sources += chain.Parallelism()
			}
		}
	}
	table.inlineLimit = min(MaxInlineLimit, inlineBudget/(len(table.all)+len(table.coordinators)))
	if clusterFormat >= format.V2 {
		table.inlineLimit = max(table.inlineLimit, minInlineLimit)
	}
	return table
}

func withCoordinator(operators []*api.OperatorSpec) []*api.OperatorSpec {
	var found []*api.OperatorSpec
	for _, op := range operators {
		if op.Coordinator != nil {
			found = append(found, op)
		}
	}
	return found
}

// Epoch is the epoch that the table belongs to.
func (t *Table) Epoch() uint64 { return t.epoch }

// Spec is the job's spec in this epoch.
func (t *Table) Spec() *api.JobSpec { return t.spec }

// Graph is the spec's chains.
func (t *Table) Graph() *graph.Graph { return t.graph }

// All returns every task. The caller must not change the slice.
func (t *Table) All() []*Task { return t.all }

// Coordinators returns the operators whose coordinator runs in this epoch, in the spec's order.
func (t *Table) Coordinators() []*api.OperatorSpec { return t.coordinators }

// OperatorOf returns the operator of that name if it is in the task's chain, or nil.
func (t *Table) OperatorOf(task *Task, name string) *api.OperatorSpec {
	if t.graph.ChainOf(name) != task.Chain {
		return nil
	}
	return graph.Operator(t.spec, name)
}

// InlineLimit is the bytes of state that one task or coordinator may put into the checkpoint itself.
func (t *Table) InlineLimit() int { return t.inlineLimit }

// Describe lists the tasks for a job's status.
func (t *Table) Describe() []*api.JobStatus_Task {
	list := make([]*api.JobStatus_Task, len(t.all))
	for i, task := range t.all {
		list[i] = &api.JobStatus_Task{Head: task.Key.Head, Index: uint32(task.Key.Index), State: "waiting"}
		if a := task.attempt; a != nil {
			list[i].Worker, list[i].Attempt, list[i].State = a.Worker.Name(), a.ID.Number, a.state()
		}
	}
	return list
}
