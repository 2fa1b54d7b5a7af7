package task_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/counter"
	"github.com/coordd/coordd/internal/model/residue"
	"github.com/coordd/coordd/worker"
)

type sourceHandler = worker.SourceHandler[string]

func opening(h *sourceHandler) worker.Source[string] {
	return worker.Source[string]{Open: func(context.Context, *worker.Task) (sourceHandler, error) { return *h, nil }}
}

// positionsTo writes each call of Completed down.
func positionsTo(j journal) func(context.Context, uint64, []worker.Position) error {
	return func(_ context.Context, id uint64, positions []worker.Position) error {
		line := fmt.Sprint(id)
		for _, p := range positions {
			line += fmt.Sprintf(" %s@%s", p.Split, p.At)
			if p.Finished {
				line += "!"
			}
		}
		j <- line
		return nil
	}
}

func TestASourceLearnsThePositionsOfTheCompletedCheckpointAndNoLaterOnes(t *testing.T) {
	j := newJournal()
	h := &sourceHandler{Completed: positionsTo(j), Close: j.handler("").Close}
	r := newRig(t, worker.JobSpec{}, opening(h))
	h.Read = r.read
	s := start(t, r.job)
	s.deploy(placement(1, "source", 0))
	s.send(assign(1, "x..."))
	x := r.reader()
	s.send(assign(1, "a", "b", "c"))
	a := r.reader()
	x.emit("1")
	a.emit("end")
	close(a.steps)
	b := r.reader()
	s.send(trigger(1, regular, 1))
	s.ack(1, 1)
	s.send(aborted(1, 2), trigger(2, regular, 1))
	s.ack(1, 2)

	// A reader has two buffers for positions, so only its second move overwrites that of the checkpoint.
	x.emit("2")
	x.emit("3")
	close(b.steps)
	r.reader()
	s.send(completed(2), trigger(3, stop, 1))
	j.expect(t, "2 a@end! x...@1 b@ c@")
	s.ack(1, 3)
	s.send(completed(3))
	j.expect(t, "3 b@! x...@3 c@", "close")
}

func TestASlowCompletedHoldsUpNothingAndTheLastCheckpointWaitsForIt(t *testing.T) {
	j, release := newJournal(), make(chan struct{})
	h := &sourceHandler{Completed: func(ctx context.Context, id uint64, positions []worker.Position) error {
		err := positionsTo(j)(ctx, id, positions)
		select {
		case <-release:
		case <-ctx.Done():
		}
		return err
	}}
	r := newRig(t, worker.JobSpec{}, opening(h))
	h.Read = r.read
	s := start(t, r.job)
	s.deploy(placement(1, "source", 0))
	s.send(assign(1, "x..."))
	x := r.reader()
	for id, kind := range []api.CheckpointKind{regular, regular, stop} {
		id := uint64(id + 1)
		x.emit(fmt.Sprint("p", id))
		s.send(trigger(id, kind, 1))
		s.ack(1, id)
		s.send(completed(id))
	}
	j.expect(t, "1 x...@p1")
	close(release)
	j.expect(t, "3 x...@p3")
}

// together runs a source whose ReadTogether hands its group to the test, and a sink that writes to j.
func together(t *testing.T, j journal) (*stream, *rig, chan *worker.Group[string]) {
	groups := make(chan *worker.Group[string], 1)
	h := &sourceHandler{ReadTogether: func(ctx context.Context, g *worker.Group[string]) error {
		groups <- g
		<-ctx.Done()
		return ctx.Err()
	}}
	r := newRig(t, worker.JobSpec{}, opening(h))
	h.Read = r.read
	worker.Add(r.rows, "sink", sink(handler{Process: j.handler("").Process}))
	s := start(t, r.job)
	s.deploy(placement(1, "source", 0))
	return s, r, groups
}

func assigned(g *worker.Group[string]) (shown []string, current context.Context) {
	splits, current := g.Splits()
	for _, a := range splits {
		shown = append(shown, fmt.Sprintf("%s@%s", a.Split.ID, a.Start))
	}
	return shown, current
}

