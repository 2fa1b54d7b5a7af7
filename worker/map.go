package worker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/storage/state"
)

// Map is state by key, for an operator behind [Stream.KeyBy]. It is held in memory and is part of
// every checkpoint, which uploads only what changed. When the parallelism changes, each key moves
// with its records.
//
// Values are stored encoded: Get returns a copy, and a change counts only once it is Put. A key
// that another subtask owns is an error, so use the key of the record at hand. Call the methods
// from Open and from the handler's callbacks, and not from [Snapshot.Prepare]'s work.
type Map[V any] struct {
	state   mapState
	codec   Codec[V]
	scratch []byte
}

// mapState holds a Map's encoded values.
type mapState interface {
	Get(key string) (value []byte, ok bool, err error)
	Put(key string, value []byte) error
	Delete(key string) error
	Len() int
	All() iter.Seq2[string, []byte]
	Errorf(format string, args ...any) error
}

// OpenMap returns the subtask's map of that name, as of the restored checkpoint. Call it from Open.
// A map that an attempt does not open is kept as it is.
func OpenMap[V any](ctx context.Context, t *Task, name string, codec Codec[V]) (*Map[V], error) {
	return openMap(name, codec, func() (mapState, error) { return t.state.Map(ctx, name) })
}

// OpenExpiringMap is like [OpenMap], for a map that forgets each key once lifetime has passed since
// its last Put, by [Task.Now]. Get does not prolong it. An expired key is never read, and leaves memory
// and the checkpoints without being touched. Call it from Open, once for each name.
//
// A new revision may change the lifetime, which then holds for the keys that are there too. It may
// also open with an expiry a map that had none, whose keys then start their lifetime, or the reverse.
func OpenExpiringMap[V any](
	ctx context.Context,
	t *Task,
	name string,
	codec Codec[V],
	lifetime time.Duration,
) (*Map[V], error) {
	if lifetime <= 0 {
		return nil, Fatal(fmt.Errorf("map %q has a lifetime of %v; it must be above zero", name, lifetime))
	}
	return openMap(name, codec, func() (mapState, error) {
		m, err := t.state.ExpiringMap(ctx, name, lifetime, t.subtask)
		if err != nil {
			return nil, err
		}
		next := func() (time.Time, bool) {
			at, ok := m.NextSweep()
			// At the end of the input every timer fires, due or not. Keys must not expire early like that.
			return at, ok && !t.subtask.InputEnded()
		}
		return m, t.subtask.AddTimers(timerQueue{next, func(context.Context) error { m.Sweep(); return nil }})
	})
}

// OpenBroadcastMap is like [OpenMap], for what every subtask needs, such as the rules that a broadcast
// input brings. It takes any key, and each subtask has a whole copy. When the parallelism changes, each
// new subtask gets the copy of one old subtask.
//
// So the copies must stay alike, and the map may be changed only from Open and from the callback of a
// broadcast input, which all subtasks run alike. Put and Delete fail anywhere else.
func OpenBroadcastMap[V any](ctx context.Context, t *Task, name string, codec Codec[V]) (*Map[V], error) {
	return openMap(name, codec, func() (mapState, error) {
		m, err := t.state.BroadcastMap(ctx, name)
		return broadcastState{m, t.subtask}, err
	})
}

func openMap[V any](name string, codec Codec[V], open func() (mapState, error)) (*Map[V], error) {
	if codec.Append == nil || codec.Decode == nil {
		return nil, Fatal(fmt.Errorf("map %q needs a codec", name))
	}
	m, err := open()
	if err != nil {
		return nil, fatalIfLasting(err)
	}
	return &Map[V]{state: m, codec: codec}, nil
}

// fatalIfLasting marks an error from opening state as fatal, if a restart would meet it again.
func fatalIfLasting(err error) error {
	if errors.Is(err, state.ErrFormat) || errors.Is(err, state.ErrUse) {
		return Fatal(err)
	}
	return err
}

// Get returns the key's value. For a key that is not there it returns the zero value and false.
func (m *Map[V]) Get(key string) (value V, ok bool, err error) {
	encoded, ok, err := m.state.Get(key)
	if !ok {
		return value, false, err
	}
	value, err = m.decode(key, encoded)
	return value, err == nil, err
}

// Put sets the key's value.
func (m *Map[V]) Put(key string, value V) error {
	encoded, err := m.codec.Append(m.scratch[:0], value)
	if err != nil {
		return m.state.Errorf("encode the value of key %.80q: %w", key, err)
	}
	m.scratch = encoded
	return m.state.Put(key, encoded)
}

// Delete removes the key, if it is there.
func (m *Map[V]) Delete(key string) error { return m.state.Delete(key) }

// Len is the number of keys that this subtask holds. Expired ones do not count.
func (m *Map[V]) Len() int { return m.state.Len() }

// Each calls visit for every key of this subtask, in no set order, and stops at the first error.
// visit may change the map; a key that it adds may or may not be visited.
func (m *Map[V]) Each(visit func(key string, value V) error) error {
	for key, encoded := range m.state.All() {
		value, err := m.decode(key, encoded)
		if err != nil {
			return err
		}
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (m *Map[V]) decode(key string, encoded []byte) (V, error) {
	value, err := m.codec.Decode(encoded)
	if err != nil {
		return value, m.state.Errorf("decode the value of key %.80q: %w", key, err)
	}
	return value, nil
}

// broadcastState refuses the changes that would make the subtasks' copies of a broadcast map differ.
type broadcastState struct {
	*state.Map
	subtask *task.Subtask
}

func (b broadcastState) Put(key string, value []byte) error {
	if err := b.checkChange(key); err != nil {
		return err
	}
	return b.Map.Put(key, value)
}

func (b broadcastState) Delete(key string) error {
	if err := b.checkChange(key); err != nil {
		return err
	}
	return b.Map.Delete(key)
}

func (b broadcastState) checkChange(key string) error {
	if b.subtask.InBroadcast() || b.subtask.Opening() {
		return nil
	}
	return Fatal(b.Errorf("key %.80q is changed in this subtask alone; "+
		"change a broadcast map only from Open or from the callback of a broadcast input", key))
}
