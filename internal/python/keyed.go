package python

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/coordd/coordd/worker"
)

const (
	// linger is the longest that a record or a timer waits for its batch to fill.
	linger = 5 * time.Millisecond
	// maxBatchBytes ends a batch early if its records and states are large.
	maxBatchBytes = 4 << 20
	// maxLentKeys and maxLentBytes bound the state that Python holds as objects.
	maxLentKeys  = 1 << 17
	maxLentBytes = 32 << 20
)

// edgeCodec carries a record with its key. A decoded record's data is valid only until Process returns, which copies it.
var edgeCodec = worker.Codec[record]{
	Append: func(dst []byte, r record) ([]byte, error) {
		return append(append(binary.AppendUvarint(dst, uint64(len(r.key))), r.key...), r.data...), nil
	},
	Decode: func(src []byte) (record, error) {
		size, n := binary.Uvarint(src)
		if n <= 0 || size > uint64(len(src)-n) {
			return record{}, errMalformed
		}
		return record{key: string(src[n:][:size]), data: src[n:][size:]}, nil
	},
}

func (j *job) addKeyed(stage *stagePlan) stream {
	var inputs []stream
	for _, name := range stage.Keyed.Inputs {
		inputs = append(inputs, j.edges[name])
	}
	in := worker.Merge(inputs[0], inputs[1:]...).KeyBy(func(r record) string { return r.key }, edgeCodec)
	open := func(ctx context.Context, t *worker.Task, out *worker.Output[record]) (none worker.Handler[record], _ error) {
		k := &keyedAttempt{
			stage: stage, task: t, out: out, slots: map[string]uint32{}, want: 1,
			newKeys: columnFor(jsonCodec), newStates: columnFor(stage.Keyed.StateCodec),
			records: columnFor(stage.Keyed.RecordCodec),
		}
		if err := k.openState(ctx); err != nil {
			return none, err
		}
		p, leave, err := j.pool.join(t)
		k.process = p
		return worker.Handler[record]{
			Process: k.addRecord, Flush: k.flush, End: k.end, Close: leave,
			// The snapshot's own context ends with an abort. Python would then have dropped state that never arrived.
			Snapshot: func(context.Context, *worker.Snapshot) error { return k.takeStateBack(ctx) },
		}, err
	}
	return worker.Add(in, stage.Name, worker.Operator[record, record]{
		Parallelism: stage.Parallelism, KeyGroups: j.plan.KeyGroups, Open: open,
	})
}

// keyedAttempt collects records and due timers into batches for python/coordd/_keyed.py.
//
// It lends Python the state of each key that a batch names, and calls the key by its slot from then on. What the map
// has for a lent key is out of date. Invariant: at a snapshot no batch is open and no key is lent.
type keyedAttempt struct {
	stage   *stagePlan
	task    *worker.Task
	out     *worker.Output[record]
	process *process
	states  *worker.Map[[]byte]
	// timed has, under an expiry, the state of the keys that have a timer. That must not expire before the timer fires,
	// however late. A key is in at most one of the two maps.
	timed  *worker.Map[[]byte]
	timers *worker.Timers // nil without on_timer
	// lingering sends a batch that does not fill. It is set only while one is open.
	lingering *worker.Timer

	// lent has the keys by slot, and slots the other way round.
	lent      []string
	slots     map[string]uint32
	lentBytes int

	// The open batch. Each list of slots has four bytes for each.
	newKeys, newStates, records          column
	recordSlots, firedSlots, endingSlots []byte
	size, want                           int

	made []record // a buffer for flush
}

func (k *keyedAttempt) openState(ctx context.Context) error {
	err := k.checkCodec(ctx)
	if err != nil {
		return err
	}
	if expiry := k.stage.Keyed.Expiry; expiry > 0 {
		k.states, err = worker.OpenExpiringMap(ctx, k.task, "state", worker.BytesCodec(), expiry.duration())
	} else {
		k.states, err = worker.OpenMap(ctx, k.task, "state", worker.BytesCodec())
	}
	if err == nil {
		k.timed, err = worker.OpenMap(ctx, k.task, "timed", worker.BytesCodec())
	}
	if err == nil {
		k.lingering, err = worker.OpenTimer(ctx, k.task, "linger", func(ctx context.Context, _ time.Time) error {
			return k.flush(ctx)
		})
	}
	if err == nil && k.stage.Keyed.Timers {
		k.timers, err = worker.OpenTimers(
			ctx,
			k.task,
			"timers",
			func(ctx context.Context, key string, _ time.Time) error {
				return k.add(ctx, &k.firedSlots, key)
			},
		)
	}
	return err
}

// checkCodec keeps the codec's name beside the state. A fixed property would also forbid ever removing the step.
func (k *keyedAttempt) checkCodec(ctx context.Context) error {
	stored, err := worker.OpenList(ctx, k.task, "codec", worker.StringCodec())
	if err != nil {
		return err
	}
	own := k.stage.Keyed.StateCodec
	for _, name := range stored.Items {
		if name != own {
			return worker.Fatal(fmt.Errorf("its state was stored with the codec %q, and this revision has %q; "+
				"go back to that codec, or give the step another name to start it anew", name, own))
		}
	}
	stored.Items = []string{own}
	return nil
}

