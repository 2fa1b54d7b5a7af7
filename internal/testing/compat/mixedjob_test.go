package compat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/coordd/coordd/worker"
)

// The job "mixed" has every kind of state, input and setting that format 2 adds. Each of its splits has a hundred
// numbers, and it was stored with the split orders in storedOrders.
const (
	mixedKeys   = 7
	mixedLeaves = "a slot in another system"
	splitLength = 100
	// lifetime and farFuture keep the stored entries and timers from running out, whenever the test runs.
	lifetime = 200 * 365 * 24 * time.Hour
)

var farFuture = time.Date(2250, 1, 2, 3, 4, 5, 6, time.UTC)

var mixedSplits = []worker.Split{
	{ID: "finished", Data: []byte("0")},
	{ID: "paused", Data: []byte("100"), Endless: true},
	{ID: "jumps", Data: []byte("200"), Endless: true},
	{ID: "skipped", Data: []byte("300"), Endless: true},
	{ID: "moved", Data: []byte("400"), Endless: true},
	{ID: "child", Data: []byte("500"), After: []string{"paused"}},
}

// mixedJob is one run of the job.
type mixedJob struct {
	outcome
	// writing stops each endless split in its middle, and leaves the commits unconfirmed.
	writing bool
	// reached holds the ids of the splits that have stopped or ended.
	reached sync.Map
}

func newMixedJob() *mixedJob { return &mixedJob{outcome: outcome{marks: map[string]uint64{}}} }

// want returns the output of the whole job, if it ends at that parallelism.
func (m *mixedJob) want(parallelism int) (lines []string, numbers uint64) {
	var sums [mixedKeys]int
	for n := range len(mixedSplits) * splitLength {
		if jumped, skipped, moved := 260 <= n && n < 290, 350 <= n && n < 400, 450 <= n && n < 470; jumped || skipped ||
			moved {
			continue
		}
		numbers, sums[n%mixedKeys] = numbers+1, sums[n%mixedKeys]+n
		lines = append(lines, fmt.Sprint("held:", n), fmt.Sprint("side:", n))
	}
	for key, sum := range sums {
		lines = append(lines, fmt.Sprintf("sum:%d:%d", key, sum),
			fmt.Sprintf("timer:%d:%d", key, farFuture.UnixNano()+int64(key)))
	}
	for range parallelism {
		lines = append(lines, "rule:tax", "union:100,200,300,400", fmt.Sprint("wake:", farFuture.UnixNano()))
	}
	return lines, numbers
}

func (m *mixedJob) declare(fromSavepoint string, parallelism int) *worker.Job {
	job := worker.NewJob(worker.JobSpec{
		Name: "mixed", Interval: 50 * time.Millisecond, FromSavepoint: fromSavepoint, MaxFailures: new(0),
		CommitTimeout: time.Hour, DiscoverTimeout: 2 * time.Hour, WorkerTimeout: 14 * time.Second,
	})
	rules := worker.AddSource(job, "rules", worker.Source[string]{
		Discover: m.discover([]worker.Split{{ID: "rules"}}),
		Read: func(ctx context.Context, r *worker.Reader[string]) error {
			defer m.reached.Store(r.Split.ID, true)
			if !m.writing {
				return nil // So the rule can come only from the broadcast state.
			}
			return r.Emit(ctx, []byte("end"), "tax")
		},
	})
	numbers := worker.AddSource(job, "numbers", worker.Source[int64]{Discover: m.discover(mixedSplits), Read: m.read})
	keyed := numbers.KeyBy(mixedKey, worker.Int64Codec())
	tally := worker.Add(worker.WithBroadcast(keyed, rules, worker.StringCodec()), "tally",
		worker.Operator[int64, string]{Parallelism: parallelism, Open: m.openTally})
	m.collect(tally, "main")
	m.collect(worker.SideOutput[string](tally, "each"), "side")

	// This batch never fills, so the checkpoints hold its records.
	batches := worker.AddBatch(keyed, "batch", 1000, lifetime, worker.Int64Codec())
	m.collect(worker.AddFlatMap(batches, "unbatch", func(batch []int64) (lines []string) {
		for _, n := range batch {
			lines = append(lines, fmt.Sprint("held:", n))
		}
		return lines
	}), "held")
	return job
}

func mixedKey(n int64) string { return fmt.Sprint(n % mixedKeys) }

func (m *mixedJob) discover(splits []worker.Split) func(context.Context) ([]worker.Split, error) {
	return func(context.Context) ([]worker.Split, error) {
		if !m.writing {
			return nil, nil // So the splits can come only from the enumerator's state.
		}
		return splits, nil
	}
}

