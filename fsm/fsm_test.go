package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/record"
)

func encode(t testing.TB, cmd *api.Command) []byte {
	t.Helper()
	cmd.Version = Version
	data, err := proto.Marshal(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func try(t testing.TB, s *State, cmd *api.Command) Result {
	t.Helper()
	result, err := s.Apply(encode(t, cmd))
	if err != nil {
		t.Fatal(err)
	}
	return result.(Result)
}

func must(t testing.TB, s *State, cmd *api.Command) Result {
	t.Helper()
	result := try(t, s, cmd)
	if result.Err != nil {
		t.Fatal(result.Err)
	}
	return result
}

func image(t testing.TB, s *State) []byte {
	t.Helper()
	var b bytes.Buffer
	if _, err := s.Snapshot().WriteTo(&b); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func rejects(t *testing.T, s *State, cmd *api.Command, want string) {
	t.Helper()
	before := image(t, s)
	if err := try(t, s, cmd).Err; err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want a rejection with %q", err, want)
	}
	if !bytes.Equal(before, image(t, s)) {
		t.Fatal("a rejected command changed the state")
	}
}

func create() *api.Command {
	spec := &api.JobSpec{
		Name:        "j",
		Operators:   []*api.OperatorSpec{{Name: "op", Commits: true}},
		Checkpoints: &api.CheckpointSettings{Retained: 2},
	}
	return &api.Command{Change: &api.Command_Create_{Create: &api.Command_Create{Spec: spec}}}
}

func begin(epoch, nonce uint64) *api.Command {
	return &api.Command{
		JobId:  1,
		Epoch:  epoch,
		Change: &api.Command_BeginEpoch_{BeginEpoch: &api.Command_BeginEpoch{Nonce: nonce}},
	}
}

func complete(epoch, id uint64, keys ...string) *api.Command {
	subtask := &api.SubtaskState{}
	for _, key := range keys {
		subtask.Pieces = append(subtask.Pieces, &api.Piece{Name: "s", End: 1, File: &api.FileHandle{Key: key, Size: 1}})
	}
	return &api.Command{JobId: 1, Epoch: epoch, Change: &api.Command_Complete_{Complete: &api.Command_Complete{
		ClusterId: "c",
		Checkpoint: &api.Checkpoint{
			Id:        id,
			Epoch:     epoch,
			Operators: []*api.OperatorState{{Name: "op", Subtasks: []*api.SubtaskState{subtask}}},
		},
		Committables: []*api.Command_Committables{
			{Operator: "op", Items: []*api.Tagged{{Checkpoint: id, Payload: []byte("x")}}},
		},
	}}}
}

func accept(op *api.Operation) *api.Command {
	return &api.Command{JobId: 1, Epoch: 1, Change: &api.Command_Accept{Accept: op}}
}

func savepoint(id string) *api.Command {
	return accept(&api.Operation{Id: id, Kind: api.OperationKind_OPERATION_KIND_SAVEPOINT, Url: []byte("/to")})
}

func halt(cause string) *api.Command {
	return &api.Command{JobId: 1, Epoch: 1, Change: &api.Command_Halt_{Halt: &api.Command_Halt{Cause: []byte(cause)}}}
}

func deleteJob() *api.Command {
	return &api.Command{
		JobId:  1,
		Epoch:  1,
		Change: &api.Command_Delete_{Delete: &api.Command_Delete{RequestId: "d", Force: true}},
	}
}

func started(t testing.TB) *State {
	s := New()
	must(t, s, create())
	must(t, s, begin(0, 1))
	return s
}

func TestACommandFromAnEndedEpochIsRejected(t *testing.T) {
	s := started(t)
	must(t, s, begin(1, 2))
	for _, cmd := range []*api.Command{complete(1, 5), halt("late"), begin(1, 3), savepoint("p"), deleteJob()} {
		rejects(t, s, cmd, ErrStale.Error())
	}
}

func TestAnIDCompletesOnlyInTheEpochThatReservedItAndAboveTheLast(t *testing.T) {
	s := started(t)
	must(t, s, complete(1, 5))
	rejects(t, s, complete(1, 4), "already completed")
	rejects(t, s, complete(1, record.IDBlock+1), "did not reserve")
	riding := complete(1, record.IDBlock+1)
	riding.ReserveUntil = 2 * record.IDBlock
	must(t, s, riding)
	if first := must(t, s, begin(1, 2)).Record.FirstId; first != 2*record.IDBlock {
		t.Fatalf("the next epoch starts at %d", first)
	}
	rejects(t, s, complete(2, record.IDBlock+2), "did not reserve")
}

func TestARepeatIsAnsweredAsTheFirstAndChangesNothing(t *testing.T) {
	s := New()
	for _, cmd := range []*api.Command{create(), begin(0, 1), complete(1, 1, "c/1/1/a"), savepoint("p"), halt("why"), deleteJob()} {
		must(t, s, cmd)
		before := image(t, s)
		if again := must(t, s, cmd); len(again.Garbage) > 0 || !bytes.Equal(before, image(t, s)) {
			t.Fatalf("repeating %v changed the state", cmd)
		}
	}
}

func TestAFileGoesWithItsLastReference(t *testing.T) {
	s := started(t)
	var garbage [][]string
	for id, keys := range [][]string{{"c/1/1/a", "c/1/1/b"}, {"c/1/1/a"}, {"c/1/1/a"}, {}, {}} {
		garbage = append(garbage, must(t, s, complete(1, uint64(id+1), keys...)).Garbage)
	}
	if got := fmt.Sprint(garbage); got != "[[] [] [c/1/1/b] [] [c/1/1/a]]" {
		t.Fatal(got)
	}
	var unknown *UnknownFilesError
	reusing := complete(1, 6, "c/1/1/a", "c/1/6/own", "c/2/6/other")
	if err := try(t, s, reusing).Err; !errors.As(err, &unknown) || len(unknown.Keys) != 2 {
		t.Fatal(err)
	}
}

func TestGarbageIsWhatCanNeverBeNamedAgain(t *testing.T) {
	s := started(t)
	must(t, s, complete(1, 2, "c/1/2/kept"))
	keys := []string{
		"c/1/1/aborted",
		"c/1/2/kept",
		"c/1/2/stray",
		"c/1/3/pending",
		"c/1/500/unknown",
		"c/2/1/unknown",
		"c/1/02/odd",
	}
	check := func(want ...string) {
		t.Helper()
		got := slices.DeleteFunc(slices.Clone(keys), func(k string) bool { return !s.Garbage(k) })
		if !slices.Equal(got, want) {
			t.Fatalf("garbage is %v, want %v", got, want)
		}
	}
	check("c/1/1/aborted", "c/1/2/stray")
	must(t, s, halt("failed"))
	check("c/1/1/aborted", "c/1/2/stray", "c/1/3/pending")
	must(t, s, deleteJob())
	check(keys[:5]...)
}

func TestAPinnedCheckpointKeepsItsFilesOnAReplicaThatLoadsASnapshot(t *testing.T) {
	s := started(t)
	must(t, s, savepoint("p"))
	rejects(t, s, savepoint("q"), "another savepoint")
	pinning := complete(1, 1, "c/1/1/a")
	pinning.GetComplete().Pin = []string{"p"}
	must(t, s, pinning)
	captured := s.Snapshot()
	later := []*api.Command{complete(1, 2), complete(1, 3)}
	for _, cmd := range later {
		must(t, s, cmd)
	}
	var b bytes.Buffer
	replica := New()
	if _, err := captured.WriteTo(&b); err != nil {
		t.Fatal(err)
	}
	if err := replica.Restore(&b); err != nil || replica.Job("j").LastCompleted != 1 {
		t.Fatalf("the snapshot is not the state as captured: %v", err)
	}
	for _, cmd := range later {
		must(t, replica, cmd)
	}
	if !bytes.Equal(image(t, s), image(t, replica)) {
		t.Fatal("the replicas differ")
	}
	for _, each := range []*State{s, replica} {
		if each.Garbage("c/1/1/a") {
			t.Fatal("a pinned file is garbage")
		}
		end := &api.Command{
			JobId:  1,
			Epoch:  1,
			Change: &api.Command_EndOperation_{EndOperation: &api.Command_EndOperation{Operation: "p"}},
		}
		if garbage := must(t, each, end).Garbage; !slices.Equal(garbage, []string{"c/1/1/a"}) {
			t.Fatal(garbage)
		}
	}
}

func TestAResumeFromAnOlderCheckpointDropsTheNewerAndKeepsTheOutbox(t *testing.T) {
	s := started(t)
	must(t, s, complete(1, 1))
	must(t, s, complete(1, 2, "c/1/2/a"))
	resume := func(id uint64) *api.Command {
		return accept(&api.Operation{Id: "r", Kind: api.OperationKind_OPERATION_KIND_RESUME, Checkpoint: id})
	}
	rejects(t, s, resume(1), "not at rest")
	must(t, s, halt("damaged"))
	rejects(t, s, resume(9), "it retains 1, 2")
	result := must(t, s, resume(1))
	if r := result.Record; record.Latest(r).Id != 1 || len(r.Outbox) != 2 || r.Phase != api.Phase_PHASE_ACTIVE ||
		len(result.Garbage) != 1 {
		t.Fatal(result)
	}
	rejects(t, s, complete(1, 3), "did not reserve")
}

func TestWhatCannotBeReadStopsTheNode(t *testing.T) {
	newer, _ := proto.Marshal(&api.Command{Version: format.Highest + 1})
	unknownChange := append(encode(t, &api.Command{}), 0xfa, 0x01, 0x00)
	for _, data := range [][]byte{newer, unknownChange, {0xff}} {
		if _, err := New().Apply(data); err == nil {
			t.Errorf("%x was applied", data)
		}
	}
	s := started(t)
	whole := image(t, s)
	for cut := range whole {
		if err := s.Restore(bytes.NewReader(whole[:cut])); err == nil || !bytes.Equal(whole, image(t, s)) {
			t.Fatalf("a snapshot cut at %d was loaded, or changed the state", cut)
		}
	}
	whole[2] = format.Highest + 1
	want := fmt.Sprint("format version ", format.Highest+1)
	if err := s.Restore(bytes.NewReader(whole)); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatal(err)
	}
}

func fill(m proto.Message) {
	r := m.ProtoReflect()
	for i := range r.Descriptor().Fields().Len() {
		switch field := r.Descriptor().Fields().Get(i); {
		case field.IsList():
			r.Mutable(field).List().AppendMutable()
		case field.Message() != nil:
			r.Mutable(field)
		default:
			r.Set(field, protoreflect.ValueOf(map[protoreflect.Kind]any{
				protoreflect.Uint64Kind: uint64(1), protoreflect.Uint32Kind: uint32(1), protoreflect.Int64Kind: int64(1),
				protoreflect.BoolKind: true, protoreflect.EnumKind: protoreflect.EnumNumber(1),
				protoreflect.StringKind: "x", protoreflect.BytesKind: []byte("x"),
			}[field.Kind()]))
		}
	}
}

func TestCopiesKeepEveryField(t *testing.T) {
	r, op := &api.JobRecord{}, &api.Operation{}
	fill(r)
	fill(op)
	if !proto.Equal(r, shallowCopy(r)) || !proto.Equal(op, copyOperation(op)) {
		t.Fatal("a field of the schema is not copied")
	}
}

// Whatever a log holds, applying it never panics, and leaves a state that a snapshot carries whole.
func FuzzApply(f *testing.F) {
	seeds := []*api.Command{
		create(),
		begin(1, 2),
		complete(1, 2, "c/1/1/a"),
		savepoint("p"),
		halt(""),
		deleteJob(),
		rescale("x", 2),
	}
	for i, cmd := range seeds {
		f.Add(encode(f, cmd), encode(f, seeds[(i+1)%len(seeds)]))
	}
	base := complete(1, 1, "c/1/1/a").GetComplete().Checkpoint
	f.Add(reusing(f, base, complete(1, 2, "c/1/2/b", "c/1/1/a")), reusing(f, base, complete(1, 3, "c/1/1/a")))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		s := started(t)
		must(t, s, complete(1, 1, "c/1/1/a"))
		for _, data := range [][]byte{first, second} {
			before, midCommand := image(t, s), len(s.parts) > 0
			result, err := s.Apply(data)
			if rejected := err != nil || result.(Result).Err != nil; rejected && !midCommand &&
				!bytes.Equal(before, image(t, s)) {
				t.Fatal("a rejected command changed the state")
			}
		}
		replica := New()
		if err := replica.Restore(bytes.NewReader(image(t, s))); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(image(t, s), image(t, replica)) ||
			!slices.EqualFunc(s.Files(), replica.Files(), func(a, b *api.FileHandle) bool { return a.Key == b.Key }) {
			t.Fatal("the replica differs")
		}
	})
}

func FuzzRestore(f *testing.F) {
	s := started(f)
	must(f, s, complete(1, 1, "c/1/1/a"))
	f.Add(image(f, s))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f})
	f.Fuzz(func(t *testing.T, data []byte) {
		s := New()
		if s.Restore(bytes.NewReader(data)) != nil {
			return
		}
		try(t, s, complete(1, 2))
		if err := New().Restore(bytes.NewReader(image(t, s))); err != nil {
			t.Fatal(err)
		}
	})
}

// The counts of files are in no snapshot, so a replica that counted these would differ from one that loads it.
func TestARejectedCheckpointRegistersNoFile(t *testing.T) {
	s := started(t)
	rejects(t, s, complete(1, 2, "c/1/2/own", "c/1/1/deleted"), "no longer registered")
	if files := s.Files(); len(files) > 0 {
		t.Fatalf("%v are registered", files)
	}
	rejects(t, s, complete(1, 3, "c/1/2/own"), "no longer registered")
}
