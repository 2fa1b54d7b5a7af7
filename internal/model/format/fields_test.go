package format

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/coordd/coordd/api"
)

// stored adds every field and enum value that a message can hold, at any depth.
func stored(m protoreflect.MessageDescriptor, names map[protoreflect.FullName]bool) {
	for i := range m.Fields().Len() {
		field := m.Fields().Get(i)
		if names[field.FullName()] {
			continue
		}
		names[field.FullName()] = true
		if since[field.FullName()] == Highest {
			continue
		}
		if field.Message() != nil {
			stored(field.Message(), names)
		}
		for j := 0; field.Enum() != nil && j < field.Enum().Values().Len(); j++ {
			names[field.Enum().Values().Get(j).FullName()] = true
		}
	}
}

// testdata/v1.binpb is the schema of the release that wrote version 1. It never changes.
func TestEveryStoredFieldHasItsVersion(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.binpb")
	set := &descriptorpb.FileDescriptorSet{}
	if err == nil {
		err = proto.Unmarshal(data, set)
	}
	if err != nil {
		t.Fatal(err)
	}
	v1, err := protodesc.NewFiles(set)
	if err != nil {
		t.Fatal(err)
	}
	then, now := map[protoreflect.FullName]bool{}, map[protoreflect.FullName]bool{}
	for _, root := range []proto.Message{&api.Command{}, &api.SnapshotHeader{}, &api.JobRecord{}, &api.Savepoint{}} {
		old, err := v1.FindDescriptorByName(proto.MessageName(root))
		if err != nil {
			t.Fatal(err)
		}
		stored(old.(protoreflect.MessageDescriptor), then)
		stored(root.ProtoReflect().Descriptor(), now)
	}
	for name := range now {
		if version := since[name]; !then[name] && (version <= V1 || version > Highest) {
			t.Errorf("version 1 lacks %s: list it in `since`, with the version that brings it", name)
		}
	}
	for name := range since {
		if then[name] || !now[name] {
			t.Errorf("`since` lists %s, which is in version 1 or is not stored", name)
		}
	}
}

func TestNeededLooksAtAnyDepth(t *testing.T) {
	spec := &api.JobSpec{Name: "j", Checkpoints: &api.CheckpointSettings{Timeout: durationpb.New(1)}}
	record := &api.JobRecord{Operations: []*api.Operation{{Kind: 99}, {Pinned: &api.Savepoint{Spec: spec}}}}
	if got, err := Needed(record), Require(V1, "it", record); got != V1 || err != nil {
		t.Errorf("a record of version 1 needs version %d: %v", got, err)
	}
	spec.DiscoverTimeout = durationpb.New(1)
	if got, err := Needed(record), Require(V2, "it", record); got != V2 || err != nil {
		t.Errorf("a record with a timeout needs version %d: %v", got, err)
	}
	err := Require(V1, "it", record)
	if err == nil || !strings.Contains(err.Error(), "it sets discover_timeout") ||
		!strings.Contains(err.Error(), "`coordd cluster upgrade`") {
		t.Errorf("a cluster of version 1 answers %v", err)
	}
}

func TestUnknownGivesPathAndNumber(t *testing.T) {
	extra := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	coordinator := &api.CoordinatorSpec{}
	spec := &api.JobSpec{Operators: []*api.OperatorSpec{{}, {Coordinator: coordinator}}}
	if got := Unknown(spec) + Unknown((*api.JobSpec)(nil)); got != "" {
		t.Errorf("found %q in specs with no unknown field", got)
	}
	coordinator.ProtoReflect().SetUnknown(extra)
	if got, want := Unknown(spec), "field 99 of JobSpec.operators[1].coordinator"; got != want {
		t.Errorf("found %q, want %q", got, want)
	}
	if got := Unknown(spec, proto.MessageName(coordinator)); got != "" {
		t.Errorf("found %q in an excepted message", got)
	}
	entry := &structpb.Value{}
	entry.ProtoReflect().SetUnknown(extra)
	inMap := &structpb.Struct{Fields: map[string]*structpb.Value{"a": {}, "k": entry}}
	if got, want := Unknown(inMap), `field 99 of Struct.fields["k"]`; got != want {
		t.Errorf("found %q, want %q", got, want)
	}
}