func (m *mixedJob) read(ctx context.Context, r *worker.Reader[int64]) error {
	first, _ := strconv.ParseInt(string(r.Split.Data), 10, 64)
	n, _ := strconv.ParseInt(string(r.Start), 10, 64)
	for n = max(n, first); n < first+splitLength; n++ {
		if m.writing && r.Split.Endless && n >= first+splitLength/2 {
			m.reached.Store(r.Split.ID, true)
			<-ctx.Done()
			return ctx.Err()
		}
		if err := r.Emit(ctx, strconv.AppendInt(nil, n+1, 10), n); err != nil {
			return err
		}
	}
	m.reached.Store(r.Split.ID, true)
	return nil
}

// openTally sets its timers, rules and union items only while the fixture is written.
func (m *mixedJob) openTally(
	ctx context.Context,
	t *worker.Task,
	out *worker.Output[string],
) (worker.Handler[int64], error) {
	sums, sumsErr := worker.OpenExpiringMap(ctx, t, "sums", worker.Int64Codec(), lifetime)
	rules, rulesErr := worker.OpenBroadcastMap(ctx, t, "rules", worker.StringCodec())
	own, all, unionErr := worker.OpenUnionList(ctx, t, "hundreds", worker.Int64Codec())
	side, sideErr := worker.OpenSide[string](t, "each")
	timers, timersErr := worker.OpenTimers(ctx, t, "timers", func(ctx context.Context, key string, at time.Time) error {
		return out.Emit(ctx, fmt.Sprintf("timer:%s:%d", key, at.UnixNano()))
	})
	wake, wakeErr := worker.OpenTimer(ctx, t, "wake", func(ctx context.Context, at time.Time) error {
		return out.Emit(ctx, fmt.Sprint("wake:", at.UnixNano()))
	})
	broadcastErr := worker.OnBroadcast(t, func(_ context.Context, rule string) error {
		return errors.Join(rules.Put("rule", rule), wake.Set(farFuture))
	})
	if err := errors.Join(sumsErr, rulesErr, unionErr, sideErr, timersErr, wakeErr, broadcastErr); err != nil {
		return worker.Handler[int64]{}, err
	}
	slices.Sort(all)
	for i := t.Index; i < len(all); i += t.Parallelism {
		own.Items = append(own.Items, all[i])
	}
	if m.writing {
		t.LeavesBehind(mixedLeaves)
	}
	counter := t.Counter("numbers")
	return worker.Handler[int64]{
		Process: func(ctx context.Context, n int64) error {
			counter.Add(1)
			sum, _, err := sums.Get(mixedKey(n))
			if m.writing {
				err = errors.Join(err, timers.Set(mixedKey(n), farFuture.Add(time.Duration(n%mixedKeys))))
				if n > 0 && n%splitLength == 0 {
					own.Items = append(own.Items, n)
				}
			}
			return errors.Join(err, sums.Put(mixedKey(n), sum+n), side.Emit(ctx, fmt.Sprint("side:", n)))
		},
		End: func(ctx context.Context) error {
			rule, _, err := rules.Get("rule")
			union, separator := "union", ":"
			for _, n := range all {
				union, separator = fmt.Sprint(union, separator, n), ","
			}
			return errors.Join(err, out.Emit(ctx, "rule:"+rule), out.Emit(ctx, union),
				sums.Each(func(key string, sum int64) error {
					return out.Emit(ctx, fmt.Sprintf("sum:%s:%d", key, sum))
				}))
		},
	}, nil
}

// collect commits a stream's lines to the outcome.
func (m *mixedJob) collect(in worker.Stream[string], name string) {
	open := func(context.Context, *worker.Task, *worker.Output[struct{}]) (worker.Handler[string], error) {
		var lines []byte
		return worker.Handler[string]{
			Process: func(_ context.Context, line string) error {
				lines = append(append(lines, line...), ' ')
				return nil
			},
			Snapshot: func(_ context.Context, s *worker.Snapshot) error {
				if batch := lines; batch != nil {
					s.Prepare(func(context.Context) ([]byte, error) { return batch, nil })
				}
				lines = nil
				return nil
			},
		}, nil
	}
	sink := worker.Sink[string]{Open: open, Commit: m.commit}
	if m.writing {
		sink.Commit = func(context.Context, *worker.Commit) error { return errors.New("left unconfirmed") }
	}
	worker.Add(in, name, sink)
}

// watchJob lists the splits again and again, and passes on the id of each that it reads. firsts gets what each
// discovery is told by FirstDiscovery.
func watchJob(splits []string, read chan<- string, firsts *sync.Map) *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: "watch", Interval: 50 * time.Millisecond})
	worker.AddSource(job, "watch", worker.Source[int]{
		Every: 50 * time.Millisecond, Forget: true,
		Discover: func(ctx context.Context) (listed []worker.Split, _ error) {
			first, _ := worker.FirstDiscovery(ctx)
			firsts.Store(first, true)
			for i, id := range splits {
				listed = append(listed, worker.Split{ID: id, After: splits[:i]})
			}
			return listed, nil
		},
		Read: func(ctx context.Context, r *worker.Reader[int]) error {
			select {
			case read <- r.Split.ID:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	})
	return job
}
