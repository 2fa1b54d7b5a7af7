package main

import (
	"context"
	"fmt"

	"github.com/coordd/coordd/worker"
)

// openCounter starts one attempt of a counting subtask. The map holds the counts of its words as of
// the restored checkpoint, and the readers go back to the same point.
func openCounter(ctx context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[string], error) {
	counts, err := worker.OpenMap(ctx, t, "counts", worker.Int64Codec())
	if err != nil {
		return worker.Handler[string]{}, err
	}
	wait := throttle(*wordRate)
	var result []byte

	return worker.Handler[string]{
		Process: func(ctx context.Context, word string) error {
			if err := wait(ctx); err != nil {
				return err
			}
			n, _, err := counts.Get(word)
			if err != nil {
				return err
			}
			return counts.Put(word, n+1)
		},
		End: func(context.Context) error {
			result = []byte{}
			return counts.Each(func(word string, n int64) error {
				result = fmt.Appendf(result, "%s\t%d\n", word, n)
				return nil
			})
		},
		// Only the final checkpoint, which follows End, has anything to commit.
		Snapshot: func(_ context.Context, s *worker.Snapshot) error {
			if result != nil {
				s.Prepare(func(context.Context) ([]byte, error) { return stage(t.AttemptID, result) })
			}
			return nil
		},
	}, nil
}
