package worker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// heldRecord is a record that [AddBatch] or [AddCalls] has taken and not yet passed on. Checkpoints
// store it as JSON, so its fields keep their names.
type heldRecord struct {
	// Order is its place among the subtask's held records.
	Order  int    `json:"order"`
	Record []byte `json:"record"`
	// Arrived is in nanoseconds since 1970. Only a batch sets it.
	Arrived int64 `json:"arrived,omitempty"`

	key   string
	keyed bool
}

// heldStore keeps an operator's held records in its checkpoints. A record with a key is stored under
// that key. Otherwise a rescale could hand it to a subtask that does not own the key's state, and
// newer records of the key would overtake it.
type heldStore struct {
	unkeyed *List[heldRecord]
	keyed   *Map[[]heldRecord]
	keys    []string // those in keyed
}

// openHeld returns the store, and the records that it has restored, in their order.
func openHeld(ctx context.Context, t *Task) (s *heldStore, restored []heldRecord, err error) {
	s = &heldStore{}
	if s.unkeyed, err = OpenList(ctx, t, "held", JSONCodec[heldRecord]()); err != nil {
		return nil, nil, err
	}
	if s.keyed, err = OpenMap(ctx, t, "held-by-key", JSONCodec[[]heldRecord]()); err != nil {
		return nil, nil, err
	}
	restored = slices.Clone(s.unkeyed.Items)
	err = s.keyed.Each(func(key string, records []heldRecord) error {
		s.keys = append(s.keys, key)
		for _, r := range records {
			r.key, r.keyed = key, true
			restored = append(restored, r)
		}
		return nil
	})
	slices.SortStableFunc(restored, func(a, b heldRecord) int { return cmp.Compare(a.Order, b.Order) })
	return s, restored, err
}

// save replaces what the store holds. Call it from Snapshot.
func (s *heldStore) save(records []heldRecord) error {
	for _, key := range s.keys {
		if err := s.keyed.Delete(key); err != nil {
			return err
		}
	}
	s.keys, s.unkeyed.Items = nil, nil
	byKey := map[string][]heldRecord{}
	for i, r := range records {
		if r.Order = i; r.keyed {
			byKey[r.key] = append(byKey[r.key], r)
		} else {
			s.unkeyed.Items = append(s.unkeyed.Items, r)
		}
	}
	for key, records := range byKey {
		if err := s.keyed.Put(key, records); err != nil {
			return err
		}
		s.keys = append(s.keys, key)
	}
	return nil
}

func encodeHeld[T any](codec Codec[T], record T) ([]byte, error) {
	encoded, err := codec.Append(nil, record)
	if err != nil {
		return nil, fmt.Errorf("encode a record for the checkpoint: %w", err)
	}
	return encoded, nil
}

func decodeHeld[T any](codec Codec[T], r heldRecord) (T, error) {
	record, err := codec.Decode(r.Record)
	if err != nil {
		return record, fmt.Errorf("decode a record that the checkpoint holds: %w", err)
	}
	return record, nil
}
