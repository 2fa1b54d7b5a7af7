package worker_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

var (
	texts   = worker.StringCodec()
	numbers = worker.Int64Codec()
)

func itself(s string) string { return s }

func expect[T any](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func sorted(records []string) []string { return slices.Sorted(slices.Values(records)) }

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

// each returns an operator that calls process for each record.
func each[I, O any](process func(context.Context, I, *worker.Output[O]) error) worker.Operator[I, O] {
	return worker.Operator[I, O]{
		Open: func(_ context.Context, _ *worker.Task, out *worker.Output[O]) (worker.Handler[I], error) {
			return worker.Handler[I]{Process: func(ctx context.Context, r I) error { return process(ctx, r, out) }}, nil
		},
	}
}

func TestMapFilterAndFlatMap(t *testing.T) {
	t.Parallel()
	h := workertest.StartOperator(t, func(lines worker.Stream[string]) worker.Stream[string] {
		words := worker.AddFlatMap(lines, "words", strings.Fields)
		long := worker.AddFilter(words.KeyBy(itself, texts), "long", func(w string) bool { return len(w) > 1 })
		return worker.AddMap(long, "upper", strings.ToUpper)
	})
	h.Send("a bb ccc", "", "dd")
	expect(t, h.Records(), "BB", "CCC", "DD")
}

func TestRejectedRecordsGoToAnotherSinkOnce(t *testing.T) {
	t.Parallel()
	var chained, keyed *workertest.Output[worker.Rejected[string]]
	h := workertest.StartOperator(t, func(lines worker.Stream[string]) worker.Stream[int] {
		_, bad := worker.AddTryMap(lines.KeyBy(itself, texts), "parse-keyed", strconv.Atoi)
		keyed = workertest.AddOutput(bad, "keyed-rejects")
		good, bad := worker.AddTryMap(lines, "parse", strconv.Atoi)
		byError := func(r worker.Rejected[string]) string { return r.Error }
		chained = workertest.AddOutput(bad.KeyBy(byError, worker.JSONCodec[worker.Rejected[string]]()), "rejects")
		return good
	})
	h.Send("1")
	h.Checkpoint()
	h.Send("x", "3")
	h.Crash()
	h.Finish()
	const reason = `strconv.Atoi: parsing "x": invalid syntax`
	expect(t, h.Committed(), 1, 3)
	expect(t, keyed.Committed(), worker.Rejected[string]{Record: "x", Error: reason, Key: "x"})
	expect(t, chained.Committed(),
		worker.Rejected[string]{Record: "x", Error: reason, Split: "input", Position: []byte("2")})
}

func TestAnErrorOrPanicNamesItsOperatorAndRecord(t *testing.T) {
	t.Parallel()
	errBad := errors.New("a bad record")
	failing := each(func(_ context.Context, r string, _ *worker.Output[string]) error {
		switch r {
		case "error":
			return errBad
		case "panic":
			panic(errBad)
		}
		return nil
	})
	for _, how := range []string{"error", "panic"} {
		for where, want := range map[string]string{
			"chained": `operator "check": split "input", record 1 between the positions "1" and "2": `,
			"keyed":   `operator "check": key "` + how + `": `,
		} {
			t.Run(how+"-"+where, func(t *testing.T) {
				t.Parallel()
				h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
					if where == "keyed" {
						in = in.KeyBy(itself, texts)
					}
					return worker.Add(worker.AddMap(in, "before", strings.ToLower), "check", failing)
				})
				expectError(t, h.Failure(func() { h.Send("fine", how) }), want, errBad.Error())
			})
		}
	}
}

func TestMistakesInADeclarationAreReported(t *testing.T) {
	t.Parallel()
	pass := each(func(context.Context, string, *worker.Output[string]) error { return nil })
	for want, declare := range map[string]func(in worker.Stream[string]){
		"it needs a function":          func(in worker.Stream[string]) { worker.AddMap[string, int](in, "m", nil) },
		"a size of at least 1":         func(in worker.Stream[string]) { worker.AddBatch(in, "b", 0, 0, texts) },
		"a Limit from 1":               func(in worker.Stream[string]) { worker.AddCalls(in, "c", worker.Calls[string, int]{}) },
		"a source has no side outputs": func(in worker.Stream[string]) { worker.SideOutput[int](in, "s") },
		`side output name "" is invalid`: func(in worker.Stream[string]) {
			worker.SideOutput[int](worker.Add(in, "p", pass), "")
		},
		"declared with two types": func(in worker.Stream[string]) {
			out := worker.Add(in, "p", pass)
			worker.SideOutput[int](out, "s")
			worker.SideOutput[bool](out, "s")
		},
		`each must be keyed, and "input" is not`: func(in worker.Stream[string]) {
			worker.Add(worker.WithBroadcast(in, worker.Add(in, "p", pass), texts), "q", pass)
		},
		"needs a codec": func(in worker.Stream[string]) {
			worker.WithBroadcast(in.KeyBy(itself, texts), in, worker.Codec[string]{})
		},
	} {
		job := worker.NewJob(worker.JobSpec{Name: "j"})
		_, in := workertest.AddInput[string](workertest.New(t), job, "input")
		declare(in)
		ended, end := context.WithCancel(t.Context())
		end() // so that a job with no mistake would not look for a cluster
		expectError(t, job.Run(ended, worker.Config{Addrs: []string{"in-process.invalid:0"}}), want)
	}
}

