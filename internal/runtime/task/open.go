package task

import (
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/counter"
	"github.com/coordd/coordd/internal/model/residue"
	"github.com/coordd/coordd/internal/storage/state"
)

// Opening reports whether the attempt is still opening its operators.
func (s *Subtask) Opening() bool { return !s.link.isRunning() }

// open restores the chain's state and opens its operators, and then tells the leader that the attempt runs.
func (a *Attempt) open(
	deploy *api.LeaderMessage_Deploy,
	d *api.LeaderMessage_Deployment,
	previous *state.Keeper,
) error {
	env, chain := a.env, a.chain
	chain.keeper = state.NewKeeper(state.Config{
		Store: env.Store, Cluster: env.Cluster, Job: env.Job, InlineLimit: int(deploy.InlineLimit), Previous: previous,
		Format: env.Format, Account: env.Budget.Open(a.life.ctx, a.failOverBudget),
	})
	if err := a.life.ctx.Err(); err != nil {
		return err
	}
	declared := env.Graph.ChainOf(d.Task.GetHead())
	if declared == nil || declared.Head().Name != d.Task.GetHead() {
		return fmt.Errorf("the leader deployed %q, which heads no chain of this worker's job", d.Task.GetHead())
	}
	for _, spec := range declared.Operators {
		chain.subtasks = append(chain.subtasks, a.newSubtask(spec, deploy, d))
	}
	if err := a.openOperators(); err != nil {
		return err
	}
	chain.mayEmit = true
	if chain.source == nil {
		a.link.announceRunning()
		return nil
	}
	registration, err := chain.source.registration()
	if err != nil {
		return err
	}
	a.link.announceRunning(registration)
	return nil
}

// failOverBudget fails the job, even if user code drops the error. After a restart the state would only grow again.
func (a *Attempt) failOverBudget(err error) error {
	err = Fatal(err)
	a.life.fail(err)
	return err
}

func (a *Attempt) newSubtask(
	spec *api.OperatorSpec,
	deploy *api.LeaderMessage_Deploy,
	d *api.LeaderMessage_Deployment,
) *Subtask {
	parallelism, groups := int(spec.Parallelism), int(spec.KeyGroups)
	for _, shape := range deploy.Shapes {
		if shape.Operator == spec.Name {
			parallelism, groups = int(shape.Parallelism), int(shape.KeyGroups)
		}
	}
	var pieces []*api.Piece
	for _, r := range d.State {
		if r.Operator == spec.Name {
			pieces = r.Pieces
		}
	}
	counts, pieces := counter.Split(pieces)
	texts, pieces := residue.Split(pieces)
	env, index := a.env, int(d.Task.Index)
	start, end := checkpoint.KeyGroupRange(index, groups, parallelism)
	s := &Subtask{
		ClusterID: env.Cluster, JobID: env.Job, Operator: spec.Name, Index: index, Parallelism: parallelism,
		AttemptID: formatAttemptID(env.Cluster, env.Job, d.Attempt),
		Restored:  deploy.Checkpoint,
		Log:       env.Log.With("operator", spec.Name, "subtask", index),
		State:     a.chain.keeper.Operator(spec.Name, state.KeyGroups{Total: groups, Start: start, End: end}, pieces),
		Notices:   env.Notices.For(spec.Name),

		spec: spec, counters: restoreCounters(counts),
		life: a.life, link: a.link, chain: a.chain, checkpoints: a.checkpoints,
	}
	s.residue.Store(&texts)
	return s
}
