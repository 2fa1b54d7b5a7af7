package leader

import (
	"context"
	"sync"

	"github.com/coordd/coordd/internal/wait"
)

// turns is a lock for each name, which a caller can stop waiting for. The zero value has none taken.
type turns struct {
	taken    sync.Map
	released wait.Signal
}

// take returns once nobody else has the name, or fails when ctx ends.
func (t *turns) take(ctx context.Context, name string) (release func(), err error) {
	err = t.released.Await(ctx, func() bool {
		_, busy := t.taken.LoadOrStore(name, nil)
		return !busy
	})
	if err != nil {
		return nil, err
	}
	return func() {
		t.taken.Delete(name)
		t.released.Fire()
	}, nil
}
