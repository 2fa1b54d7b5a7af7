package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/task"
)

// Reader is one call of a source's Read.
type Reader[T any] struct {
	Split Split
	// Start is the position of the split's last Emit, or where `coordd split seek` has put it. It is
	// empty at the split's beginning. It may be the position of the split's end.
	Start []byte
	// Task is the same for all splits of an attempt.
	Task *Task

	reading *task.Reading
	next    func(context.Context, T) error
	// transform, if set, takes each Emit in place of reading and next.
	transform func(ctx context.Context, position []byte, records []T) error
}

// Emit passes records on and moves the split to position, in one step: a checkpoint holds both or
// neither. The position, up to 1 MiB, says where to go on after these records, and is copied. With
// no records, Emit only moves the position.
//
// It blocks while the operators downstream are behind. After an error, return it.
func (r *Reader[T]) Emit(ctx context.Context, position []byte, records ...T) (err error) {
	if r.transform != nil {
		// Without the copies, every caller's arguments would escape to the heap.
		return r.transform(ctx, slices.Clone(position), slices.Clone(records))
	}
	chain, err := r.reading.Begin(ctx, position, len(records))
	if err != nil {
		return err
	}
	defer r.reading.End(&err)
	for _, record := range records {
		r.reading.CountOut()
		if err := r.next(chain, record); err != nil {
			return err
		}
	}
	r.reading.Advance()
	return nil
}

// Count adds n to a counter of [Reader.Task] together with the next Emit, or with the split's end if
// no Emit follows. So a checkpoint holds the count just if it holds that position.
func (r *Reader[T]) Count(c *Counter, n uint64) { r.reading.Count(c.value, n) }

// SetLag says how far the split is behind. It may be called from any goroutine.
func (r *Reader[T]) SetLag(lag Lag) { r.reading.SetLag(lag.proto()) }

// Lag is how far a reader is behind the end of its input. Leave zero what you do not know. Each
// checkpoint takes the latest values to the leader, whose metrics show the sum of Records and of
// Bytes, and the highest Time.
type Lag struct {
	Records, Bytes uint64
	// Time is the age of the oldest record that is not yet read.
	Time time.Duration
}

func (l Lag) proto() *api.WorkerMessage_Lag {
	return &api.WorkerMessage_Lag{Records: l.Records, Bytes: l.Bytes, Millis: uint64(max(l.Time.Milliseconds(), 0))}
}

// Position is how far a split is read.
type Position struct {
	// Split is the split's ID.
	Split string
	// At is the position given to Emit. It is empty at the split's beginning.
	At []byte
	// Finished says that the split is read to its end.
	Finished bool
	// Records is how many records of a [Group.Emit] are from this split, if they come in the order
	// of the positions. With it, the split has a rate, and an error names the split of its record. An Emit
	// with one position needs none.
	Records int
}

// Assignment is a split of a [Group].
type Assignment struct {
	Split Split
	// Start is where to go on: the split's position in its last Emit, or else in the restored checkpoint.
	Start []byte
}

// Group is a call of [SourceHandler.ReadTogether], for a client that reads many splits at once.
// Use it from one goroutine at a time:
//
//	for ctx.Err() == nil {
//		splits, current := g.Splits()
//		client.Follow(splits)
//		for current.Err() == nil {
//			records, positions := client.Poll(current)
//			if err := g.Emit(ctx, positions, records...); err != nil {
//				return err
//			}
//		}
//	}
//	return ctx.Err()
type Group[T any] struct {
	Task *Task

	group     *task.Group
	positions []task.Position // a buffer for Emit
	next      func(context.Context, T) error
	// transform, if set, takes each Emit in place of group and next.
	transform func(ctx context.Context, positions []Position, records []T) error
}

// Splits returns the splits to read now, which may be none. The context ends when a split is added,
// finished or backs off, and with that of ReadTogether. Block on it, and call Splits again when it has ended.
// Do not pass it to Emit, which would then refuse records that you have already fetched.
func (g *Group[T]) Splits() (splits []Assignment, current context.Context) {
	owned, current := g.group.Splits()
	for _, o := range owned {
		splits = append(splits, Assignment{Split: splitOf(o.Split), Start: o.Position})
	}
	return splits, current
}

// Emit is [Reader.Emit] for several splits: it passes records on, moves each split that positions
// names, and ends those that are Finished, all in one step. Naming a split that is not the group's,
// or that an earlier Emit finished, fails the job.
func (g *Group[T]) Emit(ctx context.Context, positions []Position, records ...T) (err error) {
	if g.transform != nil {
		return g.transform(ctx, positions, records)
	}
	g.positions = g.positions[:0]
	for _, p := range positions {
		g.positions = append(g.positions, task.Position(p))
	}
	chain, err := g.group.Begin(ctx, g.positions, len(records))
	if err != nil {
		return err
	}
	defer g.group.End(&err)
	for _, record := range records {
		g.group.CountOut()
		if err := g.next(chain, record); err != nil {
			return err
		}
	}
	g.group.Advance()
	return nil
}

// BackOff is [Passing] for one split of the group: [Group.Splits] leaves it out until the wait is over,
// and until then no Emit may name it.
func (g *Group[T]) BackOff(split string, err error, wait time.Duration) {
	g.group.BackOff(split, cmp.Or(err, errors.New("its reader gave no reason")), wait)
}

// Count adds n to a counter of [Group.Task] together with the next Emit.
func (g *Group[T]) Count(c *Counter, n uint64) { g.group.Count(c.value, n) }

// SetLag says how far all the group's splits together are behind. It may be called from any goroutine.
func (g *Group[T]) SetLag(lag Lag) { g.group.SetLag(lag.proto()) }
