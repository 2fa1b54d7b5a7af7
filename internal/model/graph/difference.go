package graph

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coordd/coordd/api"
)

// Difference says how a worker's spec differs from the job's in anything that workers act on, or returns "".
// Both specs are normalized.
//
// Tasks run by their own worker's spec, so a worker that differs would break the job for all: one that does not
// align barriers repeats records in an exactly-once job, and one with its operators in another order numbers the
// keyed edges differently, so that no barrier arrives. Without such edges the order may differ. So may what only the
// leader acts on, and the job's value counts: the timing and number of checkpoints, the failure limits, and the
// parallelism.
func Difference(job, worker *api.JobSpec) string {
	if a, b := operatorNames(job), operatorNames(worker); a != b {
		return fmt.Sprintf("the job has the operators %s, and this worker has %s", a, b)
	}
	if a, b := declaredNames(job), declaredNames(worker); !slices.Equal(a, b) && Of(job).HasEdges() {
		return fmt.Sprintf("the job declares its operators in the order %s, and this worker in the order %s",
			strings.Join(a, ", "), strings.Join(b, ", "))
	}
	if d := cmp.Or(propertyDifference(job, worker, false), settingDifference(job, worker)); d != "" {
		return d
	}
	for _, op := range job.Operators {
		if a, b := describe(op), describe(Operator(worker, op.Name)); a != b {
			return fmt.Sprintf("operator %q has %s in the job, and %s in this worker", op.Name, a, b)
		}
		if !bytes.Equal(op.Coordinator.GetConfig(), Operator(worker, op.Name).Coordinator.GetConfig()) {
			return fmt.Sprintf("operator %q has other coordinator settings in this worker than in the job", op.Name)
		}
	}
	return ""
}

func settingDifference(job, worker *api.JobSpec) string {
	for _, setting := range []struct {
		name        string
		job, worker any
	}{
		{"at-least-once", job.Checkpoints.GetAtLeastOnce(), worker.Checkpoints.GetAtLeastOnce()},
		{"the commit timeout", CommitTimeout(job), CommitTimeout(worker)},
		{"the discover timeout", DiscoverTimeout(job), DiscoverTimeout(worker)},
		{"the worker timeout", WorkerTimeout(job), WorkerTimeout(worker)},
	} {
		if setting.job != setting.worker {
			return fmt.Sprintf("%s is %v in the job, and %v in this worker", setting.name, setting.job, setting.worker)
		}
	}
	return ""
}

// FixedDifference says which fixed property of the job the worker changes, or returns "".
func FixedDifference(job, worker *api.JobSpec) string { return propertyDifference(job, worker, true) }

func propertyDifference(job, worker *api.JobSpec, fixedOnly bool) string {
	properties := job.Properties
	if !fixedOnly {
		properties = slices.Concat(job.Properties, worker.Properties)
	}
	for _, p := range properties {
		if a, b := property(job, p.Name), property(worker, p.Name); (p.Fixed || !fixedOnly) && !bytes.Equal(a, b) {
			return fmt.Sprintf("%s is %.300q in the job, and %.300q in this worker", p.Name, a, b)
		}
	}
	return ""
}

func property(spec *api.JobSpec, name string) []byte {
	byName := func(p *api.Property, name string) int { return cmp.Compare(p.Name, name) }
	i, found := slices.BinarySearchFunc(spec.Properties, name, byName)
	if !found {
		return nil
	}
	return spec.Properties[i].Value
}

func describe(op *api.OperatorSpec) string {
	inputs := make([]string, len(op.Inputs))
	for i, in := range op.Inputs {
		inputs[i] = in.Operator
		if in.Side != "" {
			inputs[i] += " (side output " + in.Side + ")"
		}
		if in.Broadcast {
			inputs[i] += " broadcast"
		} else if in.Keyed {
			inputs[i] += " by key"
		}
	}
	return fmt.Sprintf("(inputs [%s], %d key groups, coordinator %q, commits %t)",
		strings.Join(inputs, ", "), op.KeyGroups, op.Coordinator.GetKind(), op.Commits)
}

func declaredNames(spec *api.JobSpec) []string {
	names := make([]string, len(spec.Operators))
	for i, op := range spec.Operators {
		names[i] = op.Name
	}
	return names
}

// operatorNames lists the operators in the order of the alphabet.
func operatorNames(spec *api.JobSpec) string {
	return strings.Join(slices.Sorted(slices.Values(declaredNames(spec))), ", ")
}