func TestOneReaderSeesEndlessSplitsComeAndGoAndMovesThemTogether(t *testing.T) {
	j := newJournal()
	s, r, groups := together(t, j)
	s.send(assign(1, "x...", "bounded"))
	g, bounded := await(t, "ReadTogether", groups), r.reader()
	splits, current := assigned(g)
	assertEqual(t, "splits", splits, "x...@")
	s.send(assign(1, "y...", "z..."))
	await(t, "a change", current.Done())
	_, current = assigned(g)

	g.Count(g.Task.Counter("rows"), 2)
	g.SetLag(worker.Lag{Records: 5, Bytes: 50, Time: time.Second})
	bounded.SetLag(worker.Lag{Records: 1, Bytes: 10, Time: 3 * time.Second})
	moves := []worker.Position{
		{Split: "x...", At: []byte("1")}, {Split: "y...", At: []byte("2")}, {Split: "z...", Finished: true},
	}
	if err := g.Emit(t.Context(), moves, "one", "two"); err != nil || current.Err() == nil {
		t.Fatalf("Emit returned %v, and the context of the splits has the error %v", err, current.Err())
	}
	j.expect(t, "one", "two")
	s.send(trigger(1, regular, 1))
	ack := s.ack(1, 1)
	source, report := part(ack, "source"), &api.SourceReport{}
	counts, _ := counter.Split(source.Pieces)
	if len(source.Reports) != 1 || proto.Unmarshal(source.Reports[0].Payload, report) != nil ||
		!proto.Equal(report,
			&api.SourceReport{Finished: [][]byte{[]byte("z...")}, Endless: 1}) || counts["rows"] != 2 ||
		!proto.Equal(source.Lag, &api.WorkerMessage_Lag{Records: 6, Bytes: 60, Millis: 3000}) {
		t.Fatalf("got %v", source)
	}

	s.send(completed(1), cancel(1))
	s.deploy(placement(2, "source", 0, ack))
	g = await(t, "ReadTogether", groups)
	splits, _ = assigned(g)
	assertEqual(t, "restored splits", splits, "x...@1", "y...@2")

	if err := g.Emit(t.Context(), moves, "three"); err == nil || len(j) > 0 {
		t.Fatalf("an Emit for a finished split returned %v, and passed on %d records", err, len(j))
	}
	assertFailure(t, s.failure(2), api.WorkerMessage_Failed_KIND_FATAL, `"z..."`, "not its own")
}

func TestAReadTogetherThatReturnsEarlyFailsTheJob(t *testing.T) {
	h := &sourceHandler{ReadTogether: func(context.Context, *worker.Group[string]) error { return nil }}
	s := start(t, newRig(t, worker.JobSpec{}, opening(h)).job)
	s.deploy(placement(1, "source", 0))
	s.send(assign(1, "bounded"))
	assertFailure(t, s.failure(1), api.WorkerMessage_Failed_KIND_FATAL, "returned before its context ended")
}

type transformer = worker.Transformer[string, string]