func (k *keyedAttempt) addRecord(ctx context.Context, r record) error {
	k.records.add(r.data)
	return k.add(ctx, &k.recordSlots, r.key)
}

// add puts the key's slot on one of the batch's lists, and sends the batch if that fills it.
func (k *keyedAttempt) add(ctx context.Context, list *[]byte, key string) error {
	slot, isLent := k.slots[key]
	if !isLent {
		state, found, err := k.states.Get(key)
		if err == nil && !found && k.timed.Len() > 0 {
			state, found, err = k.timed.Get(key)
		}
		if err != nil {
			return err
		}
		if !found && k.newStates.layout == jsonArray {
			state = []byte(emptyState)
		}
		slot = uint32(len(k.lent))
		k.slots[key], k.lent, k.lentBytes = slot, append(k.lent, key), k.lentBytes+len(key)+len(state)
		k.newKeys.add([]byte(key))
		k.newStates.add(state)
	}
	*list = le.AppendUint32(*list, slot)
	if k.size++; k.size >= k.want || len(k.records.data)+len(k.newStates.data) >= maxBatchBytes {
		return k.flush(ctx)
	}
	if k.size == 1 {
		return k.lingering.After(linger)
	}
	return nil
}

// flush has Python handle the open batch, and passes on what it makes.
func (k *keyedAttempt) flush(ctx context.Context) error {
	if k.size == 0 {
		return nil
	}
	k.lingering.Cancel()
	r, err := k.process.call(ctx, request{Op: "process", Operator: k.stage.Name},
		k.newKeys.take(), k.newStates.take(), k.recordSlots, k.records.take(), k.firedSlots, k.endingSlots)
	if err != nil {
		return err
	}
	k.recordSlots, k.firedSlots, k.endingSlots = k.recordSlots[:0], k.firedSlots[:0], k.endingSlots[:0]
	k.size, k.want = 0, r.Want
	r.count(k.task, (*worker.Counter).Add)
	if err := k.changeTimers(r.Timers); err != nil {
		return err
	}
	if k.made, err = k.stage.appendRecords(k.made[:0], r); err != nil {
		return err
	}
	for _, made := range k.made {
		if err := k.out.Emit(ctx, made); err != nil {
			return err
		}
	}
	// Only the map knows when a key expires, so under an expiry no key stays lent beyond its batch.
	if k.stage.Keyed.Expiry > 0 || len(k.lent) >= maxLentKeys || k.lentBytes >= maxLentBytes {
		return k.takeStateBack(ctx)
	}
	return nil
}

func (k *keyedAttempt) changeTimers(changes map[uint32]*seconds) (err error) {
	for slot, after := range changes {
		switch {
		case k.timers == nil || int(slot) >= len(k.lent):
			return errMalformed
		case after == nil:
			err = k.timers.Cancel(k.lent[slot])
		default:
			err = k.timers.After(k.lent[slot], after.duration())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// takeStateBack stores the state of all lent keys. No batch may be open.
func (k *keyedAttempt) takeStateBack(ctx context.Context) error {
	if len(k.lent) == 0 {
		return nil
	}
	r, err := k.process.call(ctx, request{Op: "save", Operator: k.stage.Name})
	if err != nil {
		return err
	}
	data, err := r.part()
	if err != nil {
		return err
	}
	states, err := cut(data, len(k.lent))
	if err != nil {
		return err
	}
	for slot, state := range states {
		if data[0] == jsonArray && string(state) == emptyState {
			state = nil
		}
		if err := k.store(k.lent[slot], state); err != nil {
			return err
		}
	}
	clear(k.slots)
	k.lent, k.lentBytes = k.lent[:0], 0
	return nil
}

// store puts a key's state into the map where it belongs, or into none if it is empty.
func (k *keyedAttempt) store(key string, state []byte) error {
	into, other := k.states, k.timed
	if k.timers != nil && k.stage.Keyed.Expiry > 0 {
		if _, pending, err := k.timers.Get(key); err != nil {
			return err
		} else if pending {
			into, other = other, into
		}
	}
	if err := other.Delete(key); err != nil {
		return err
	}
	if len(state) == 0 {
		return into.Delete(key)
	}
	return into.Put(key, state)
}

// end handles the timers that the end of input has fired, and then calls on_end for every key that has state.
func (k *keyedAttempt) end(ctx context.Context) error {
	if err := k.flush(ctx); err != nil || !k.stage.Keyed.Ends {
		return err
	}
	if err := k.takeStateBack(ctx); err != nil {
		return err
	}
	ending := func(key string, _ []byte) error { return k.add(ctx, &k.endingSlots, key) }
	// No timer is pending now, so keys move only from timed to states, and none is visited twice.
	for _, states := range []*worker.Map[[]byte]{k.states, k.timed} {
		if err := states.Each(ending); err != nil {
			return err
		}
	}
	return k.flush(ctx)
}
