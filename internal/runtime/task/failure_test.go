package task_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/worker"
)

// faulty runs every callback of a job once, and has the one named call fault.
func faulty(t *testing.T, place string, fault func() error) *api.WorkerMessage_Failed {
	at := func(here string) error {
		if here == place {
			return fault()
		}
		return nil
	}
	r := newRig(t, worker.JobSpec{}, worker.Source[string]{
		Discover: func(context.Context) ([]worker.Split, error) { return nil, at("Discover") },
		Read: func(ctx context.Context, r *worker.Reader[string]) error {
			_ = r.Emit(ctx, nil, "x") // dropping the error must not hide it
			return at("Read")
		},
	})
	worker.Add(
		r.rows,
		"sink",
		worker.Sink[string]{Open: func(context.Context, *worker.Task, *worker.Output[struct{}]) (handler, error) {
			return handler{
				Process: func(context.Context, string) error { return at("Process") },
				Snapshot: func(_ context.Context, s *worker.Snapshot) error {
					s.Prepare(func(context.Context) ([]byte, error) { return nil, at("Prepare") })
					return at("Snapshot")
				},
				Completed: func(context.Context, uint64) error { return at("Completed") },
				Aborted:   func(context.Context, uint64) error { return at("Aborted") },
				Event:     func(context.Context, []byte) error { return at("Event") },
				End:       func(context.Context) error { return at("End") },
				Close:     func(context.Context) error { panic("this one is only logged") },
			}, at("Open")
		}},
	)
	s := start(t, r.job)
	s.place(placement(1, "source", 0))
	if place != "Open" {
		from(s, 1, (*api.WorkerMessage).GetRunning)
		s.send(discover(1, 1), event(1, "sink", nil), trigger(2, regular, 1), completed(1), aborted(3, 2))
	}
	if place == "End" {
		s.send(trigger(4, final, 1))
	} else {
		s.send(assign(1, "a"))
	}
	return s.failure(1)
}

func TestAFaultInAnyCallbackFailsTheAttempt(t *testing.T) {
	for _, place := range []string{"Open", "Discover", "Read", "Process", "Snapshot", "Prepare", "Completed", "Aborted", "Event", "End"} {
		t.Run(place, func(t *testing.T) {
			assertFailure(t, faulty(t, place, func() error { panic("boom") }), api.WorkerMessage_Failed_KIND_ERROR,
				"panic: boom", "failure_test.go")
			assertFailure(t, faulty(t, place, func() error { return worker.Fatal(errors.New("hopeless")) }),
				api.WorkerMessage_Failed_KIND_FATAL, "hopeless")
			assertFailure(t, faulty(t, place, func() error { runtime.Goexit(); return nil }),
				api.WorkerMessage_Failed_KIND_ERROR, "ended its goroutine")
			if place != "Discover" {
				assertFailure(t, faulty(t, place, func() error { return context.Canceled }),
					api.WorkerMessage_Failed_KIND_ERROR, "context canceled")
			}
		})
	}
}

func TestAPanicInAnUploadFailsTheAttempt(t *testing.T) {
	s, _ := chain(t, uploading(func(context.Context, io.Writer) error { panic("boom") }))
	s.send(trigger(1, regular, 1))
	assertFailure(t, s.failure(1), api.WorkerMessage_Failed_KIND_ERROR, "boom", "failure_test.go")
}

func TestNoSnapshotHoldsHalfOfAnEmit(t *testing.T) {
	j, release := newJournal(), make(chan struct{})
	h := j.handler("")
	h.Process = func(_ context.Context, record string) error {
		if j <- record; record == "second" {
			<-release
			return errors.New("bad record")
		}
		return nil
	}
	s, r := chain(t, sink(h))
	s.send(assign(1, "a"))
	r.reader().emitting("first", "second")
	j.expect(t, "first", "second")
	s.send(trigger(1, regular, 1))
	s.sync()
	close(release)
	assertFailure(
		t,
		s.failure(1),
		api.WorkerMessage_Failed_KIND_ERROR,
		`operator "sink": split "a", record 2 `,
		"bad record",
	)
	j.expect(t, "close")
	s.assertNoAck()
}

func TestARecordEmittedFromSnapshotFailsTheJob(t *testing.T) {
	s, _ := chain(
		t,
		worker.Sink[string]{
			Open: func(_ context.Context, _ *worker.Task, out *worker.Output[struct{}]) (handler, error) {
				h := newJournal().handler("")
				h.Snapshot = func(ctx context.Context, _ *worker.Snapshot) error {
					_ = out.Emit(ctx, struct{}{})
					return nil
				}
				return h, nil
			},
		},
	)
	s.send(trigger(1, regular, 1))
	assertFailure(t, s.failure(1), api.WorkerMessage_Failed_KIND_FATAL, "emit from Process, Event, End or a timer")
	s.assertNoAck()
}

func TestStateThatCannotBeReadFailsTheAttemptWithItsFileNamed(t *testing.T) {
	s, r := chain(t, sink(handler{}))
	s.send(assign(1, "a"), trigger(1, regular, 1))
	ack := s.ack(1, 1)
	r.reader()
	key := part(ack, "source").Pieces[0].File.Key
	path := filepath.Join(s.leader.storage, key)
	content, err := os.ReadFile(path)
	if err = errors.Join(err, os.Remove(path)); err != nil {
		t.Fatal(err)
	}
	s.send(completed(1), cancel(1))
	s.place(placement(2, "source", 0, ack))
	assertFailure(t, s.failure(2), api.WorkerMessage_Failed_KIND_ERROR, key)

	for attempt := uint64(3); attempt <= 4; attempt++ {
		content[len(content)-1] ^= 1
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		s.send(cancel(attempt - 1))
		s.place(placement(attempt, "source", 0, ack))
		if attempt == 3 {
			assertFailure(t, s.failure(3), api.WorkerMessage_Failed_KIND_FATAL, key)
		}
	}
	if got := r.reader(); got.Split.ID != "a" {
		t.Fatalf("the mended file gave the split %q", got.Split.ID)
	}
}

func TestANewAttemptWaitsForTheOldOneAndGetsNoneOfItsMessages(t *testing.T) {
	j, release := newJournal(), make(chan struct{})
	s, _ := chain(
		t,
		worker.Sink[string]{
			Open: func(_ context.Context, task *worker.Task, _ *worker.Output[struct{}]) (handler, error) {
				j <- "open " + task.AttemptID
				h := j.handler("")
				h.Close = func(context.Context) error {
					j <- "closing"
					<-release
					j <- "closed"
					return nil
				}
				return h, nil
			},
		},
	)
	s.send(cancel(1))
	s.place(placement(2, "source", 0))
	s.place(placement(2, "source", 0))
	j.expect(t, "open c-7-1-1", "closing")
	s.sync()
	close(release)
	from(s, 2, (*api.WorkerMessage).GetRunning)

	otherEpoch := event(2, "sink", []byte("of another epoch"))
	otherEpoch.GetEvent().Attempt.Epoch++
	s.send(event(1, "sink", []byte("of the old attempt")), trigger(1, regular, 1), otherEpoch, &api.LeaderMessage{},
		event(2, "sink", []byte("own")))
	s.send(trigger(2, regular, 2), trigger(2, regular, 2), trigger(3, regular, 2))
	j.expect(t, "closed", "open c-7-1-2", "event own", "snapshot 2", "snapshot 3")
}