func TestACheckpointPassesATransformByAndHoldsNoneOfItsBatch(t *testing.T) {
	j, results := newJournal(), make(chan error)
	h := &sourceHandler{Close: j.handler("source ").Close}
	upper := worker.Transform(opening(h), func(_ context.Context, task *worker.Task) (transformer, error) {
		apply := func(ctx context.Context, b *worker.Batch[string]) ([]string, error) {
			b.Count(task.Counter("rows"), uint64(len(b.Records)))
			j <- fmt.Sprintf("apply %s@%s", b.Split.ID, b.Position)
			select {
			case err := <-results:
				return []string{strings.ToUpper(strings.Join(b.Records, "+"))}, err
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		return transformer{Apply: apply, Close: j.handler("transformer ").Close}, nil
	})
	r := newRig(t, worker.JobSpec{}, upper)
	h.Read = r.read
	worker.Add(r.rows, "sink", sink(handler{Process: j.handler("").Process}))
	s := start(t, r.job)
	s.deploy(placement(1, "source", 0))
	s.send(assign(1, "a"))
	a := r.reader()
	emitted := a.emitting("x", "y")
	j.expect(t, "apply a@y")
	during := s.counted(1)
	results <- nil
	must(t, await(t, "Emit to return", emitted))
	j.expect(t, "X+Y")
	assertEqual(t, "counts", []uint64{during, s.counted(2)}, 0, 2)

	a.emitting("z") // Read drops the error
	results <- errors.New("the command failed")
	assertFailure(t, s.failure(1), api.WorkerMessage_Failed_KIND_ERROR, `split "a"`, "the command failed")
	j.expect(t, "apply a@z", "transformer close", "source close")
}

func TestATransformAlsoTakesTheRecordsOfAGroup(t *testing.T) {
	j := newJournal()
	h := &sourceHandler{ReadTogether: func(ctx context.Context, g *worker.Group[string]) error {
		err := g.Emit(ctx, []worker.Position{{Split: "x...", Finished: true}}, "a", "b")
		<-ctx.Done()
		return err
	}}
	r := newRig(
		t,
		worker.JobSpec{},
		worker.Transform(opening(h), func(context.Context, *worker.Task) (transformer, error) {
			return transformer{Apply: func(_ context.Context, b *worker.Batch[string]) ([]string, error) {
				return []string{strings.Join(b.Records, "+")}, nil
			}}, nil
		}),
	)
	worker.Add(r.rows, "sink", sink(j.handler("")))
	s := start(t, r.job)
	s.deploy(placement(1, "source", 0))
	s.send(assign(1, "x..."), noMoreSplits(1))
	j.expect(t, "a+b")
	from(s, 1, (*api.WorkerMessage).GetIdle)
}

func TestCleanUpWaitsForTheRestoredCheckpointsCommitsAndIsTriedUntilItSucceeds(t *testing.T) {
	j, calls := newJournal(), 0
	h := handler{Completed: j.handler("").Completed, CleanUp: func(context.Context, *worker.Leftovers) error {
		j <- "clean up"
		if calls++; calls == 1 {
			return errors.New("the server is busy")
		}
		return nil
	}}
	r := newRig(t, worker.JobSpec{}, worker.Source[string]{})
	worker.Add(r.rows, "sink", sink(h))
	s := start(t, r.job)
	tasks := []*api.LeaderMessage_Deployment{placement(1, "source", 0)}
	s.send(deployment(&api.LeaderMessage_Deploy{Checkpoint: 4, CommittedBelow: 4, Tasks: tasks}))
	s.running(tasks...)
	for i, committedBelow := range []uint64{4, 5, 5, 8} {
		id := uint64(5 + i)
		s.send(trigger(id, regular, 1))
		s.ack(1, id)
		m := completed(id)
		m.GetCompleted().CommittedBelow = committedBelow
		s.send(m)
	}
	j.expect(t, "completed 5", "clean up", "completed 6", "clean up", "completed 7", "completed 8")
}

func TestDiscoverLearnsWhetherItIsTheFirstAndOnlyAWholeListForgets(t *testing.T) {
	j := newJournal()
	source := worker.Source[string]{
		Forget: true,
		Read:   func(context.Context, *worker.Reader[string]) error { return nil },
		Discover: func(ctx context.Context) ([]worker.Split, error) {
			first, known := worker.FirstDiscovery(ctx)
			if j <- fmt.Sprint(first, known); !known {
				return nil, errors.New("the folder is unreadable")
			}
			return []worker.Split{{ID: "a"}}, nil
		},
	}
	source = worker.Transform(source, func(context.Context, *worker.Task) (transformer, error) {
		return transformer{
			Apply: func(context.Context, *worker.Batch[string]) ([]string, error) { return nil, nil },
		}, nil
	})
	s := start(t, newRig(t, worker.JobSpec{}, source).job)
	s.deploy(placement(1, "source", 0))
	var forgets []bool
	for round, first := range []*bool{nil, new(true), new(false)} {
		request := &api.SourceEvent_Discover{Round: uint64(round), First: first}
		s.send(sourceEvent(1, &api.SourceEvent{Body: &api.SourceEvent_Discover_{Discover: request}}))
		var answer *api.SourceRequest_Discovered
		for answer == nil {
			answer = s.sourceRequest(1).GetDiscovered()
		}
		forgets = append(forgets, answer.Forget)
	}
	j.expect(t, "false false", "true true", "false true")
	assertEqual(t, "forget", forgets, false, true, true)
}

func TestEachDeadAttemptIsOneSubtasksToCleanUp(t *testing.T) {
	j := newJournal()
	r := newRig(t, worker.JobSpec{}, worker.Source[string]{Parallelism: 2})
	worker.Add(r.rows, "sink", sink(handler{CleanUp: func(_ context.Context, l *worker.Leftovers) error {
		var dead []string
		ids := []string{"c-7-2-9", "c-7-3-4", "c-7-3-5", "c-7-3-6", "c-7-4-1", "c-8-2-9", "d-7-2-9", "c-7-2", "2-9", ""}
		for _, id := range ids {
			for subtask := -1; subtask < 4; subtask++ {
				if l.Dead(subtask, id) {
					dead = append(dead, fmt.Sprint(subtask, "/", id))
				}
			}
		}
		j <- strings.Join(dead, " ")
		return nil
	}}))
	s := start(t, r.job)
	task := placement(5, "source", 1)
	task.Attempt.Epoch = 3
	s.send(deployment(&api.LeaderMessage_Deploy{CommittedBelow: 1, Tasks: []*api.LeaderMessage_Deployment{task}}))
	j.expect(t, "1/c-7-2-9 3/c-7-2-9 1/c-7-3-4")
}

func TestWhatAJobLeavesBehindIsKeptUntilItIsReplaced(t *testing.T) {
	s, r := chain(t, sink(handler{}))
	texts := func(ack *api.WorkerMessage_Ack) []string {
		state := &api.OperatorState{Subtasks: []*api.SubtaskState{{Pieces: part(ack, "source").Pieces}}}
		return residue.Texts(&api.Checkpoint{Operators: []*api.OperatorState{state}})
	}
	s.send(assign(1, "x..."))
	r.reader().Task.LeavesBehind("slot a")
	s.send(trigger(1, regular, 1))
	first := s.ack(1, 1)
	s.send(completed(1), cancel(1))
	s.deploy(placement(2, "source", 0, first))
	s.send(trigger(2, regular, 2))
	restored := s.ack(2, 2)
	task := r.reader().Task
	task.LeavesBehind("slot b")
	s.send(trigger(3, regular, 2))
	all := slices.Concat(texts(first), texts(restored), texts(s.ack(2, 3)))
	assertEqual(t, "texts", all, "slot a", "slot a", "slot b")

	task.LeavesBehind(strings.Repeat("x", 1001))
	assertFailure(t, s.failure(2), api.WorkerMessage_Failed_KIND_FATAL, "the limit is 1000")
}
