package worker

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/task"
)

// Source is an operator that reads splits. The job finishes when discovery is over and every split
// of every source is finished.
type Source[T any] struct {
	// Parallelism is the initial number of subtasks. The default is 1.
	Parallelism int
	// KeyGroups is the highest parallelism that the source can ever have. The default is 128.
	KeyGroups int

	// Discover lists the splits. It runs on one of the workers, and after an error it is tried
	// again. Splits that were listed before are ignored. It is required unless Enumerator is set.
	Discover func(context.Context) ([]Split, error)
	// Every repeats Discover at this interval, so the job never finishes. Zero means once.
	Every time.Duration
	// Forget promises that a finished split which Discover no longer lists is gone. The stock
	// enumerator then drops its ID, so that its state does not grow for ever. If that ID is listed
	// after all, it is read again as a new split. Nodes of the first release keep every ID.
	Forget bool
	// Enumerator hands out the splits in place of the stock one. It names an enumerator that is
	// registered in the nodes' binary.
	Enumerator *Coordinator

	// CheckSeek, if set, judges the position of a `coordd split seek`. After an error the order is
	// refused, and the job goes on. It must be quick, since the subtask's records wait for it.
	CheckSeek func(split Split, to []byte) error

	// Read reads one split from [Reader.Start], on a goroutine of its own, and may block as long
	// as it likes. It returns nil when the split is finished. Its context ends with the attempt,
	// when the job stops, and when someone pauses, moves or skips the split. After that, or after an
	// error that is [Passing], a new call goes on from Start. Either Read or Open is required.
	Read func(context.Context, *Reader[T]) error
	// Open starts an attempt of a subtask and returns its callbacks, which can so share a client. Its
	// context ends with the attempt. A source's state is its positions: open no Map or List here.
	Open func(context.Context, *Task) (SourceHandler[T], error)
}

// SourceHandler holds the callbacks of one attempt of a source's subtask. Unlike a [Handler]'s, they
// run at the same time as each other. Read or ReadTogether is required.
type SourceHandler[T any] struct {
	// Read is as [Source.Read]. If ReadTogether is set, it gets only the bounded splits.
	Read func(context.Context, *Reader[T]) error
	// ReadTogether reads all the subtask's endless splits in one call, and without Read its bounded
	// ones too. It is called when the first of them arrives, and must not return nil before its
	// context ends. That ends as Read's does, for any of its splits, and a new call may follow in the
	// same attempt. So each call must start from [Group.Splits], and drop what an earlier one fetched.
	ReadTogether func(context.Context, *Group[T]) error

	// Completed gives the positions that a completed checkpoint holds: of each split that the
	// subtask owned, and of each that it finished since the call before. The job never goes back
	// behind them by itself, so this is where to commit offsets or advance a slot.
	//
	// Calls are made one at a time, while records flow. A checkpoint is skipped if the call before
	// it has not returned, and a failure may swallow a call. An error fails the attempt.
	Completed func(ctx context.Context, checkpoint uint64, positions []Position) error
	// Close runs after the other callbacks have returned, whatever ended the attempt. Its context is
	// a new one, with a time limit. Its error is only logged.
	Close func(context.Context) error
}

// Split is a unit of source work, such as a shard or a block of a file. It has one owner at a time.
type Split struct {
	// ID is unique in the source, for good, unless [Source.Forget] is set.
	ID string
	// Data is for Read.
	Data []byte
	// After lists the ids of splits that must finish before this one starts.
	After []string
	// Endless marks a split that may never finish. A subtask reads all its endless splits at once,
	// and bounded ones one after another.
	Endless bool
}

// Passing marks an error that will pass, such as HTTP 429. When Read returns it, or the Apply of a
// [Transform], the attempt does not fail: only that split waits, and Read is then called again at its
// last position. `coordd split list` shows the error. When ReadTogether returns it, all its splits wait.
//
// The wait is the one given, as from a Retry-After header. If that is zero, it doubles from 100 ms to
// 30 s until the split makes progress. Passing returns nil for a nil error.
func Passing(err error, wait time.Duration) error { return task.Passing(err, wait) }

