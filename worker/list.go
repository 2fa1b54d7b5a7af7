package worker

import (
	"context"
	"fmt"
)

// List is state that belongs to a subtask rather than to a key. When the parallelism changes, the
// items of all subtasks are dealt out among the new ones, so each item must stand by itself.
type List[V any] struct {
	// Items is yours to change from the handler's callbacks. Every snapshot stores all of it, just
	// after [Handler.Snapshot], so keep it small.
	Items []V
}

// OpenList returns the subtask's list of that name, as of the restored checkpoint. Call it from
// Open, once for each name. A list that an attempt does not open is kept as it is.
func OpenList[V any](ctx context.Context, t *Task, name string, codec Codec[V]) (*List[V], error) {
	if codec.Append == nil || codec.Decode == nil {
		return nil, Fatal(fmt.Errorf("list %q needs a codec", name))
	}
	list := &List[V]{}
	stored, err := t.subtask.OpenList(ctx, name, func() ([][]byte, error) {
		encoded := make([][]byte, len(list.Items))
		for i, item := range list.Items {
			var err error
			if encoded[i], err = codec.Append(nil, item); err != nil {
				return nil, fmt.Errorf("encode item %d: %w", i, err)
			}
		}
		return encoded, nil
	})
	if err != nil {
		return nil, fatalIfLasting(err)
	}
	for i, encoded := range stored {
		item, err := codec.Decode(encoded)
		if err != nil {
			return nil, fmt.Errorf("list %q: decode item %d: %w", name, i, err)
		}
		list.Items = append(list.Items, item)
	}
	return list, nil
}

// maxUnionSubtasks bounds the parallelism of an operator with a union list. A restore costs its square.
const maxUnionSubtasks = 1024

// OpenUnionList is like [OpenList], for a list that is not dealt out. After every restore, at any
// parallelism, each subtask gets all the items that any subtask had. Its own list starts empty: add to
// it the items that this subtask is to keep, or they are gone from the next checkpoint.
//
// The operator may have up to 1,024 subtasks, and the cluster must write format 2.
func OpenUnionList[V any](
	ctx context.Context,
	t *Task,
	name string,
	codec Codec[V],
) (own *List[V], all []V, err error) {
	if t.Parallelism > maxUnionSubtasks {
		return nil, nil, Fatal(
			fmt.Errorf("union list %q allows %d subtasks, and the operator has %d; use a list or a map",
				name, maxUnionSubtasks, t.Parallelism),
		)
	}
	if err := t.state.DeclareUnion(name); err != nil {
		return nil, nil, Fatal(err)
	}
	if own, err = OpenList(ctx, t, name, codec); err != nil {
		return nil, nil, err
	}
	all, own.Items = own.Items, nil
	return own, all, nil
}
