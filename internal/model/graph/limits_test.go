package graph

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
)

func TestASpecMayReachEachLimitAndNotPassIt(t *testing.T) {
	for _, c := range []struct {
		says  string
		limit uint32
		grow  func(spec *api.JobSpec, n uint32)
	}{
		{"operators", MaxOperators, func(spec *api.JobSpec, n uint32) {
			for i := range n - 1 {
				spec.Operators = append(spec.Operators, &api.OperatorSpec{Name: fmt.Sprint("op", i)})
			}
		}},
		{"subtasks", MaxSubtasks, func(spec *api.JobSpec, n uint32) {
			for left := n - 1; left > 0; left -= min(left, MaxKeyGroups) {
				op := &api.OperatorSpec{Name: fmt.Sprint("op", left), Parallelism: min(left, MaxKeyGroups)}
				spec.Operators = append(spec.Operators, op)
			}
		}},
		{"key groups", MaxKeyGroups, func(spec *api.JobSpec, n uint32) { spec.Operators[0].KeyGroups = n }},
		{"config", api.MaxPayloadSize, func(spec *api.JobSpec, n uint32) {
			spec.Operators[0].Coordinator = &api.CoordinatorSpec{Kind: "k", Config: make([]byte, n)}
		}},
		{"concurrent", maxConcurrent, func(spec *api.JobSpec, n uint32) { spec.Checkpoints.MaxConcurrent = n }},
		{"retains", maxRetained, func(spec *api.JobSpec, n uint32) { spec.Checkpoints.Retained = n }},
		{"name", 128, func(spec *api.JobSpec, n uint32) { spec.Name = strings.Repeat("j", int(n)) }},
	} {
		try := func(n uint32) error {
			spec := &api.JobSpec{
				Name:        "j",
				Operators:   []*api.OperatorSpec{{Name: "a"}},
				Checkpoints: &api.CheckpointSettings{},
			}
			c.grow(spec, n)
			_, err := Normalize(spec)
			return err
		}
		if err := try(c.limit); err != nil {
			t.Errorf("%s, at the limit: %v", c.says, err)
		}
		err := fmt.Sprint(try(c.limit + 1))
		if !strings.Contains(err, c.says) || !strings.Contains(err, fmt.Sprint(c.limit)) {
			t.Errorf("%s, past the limit: %s", c.says, err)
		}
	}
}

func TestAnOversizedSpecIsRefused(t *testing.T) {
	spec := declared()
	for _, op := range spec.Operators[:3] {
		op.Coordinator = &api.CoordinatorSpec{Kind: "k", Config: make([]byte, api.MaxPayloadSize)}
	}
	if _, err := Normalize(spec); err == nil || !strings.Contains(err.Error(), fmt.Sprint(maxSpecSize)) {
		t.Errorf("got %v", err)
	}
}
