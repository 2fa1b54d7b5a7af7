package graph

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// CheckName checks the name of a job or an operator; what says which it is.
func CheckName(what, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%s name %.140q is invalid: use 1 to 128 letters, digits, '.', '_' and '-', starting with "+
			"a letter or digit", what, name)
	}
	return nil
}

// Normalize checks a declared spec and returns a copy with every default filled in. Normalizing that
// copy changes nothing.
func Normalize(declared *api.JobSpec) (*api.JobSpec, error) { return current.Normalize(declared) }

// Normalize is the function of that name, by these rules.
func (r Rules) Normalize(declared *api.JobSpec) (*api.JobSpec, error) {
	if declared == nil {
		return nil, errors.New("the job has no spec")
	}
	if err := cmp.Or(r.checkSize(declared), CheckName("job", declared.Name)); err != nil {
		return nil, err
	}
	spec := proto.CloneOf(declared)
	err := cmp.Or(r.normalizeOperators(spec), r.normalizeSettings(spec), r.normalizeProperties(spec))
	if err == nil && r.formatTwo {
		err = normalizeTimeouts(spec)
	}
	if err != nil {
		return nil, fmt.Errorf("job %q: %w", spec.Name, err)
	}
	// Again with the defaults, because the copy must pass when it is normalized again.
	if err := r.checkSize(spec); err != nil {
		return nil, err
	}
	return spec, nil
}

func (r Rules) checkSize(spec *api.JobSpec) error {
	if size := proto.Size(spec); size > r.maxSpecSize {
		return fmt.Errorf("the job's spec has %d bytes; the limit is %d", size, r.maxSpecSize)
	}
	return nil
}

func (r Rules) normalizeOperators(spec *api.JobSpec) error {
	if n := len(spec.Operators); n == 0 || n > r.maxOperators {
		return fmt.Errorf("it has %d operators; it needs 1 to %d", n, r.maxOperators)
	}
	earlier := map[string]*api.OperatorSpec{}
	subtasks := 0
	for _, op := range spec.Operators {
		if err := CheckName("operator", op.Name); err != nil {
			return err
		}
		if earlier[op.Name] != nil {
			return fmt.Errorf("two operators are named %q; give each its own name", op.Name)
		}
		if err := r.normalizeOperator(op, earlier); err != nil {
			return fmt.Errorf("operator %q: %w", op.Name, err)
		}
		earlier[op.Name] = op
		subtasks += int(op.Parallelism)
	}
	if subtasks > r.maxSubtasks {
		return fmt.Errorf("it has %d subtasks; the limit is %d", subtasks, r.maxSubtasks)
	}
	return nil
}

func (r Rules) normalizeOperator(op *api.OperatorSpec, earlier map[string]*api.OperatorSpec) error {
	if err := checkInputs(op, earlier); err != nil {
		return err
	}
	if r.formatTwo {
		if err := checkSidesAndBroadcasts(op); err != nil {
			return err
		}
	}
	if chained(op) {
		up := earlier[op.Inputs[0].Operator]
		op.Parallelism = cmp.Or(op.Parallelism, up.Parallelism)
		op.KeyGroups = cmp.Or(op.KeyGroups, up.KeyGroups)
		if op.Parallelism != up.Parallelism {
			return fmt.Errorf("its parallelism %d differs from the %d of %q, to which it is chained; "+
				"leave it unset, or key the edge", op.Parallelism, up.Parallelism, up.Name)
		}
		if op.KeyGroups != up.KeyGroups {
			return fmt.Errorf("its %d key groups differ from the %d of %q, to which it is chained; "+
				"leave them unset, or key the edge", op.KeyGroups, up.KeyGroups, up.Name)
		}
	}
	op.Parallelism = cmp.Or(op.Parallelism, 1)
	op.KeyGroups = cmp.Or(op.KeyGroups, max(r.keyGroups, min(op.Parallelism, r.maxKeyGroups)))
	if op.KeyGroups > r.maxKeyGroups {
		return fmt.Errorf("it has %d key groups; the limit is %d", op.KeyGroups, r.maxKeyGroups)
	}
	if op.Parallelism > op.KeyGroups {
		return fmt.Errorf("parallelism %d is above its %d key groups, which are fixed for the operator's life; "+
			"use at most %d", op.Parallelism, op.KeyGroups, op.KeyGroups)
	}
	if c := op.Coordinator; c != nil {
		if len(c.Config) > r.maxConfigSize {
			return fmt.Errorf("its coordinator's config has %d bytes; the limit is %d", len(c.Config), r.maxConfigSize)
		}
		return CheckName("coordinator", c.Kind)
	}
	return nil
}

func checkInputs(op *api.OperatorSpec, earlier map[string]*api.OperatorSpec) error {
	seen := map[string]bool{}
	for _, in := range op.Inputs {
		switch {
		case earlier[in.Operator] == nil:
			return fmt.Errorf("its input %.140q is not an operator declared before it", in.Operator)
		case seen[in.Operator]:
			return fmt.Errorf("it reads %q twice", in.Operator)
		case len(op.Inputs) > 1 && !in.Keyed:
			return fmt.Errorf("it has several inputs, so each must be keyed, and %q is not", in.Operator)
		}
		seen[in.Operator] = true
	}
	return nil
}

func checkSidesAndBroadcasts(op *api.OperatorSpec) error {
	for _, in := range op.Inputs {
		if in.Broadcast && !in.Keyed {
			return fmt.Errorf("its input %q is marked as broadcast, and not as keyed", in.Operator)
		}
		if in.Side != "" {
			if err := CheckName("side output", in.Side); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Rules) normalizeSettings(spec *api.JobSpec) error {
	if spec.Checkpoints == nil {
		spec.Checkpoints = &api.CheckpointSettings{}
	}
	s := spec.Checkpoints
	for _, d := range []struct {
		name     string
		value    **durationpb.Duration
		fallback time.Duration
	}{
		{"interval", &s.Interval, r.interval},
		{"min pause", &s.MinPause, 0},
		{"timeout", &s.Timeout, r.timeout},
	} {
		value := (*d.value).AsDuration()
		if value < 0 || value > r.maxDuration {
			return fmt.Errorf("the checkpoint %s is %v; it must be positive and at most a year", d.name, value)
		}
		*d.value = durationpb.New(cmp.Or(value, d.fallback))
	}
	s.MaxConcurrent = cmp.Or(s.MaxConcurrent, r.concurrent)
	s.Retained = cmp.Or(s.Retained, r.retained)
	if s.TolerableFailures == nil {
		s.TolerableFailures = proto.Uint32(r.tolerableFailures)
	}
	if s.MaxConcurrent > r.maxConcurrent {
		return fmt.Errorf("it allows %d concurrent checkpoints; the limit is %d", s.MaxConcurrent, r.maxConcurrent)
	}
	if s.Retained > r.maxRetained {
		return fmt.Errorf("it retains %d checkpoints; the limit is %d", s.Retained, r.maxRetained)
	}
	return nil
}

func (r Rules) normalizeProperties(spec *api.JobSpec) error {
	slices.SortStableFunc(spec.Properties, func(a, b *api.Property) int { return cmp.Compare(a.Name, b.Name) })
	for i, p := range spec.Properties {
		if p.Name == "" || len(p.Name) > r.maxPropertyName {
			return fmt.Errorf("a property's name needs 1 to %d bytes", r.maxPropertyName)
		}
		if i > 0 && spec.Properties[i-1].Name == p.Name {
			return fmt.Errorf("two properties are named %q", p.Name)
		}
	}
	return nil
}
