package task_test

import (
	"context"
	"testing"

	"github.com/coordd/coordd/worker"
)

func TestASnapshotWithNothingToPrepareWaitsForEarlierWork(t *testing.T) {
	release := make(chan struct{})
	s, r := chain(t, committing(sink(handler{Snapshot: func(_ context.Context, snap *worker.Snapshot) error {
		if snap.ID == 1 {
			snap.Prepare(func(ctx context.Context) ([]byte, error) {
				select {
				case <-release:
				case <-ctx.Done():
				}
				return []byte("c"), ctx.Err()
			})
		}
		return nil
	}})))
	s.send(trigger(1, regular, 1), trigger(2, regular, 1), assign(1, "a"))
	r.reader().emit("x")
	s.assertNoAck()
	close(release)
	s.ack(1, 1)
	assertEqual(t, "committables", tags(part(s.ack(1, 2), "sink").Committables), "1:c")
}