// Polled says, by the context of a Read or ReadTogether, that the reader has asked for records and been
// told that there are none. It counts as progress, as an Emit does, so that a source with nothing to
// read is not taken for one that hangs. It never blocks.
func Polled(ctx context.Context) { task.Polled(ctx) }

// FirstDiscovery tells a Discover, by its context, whether no list has ever been taken for this
// source, in this job or in the savepoint that it started from. A source that begins at the end of
// its input needs that: splits which appear later must be read from their beginning. Known is false
// under an Enumerator of your own, and under nodes of the first release.
func FirstDiscovery(ctx context.Context) (first, known bool) { return task.FirstDiscovery(ctx) }

// AddSource adds a source to the job, and returns its records.
func AddSource[T any](j *Job, name string, s Source[T]) Stream[T] {
	switch {
	case (s.Read == nil) == (s.Open == nil):
		j.mistake(name, "it needs a Read function or an Open function, and not both")
	case s.Discover == nil && s.Enumerator == nil:
		j.mistake(name, "it needs a Discover function or an Enumerator")
	case s.Every < 0:
		j.mistake(name, "Every is negative")
	}
	kind := api.SourceCoordinator
	config := &api.SourceConfig{}
	if s.Every > 0 {
		config.DiscoverEveryMillis = uint64(max(s.Every.Milliseconds(), 1))
	}
	if s.Enumerator != nil {
		kind, config.Custom = s.Enumerator.Kind, s.Enumerator.Config
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(config)
	if err != nil {
		j.mistake(name, err.Error())
	}
	source := &task.Source{Open: s.open, Forget: s.Forget}
	if s.Discover != nil {
		source.Discover = s.discover
	}
	spec := &api.OperatorSpec{Name: name, Coordinator: &api.CoordinatorSpec{Kind: kind, Config: encoded}}
	j.add(spec, s.Parallelism, s.KeyGroups, &task.Operator{Source: source})
	return newStream[T](j, name)
}

func (s Source[T]) handler(ctx context.Context, t *Task) (SourceHandler[T], error) {
	if s.Open == nil {
		return SourceHandler[T]{Read: s.Read}, nil
	}
	return s.Open(ctx, t)
}

func (s Source[T]) open(ctx context.Context, subtask *task.Subtask, readers []any) (task.SourceHandler, error) {
	t, next := newTask(subtask), fanOut[T](readers)
	var opened task.SourceHandler
	h, err := s.handler(ctx, t)
	if err != nil {
		return opened, err
	}
	subtask.OnClose(h.Close)
	if h.Read == nil && h.ReadTogether == nil {
		return opened, Fatal(errors.New("its handler has neither a Read nor a ReadTogether function"))
	}
	if h.Read != nil {
		opened.Read = func(ctx context.Context, r *task.Reading, split *api.Split, start []byte) error {
			return h.Read(ctx, &Reader[T]{Split: splitOf(split), Start: start, Task: t, reading: r, next: next})
		}
	}
	if h.ReadTogether != nil {
		opened.ReadTogether = func(ctx context.Context, g *task.Group) error {
			return h.ReadTogether(ctx, &Group[T]{Task: t, group: g, next: next})
		}
	}
	if s.CheckSeek != nil {
		opened.CheckSeek = func(split *api.Split, to []byte) error { return s.CheckSeek(splitOf(split), to) }
	}
	if h.Completed != nil {
		opened.Completed = func(ctx context.Context, checkpoint uint64, held []task.Position) error {
			positions := make([]Position, len(held))
			for i, p := range held {
				positions[i] = Position(p)
			}
			return h.Completed(ctx, checkpoint, positions)
		}
	}
	return opened, nil
}

func splitOf(split *api.Split) Split {
	own := Split{ID: string(split.Id), Data: split.Data, Endless: split.Endless}
	for _, parent := range split.After {
		own.After = append(own.After, string(parent))
	}
	return own
}

func (s Source[T]) discover(ctx context.Context) ([]*api.Split, error) {
	found, err := s.Discover(ctx)
	if err != nil {
		return nil, err
	}
	splits := make([]*api.Split, len(found))
	for i, split := range found {
		splits[i] = &api.Split{Id: []byte(split.ID), Data: split.Data, Endless: split.Endless}
		for _, parent := range split.After {
			splits[i].After = append(splits[i].After, []byte(parent))
		}
	}
	return splits, nil
}
