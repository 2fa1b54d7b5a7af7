package graph

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
)

var minute = durationpb.New(time.Minute)

// differences changes each field of a worker's spec in turn. One with no text may differ from the job's.
var differences = []struct {
	field, says string
	change      func(*api.JobSpec)
}{
	{"JobSpec.operators", "in the order a, alone, b,", func(s *api.JobSpec) {
		s.Operators[0], s.Operators[1] = s.Operators[1], s.Operators[0]
	}},
	{"JobSpec.checkpoints", "", func(s *api.JobSpec) { s.Checkpoints = nil }},
	{"JobSpec.max_failures", "", func(s *api.JobSpec) { s.MaxFailures = proto.Uint32(1) }},
	{"JobSpec.properties", `p is "" in the job`, func(s *api.JobSpec) {
		s.Properties = []*api.Property{{Name: "p", Value: []byte("v")}}
	}},
	{"JobSpec.commit_timeout", "commit timeout is 5m0s in the job, and 1m0s", func(s *api.JobSpec) {
		s.CommitTimeout = minute
	}},
	{"JobSpec.commit_timeout", "", func(s *api.JobSpec) { s.CommitTimeout = durationpb.New(5 * time.Minute) }},
	{"JobSpec.discover_timeout", "discover timeout", func(s *api.JobSpec) { s.DiscoverTimeout = minute }},
	{"JobSpec.worker_timeout", "worker timeout is 5s in the job", func(s *api.JobSpec) {
		s.WorkerTimeout = durationpb.New(time.Second)
	}},
	{"CheckpointSettings.interval", "", func(s *api.JobSpec) { s.Checkpoints.Interval = minute }},
	{"CheckpointSettings.min_pause", "", func(s *api.JobSpec) { s.Checkpoints.MinPause = minute }},
	{"CheckpointSettings.timeout", "", func(s *api.JobSpec) { s.Checkpoints.Timeout = minute }},
	{"CheckpointSettings.max_concurrent", "", func(s *api.JobSpec) { s.Checkpoints.MaxConcurrent = 2 }},
	{"CheckpointSettings.tolerable_failures", "", func(s *api.JobSpec) { *s.Checkpoints.TolerableFailures = 9 }},
	{"CheckpointSettings.retained", "", func(s *api.JobSpec) { s.Checkpoints.Retained = 9 }},
	{"CheckpointSettings.at_least_once", "at-least-once is false in the job, and true", func(s *api.JobSpec) {
		s.Checkpoints.AtLeastOnce = true
	}},
	{"OperatorSpec.name", "has the operators", func(s *api.JobSpec) { s.Operators[1].Name = "other" }},
	{"OperatorSpec.parallelism", "", func(s *api.JobSpec) { s.Operators[1].Parallelism = 7 }},
	{"OperatorSpec.key_groups", "256 key groups", func(s *api.JobSpec) { s.Operators[1].KeyGroups = 256 }},
	{"OperatorSpec.inputs", "inputs [b by key, split by key]", func(s *api.JobSpec) {
		in := s.Operators[4].Inputs
		in[0], in[1] = in[1], in[0]
	}},
	{"Input.operator", "inputs [a by key,", func(s *api.JobSpec) { s.Operators[4].Inputs[0].Operator = "a" }},
	{"Input.broadcast", "b broadcast]", func(s *api.JobSpec) { s.Operators[4].Inputs[1].Broadcast = true }},
	{"Input.side", "b (side output bad) by key]", func(s *api.JobSpec) { s.Operators[4].Inputs[1].Side = "bad" }},
	{"OperatorSpec.coordinator", `coordinator "k"`, func(s *api.JobSpec) {
		s.Operators[0].Coordinator = &api.CoordinatorSpec{Kind: "k"}
	}},
	{"OperatorSpec.commits", "commits false", func(s *api.JobSpec) { s.Operators[5].Commits = false }},
}

func TestAWorkerMayDifferOnlyInWhatWorkersDoNotActOn(t *testing.T) {
	job := normalized(t)
	for _, d := range differences {
		declared := proto.CloneOf(job)
		d.change(declared)
		worker, err := Inherit(declared, job)
		if err != nil {
			t.Fatal(d.field, err)
		}
		if got := Difference(job, worker); (got == "") != (d.says == "") || !strings.Contains(got, d.says) {
			t.Errorf("%s: got %q, want %q", d.field, got, d.says)
		}
	}
}

func TestEveryFieldOfASpecIsComparedOrMayDiffer(t *testing.T) {
	// The name finds the job, and the revision decides whether the specs are compared at all.
	decided := map[protoreflect.FullName]bool{"coordd.v1.JobSpec.name": true, "coordd.v1.JobSpec.revision": true}
	for _, d := range differences {
		decided[protoreflect.FullName("coordd.v1."+d.field)] = true
	}
	for _, m := range []proto.Message{&api.JobSpec{}, &api.CheckpointSettings{}, &api.OperatorSpec{}} {
		fields := m.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			if name := fields.Get(i).FullName(); !decided[name] {
				t.Errorf("may workers differ in %s? Decide in Difference, and add it to `differences`", name)
			}
		}
	}
}

func TestTimeoutsStayUnsetAndAreChecked(t *testing.T) {
	spec := declared()
	spec.CommitTimeout = durationpb.New(0)
	spec, err := Normalize(spec)
	if err != nil || spec.CommitTimeout != nil || spec.DiscoverTimeout != nil ||
		CommitTimeout(spec) != 5*time.Minute || DiscoverTimeout(spec) != 5*time.Minute {
		t.Fatal(spec, err)
	}
	spec.DiscoverTimeout = durationpb.New(-time.Second)
	if _, err := Normalize(spec); err == nil || !strings.Contains(err.Error(), "discover timeout is -1s") {
		t.Fatal(err)
	}
}

func TestTheWorkerTimeoutHasItsBounds(t *testing.T) {
	for d, valid := range map[time.Duration]bool{
		-time.Second: false, 0: true, 99 * time.Millisecond: false, 100 * time.Millisecond: true,
		15 * time.Second: true, 15*time.Second + 1: false,
	} {
		spec := declared()
		spec.WorkerTimeout = durationpb.New(d)
		if spec, err := Normalize(spec); (err == nil) != valid || valid && (spec.WorkerTimeout == nil) != (d == 0) {
			t.Errorf("%v gave %v and %v", d, spec.GetWorkerTimeout(), err)
		}
	}
}

// The first release admitted such a worker and it worked, as when a program adds its sources from a map.
func TestTheOrderOfOperatorsMayDifferWithoutKeyedEdges(t *testing.T) {
	withSources := func(names ...string) *api.JobSpec {
		declared := &api.JobSpec{Name: "j"}
		for _, name := range names {
			declared.Operators = append(declared.Operators, &api.OperatorSpec{Name: name})
		}
		spec, err := Normalize(declared)
		if err != nil {
			t.Fatal(err)
		}
		return spec
	}
	if d := Difference(withSources("a", "b"), withSources("b", "a")); d != "" {
		t.Fatal(d)
	}
}