func TestMistakesInOpenFailTheJob(t *testing.T) {
	t.Parallel()
	onText := func(context.Context, string) error { return nil }
	for want, open := range map[string]func(*worker.Task) error{
		"did not call OnBroadcast": func(*worker.Task) error { return nil },
		"has no broadcast input with that type": func(t *worker.Task) error {
			return worker.OnBroadcast(t, func(context.Context, int) error { return nil })
		},
		"OnBroadcast twice": func(t *worker.Task) error {
			return errors.Join(worker.OnBroadcast(t, onText), worker.OnBroadcast(t, onText))
		},
		"no call of SideOutput declares": func(t *worker.Task) error { _, err := worker.OpenSide[int](t, "typo"); return err },
		"for bool, and SideOutput declares it for int": func(t *worker.Task) error {
			_, err := worker.OpenSide[bool](t, "side")
			return err
		},
	} {
		h, job := workertest.New(t), worker.NewJob(worker.JobSpec{Name: "j"})
		_, in := workertest.AddInput[string](h, job, "input")
		_, rules := workertest.AddInput[string](h, job, "rules")
		out := worker.Add(worker.WithBroadcast(in.KeyBy(itself, texts), rules, texts), "op", worker.Sink[string]{
			Open: func(_ context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[string], error) {
				return worker.Handler[string]{Process: onText}, open(t)
			},
		})
		worker.SideOutput[int](out, "side")
		expectError(t, h.Failure(func() { h.Start(job) }), want)
	}
}

func TestEverySubtaskGetsEachBroadcastRecordOnce(t *testing.T) {
	t.Parallel()
	h, job := workertest.New(t), worker.NewJob(worker.JobSpec{Name: "j"})
	words, keyed := workertest.AddInput[string](h, job, "words")
	rules, all := workertest.AddInput[int64](h, job, "rules")
	open := func(_ context.Context, t *worker.Task, out *worker.Output[string]) (worker.Handler[string], error) {
		return worker.Handler[string]{
				Process: out.Emit,
			}, worker.OnBroadcast(
				t,
				func(ctx context.Context, n int64) error {
					return out.Emit(ctx, strconv.Itoa(int(n))+"@"+strconv.Itoa(t.Index))
				},
			)
	}
	both := worker.WithBroadcast(keyed.KeyBy(itself, texts), all, numbers)
	out := workertest.AddOutput(
		worker.Add(both, "op", worker.Operator[string, string]{Parallelism: 2, Open: open}),
		"out",
	)
	h.Start(job)
	rules.Send(1)
	words.Send("a")
	h.Rescale("op", 3)
	rules.Send(2)
	h.Crash()
	h.Finish()
	expect(t, sorted(out.Committed()), "1@0", "1@1", "2@0", "2@1", "2@2", "a")
}

func TestFlushEmitsAheadOfTheBarrier(t *testing.T) {
	t.Parallel()
	holder := worker.Operator[string, string]{
		Open: func(_ context.Context, _ *worker.Task, out *worker.Output[string]) (worker.Handler[string], error) {
			var held string
			return worker.Handler[string]{
				Process: func(_ context.Context, r string) error { held += r; return nil },
				Flush: func(ctx context.Context) (err error) {
					if held != "" {
						held, err = "", out.Emit(ctx, held)
					}
					return err
				},
			}, nil
		},
	}
	h := workertest.StartOperator(t, func(in worker.Stream[string]) worker.Stream[string] {
		return worker.Add(worker.Add(in, "first", holder), "second", holder).KeyBy(itself, texts)
	})
	h.Send("a", "b")
	h.Checkpoint()
	expect(t, h.Committed(), "ab")
	h.Send("c")
	h.Finish()
	expect(t, h.Committed(), "ab", "c")
}
