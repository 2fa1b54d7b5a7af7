package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

type (
	textOutput  = *worker.Output[string]
	textHandler = worker.Handler[string]
)

// startKeyed runs an operator named "op" that is keyed by its records.
func startKeyed(
	t *testing.T,
	open func(context.Context, *worker.Task, textOutput) (textHandler, error),
) *workertest.Operator[string, string] {
	t.Helper()
	return workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		return worker.Add(in.KeyBy(itself, texts), "op", worker.Operator[string, string]{Parallelism: 2, Open: open})
	})
}

func TestARepeatIsDroppedForOneLifetime(t *testing.T) {
	t.Parallel()
	h := startKeyed(t, func(ctx context.Context, task *worker.Task, out textOutput) (textHandler, error) {
		seen, err := worker.OpenExpiringMap(ctx, task, "seen", texts, time.Hour)
		return textHandler{
			Process: func(ctx context.Context, id string) error {
				if _, repeat, err := seen.Get(id); repeat || err != nil {
					return err
				}
				return errors.Join(seen.Put(id, ""), out.Emit(ctx, id))
			},
			End: func(ctx context.Context) error {
				return seen.Each(func(id, _ string) error { return out.Emit(ctx, "left "+id) })
			},
		}, err
	})
	h.Send("a", "a")
	h.Advance(30 * time.Minute)
	h.Send("b", "a")
	h.Rescale("op", 3)
	h.Advance(30*time.Minute - 1)
	h.Send("a", "b")
	h.Checkpoint()
	expect(t, h.Records(), "a", "b")
	h.Advance(1)
	h.Crash()
	h.Send("a", "b")
	expect(t, h.Records(), "a", "b", "a")
	h.Advance(30 * time.Minute)
	h.Finish()
	expect(t, h.Committed(), "a", "b", "a", "left a")
}

func TestASubtasksTimerFlushesItemsWhereverARescalePutsThem(t *testing.T) {
	t.Parallel()
	h := startKeyed(t, func(ctx context.Context, task *worker.Task, out textOutput) (textHandler, error) {
		buffer, listErr := worker.OpenList(ctx, task, "buffer", texts)
		flush, err := worker.OpenTimer(ctx, task, "flush", func(ctx context.Context, _ time.Time) (err error) {
			for _, item := range buffer.Items {
				err = errors.Join(err, out.Emit(ctx, item))
			}
			buffer.Items = nil
			return err
		})
		return textHandler{Process: func(_ context.Context, item string) error {
			buffer.Items = append(buffer.Items, item)
			return flush.After(5 * time.Second)
		}}, errors.Join(listErr, err)
	})
	h.Send("x", "x", "x", "x")
	h.Rescale("op", 4)
	h.Advance(5*time.Second - 1)
	expect(t, h.Records())
	h.Advance(1)
	expect(t, h.Records(), "x", "x", "x", "x")
}

func TestAUnionListGivesEverySubtaskAllItems(t *testing.T) {
	t.Parallel()
	h := startKeyed(t, func(ctx context.Context, task *worker.Task, out textOutput) (textHandler, error) {
		own, all, err := worker.OpenUnionList(ctx, task, "items", texts)
		if err == nil && task.Index == 0 {
			own.Items = all
		}
		return textHandler{
			Process: func(_ context.Context, item string) error { own.Items = append(own.Items, item); return nil },
			End:     func(ctx context.Context) error { return out.Emit(ctx, strings.Join(sorted(all), "")) },
		}, err
	})
	h.Send("a", "b", "c", "d", "e")
	h.Rescale("op", 3)
	h.Send("f")
	h.Checkpoint()
	h.Crash()
	h.Finish()
	expect(t, h.Committed(), "abcdef", "abcdef", "abcdef")
}

func TestBroadcastRulesReachNewSubtasksAndChangeOnlyForAll(t *testing.T) {
	t.Parallel()
	h, job := workertest.New(t), worker.NewJob(worker.JobSpec{Name: "j"})
	words, keyed := workertest.AddInput[string](h, job, "words")
	rules, all := workertest.AddInput[int64](h, job, "rules")
	open := func(ctx context.Context, task *worker.Task, out textOutput) (textHandler, error) {
		known, err := worker.OpenBroadcastMap(ctx, task, "rules", texts)
		if err != nil {
			return textHandler{}, err
		}
		learn := func(_ context.Context, n int64) error { return known.Put(strconv.FormatInt(n, 10), "") }
		return textHandler{Process: func(ctx context.Context, word string) error {
			if word == "change" {
				return known.Delete("1")
			}
			return out.Emit(ctx, fmt.Sprint(word, known.Len()))
		}}, errors.Join(known.Put("default", ""), worker.OnBroadcast(task, learn))
	}
	both := worker.WithBroadcast(keyed.KeyBy(itself, texts), all, numbers)
	out := workertest.AddOutput(
		worker.Add(both, "op", worker.Operator[string, string]{Parallelism: 2, Open: open}),
		"out",
	)
	h.Start(job)
	rules.Send(1, 2, 3)
	h.Rescale("op", 5)
	words.Send("a", "b", "c", "d", "e", "f")
	expect(t, sorted(out.Records()), "a4", "b4", "c4", "d4", "e4", "f4")
	expectError(t, h.Failure(func() { words.Send("change") }), `state "rules"`, "is changed in this subtask alone")
}
