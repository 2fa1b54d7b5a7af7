package worker_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

func joined(batches worker.Stream[[]string]) worker.Stream[string] {
	return worker.AddMap(batches, "join", func(batch []string) string { return strings.Join(batch, "") })
}

func TestABatchEndsBySizeByTimeOrWithTheInput(t *testing.T) {
	t.Parallel()
	h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		return joined(worker.AddBatch(in, "batch", 3, time.Minute, texts))
	})
	h.Send("a", "b", "c", "d")
	expect(t, h.Records(), "abc")
	h.Advance(time.Minute - 1)
	h.Send("e")
	h.Checkpoint()
	h.Crash()
	expect(t, h.Records(), "abc")
	h.Advance(1)
	expect(t, h.Records(), "abc", "de")
	h.Crash() // the batch is back, and overdue
	expect(t, h.Records(), "abc", "de")
	h.Send("f")
	h.Finish()
	expect(t, h.Committed(), "abc", "de", "f")
}

func TestBatchedRecordsMoveWithTheirKeys(t *testing.T) {
	t.Parallel()
	store := worker.Operator[[]string, string]{
		Open: func(ctx context.Context, t *worker.Task, out *worker.Output[string]) (worker.Handler[[]string], error) {
			seen, err := worker.OpenMap(ctx, t, "seen", numbers) // refuses the keys of other subtasks
			return worker.Handler[[]string]{Process: func(ctx context.Context, batch []string) (err error) {
				if len(batch) > 20 {
					return errors.New("the batch is too large")
				}
				for _, key := range batch {
					err = errors.Join(err, seen.Put(key, 1), out.Emit(ctx, key))
				}
				return err
			}}, err
		},
	}
	h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		return worker.Add(worker.AddBatch(in.KeyBy(itself, texts), "batch", 20, 0, texts), "store", store)
	})
	var keys []string
	for i := range 55 {
		keys = append(keys, strconv.Itoa(i))
	}
	h.Send(keys[:19]...)
	h.Rescale("batch", 7)
	h.Send(keys[19:45]...)
	expect(t, h.Records())
	h.Rescale("batch", 1)
	if n := len(h.Records()); n != 40 {
		t.Fatalf("%d of 45 records have left in batches of 20", n)
	}
	h.Send(keys[45:]...)
	h.Rescale("batch", 3)
	h.Finish()
	expect(t, sorted(h.Committed()), slices.Sorted(slices.Values(keys))...)
}

func TestAFailedBatchIsNotBlamedOnItsLastRecord(t *testing.T) {
	t.Parallel()
	h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		return worker.Add(worker.AddBatch(in.KeyBy(itself, texts), "batch", 2, 0, texts), "write",
			each(func(context.Context, []string, *worker.Output[string]) error { return errors.New("refused") }))
	})
	expectError(t, h.Failure(func() { h.Send("a", "b") }), `operator "write": refused`)
}
