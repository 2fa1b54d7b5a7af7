package compat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coordd/coordd/worker"
)

// The fixture's job sums the numbers below total by their remainder. It was stored half way, with
// a map in files, a list inline, a split in progress, one not begun, and a commit unconfirmed.
const (
	total = 2000
	keys  = 500
)

// outcome collects the lines that were committed.
type outcome struct {
	sync.Mutex
	lines []string
	marks map[string]uint64
}

func (o *outcome) commit(_ context.Context, c *worker.Commit) error {
	o.Lock()
	defer o.Unlock()
	if c.Checkpoint > o.marks[c.Sink] {
		o.marks[c.Sink] = c.Checkpoint
		for _, item := range c.Items {
			o.lines = append(o.lines, strings.Fields(string(item))...)
		}
	}
	return nil
}

// check wants each number once, each key's sum once, and list items that count every number.
func (o *outcome) check() error {
	var want, got []string
	for n := range total {
		want = append(want, fmt.Sprint("saw:", n))
	}
	for key := range keys {
		want = append(want, fmt.Sprintf("sum:%d:%d", key, key*total/keys+keys*(total/keys)*(total/keys-1)/2))
	}
	counted := 0
	for _, line := range o.lines {
		if count, ok := strings.CutPrefix(line, "count:"); ok {
			n, _ := strconv.Atoi(count)
			counted += n
		} else {
			got = append(got, line)
		}
	}
	slices.Sort(want)
	if slices.Sort(got); counted != total || !slices.Equal(got, want) {
		return fmt.Errorf("%d lines count %d numbers; want %d lines that count %d", len(got), counted, len(want), total)
	}
	return nil
}

// sumJob with halfway set stops reading there, says so, and never confirms a commit.
func sumJob(spec worker.JobSpec, parallelism int, out *outcome, halfway chan<- struct{}) *worker.Job {
	openPlain := func(ctx context.Context, t *worker.Task) (*worker.Map[string], error) {
		return worker.OpenMap(ctx, t, "sums", worker.StringCodec())
	}
	return sumJobWith(openPlain, spec, parallelism, out, halfway)
}

// mapOpener opens the map of sums.
type mapOpener func(context.Context, *worker.Task) (*worker.Map[string], error)

func sumJobWith(m mapOpener, spec worker.JobSpec, parallelism int, out *outcome, halfway chan<- struct{}) *worker.Job {
	spec.Name, spec.Interval = "sums", 50*time.Millisecond
	job := worker.NewJob(spec)
	numbers := worker.AddSource(job, "numbers", worker.Source[int64]{
		Discover: func(context.Context) ([]worker.Split, error) {
			if halfway == nil {
				return nil, worker.Fatal(errors.New("the coordinator's state was lost"))
			}
			return []worker.Split{
				{ID: "0", Data: []byte("1500")},
				{ID: "1500", Data: []byte("2000"), After: []string{"0"}},
			}, nil
		},
		Read: func(ctx context.Context, r *worker.Reader[int64]) error {
			start := r.Split.ID
			if len(r.Start) > 0 {
				start = string(r.Start)
			}
			n, _ := strconv.ParseInt(start, 10, 64)
			for end, _ := strconv.ParseInt(string(r.Split.Data), 10, 64); n < end; n++ {
				if halfway != nil && n == total/2 {
					halfway <- struct{}{}
					<-ctx.Done()
				}
				if err := errors.Join(ctx.Err(), r.Emit(ctx, strconv.AppendInt(nil, n+1, 10), n)); err != nil {
					return err
				}
			}
			return nil
		},
	})
	sink := worker.Sink[int64]{Parallelism: parallelism, Open: m.openSums, Commit: out.commit}
	if halfway != nil {
		sink.Commit = func(context.Context, *worker.Commit) error { return errors.New("left unconfirmed") }
	}
	worker.Add(numbers.KeyBy(keyOf, worker.Int64Codec()), "sums", sink)
	return job
}

func keyOf(n int64) string { return fmt.Sprint(n % keys) }

func (openMap mapOpener) openSums(
	ctx context.Context,
	t *worker.Task,
	_ *worker.Output[struct{}],
) (worker.Handler[int64], error) {
	sums, mapErr := openMap(ctx, t)
	counts, listErr := worker.OpenList(ctx, t, "counts", worker.Int64Codec())
	if err := errors.Join(mapErr, listErr); err != nil {
		return worker.Handler[int64]{}, err
	}
	counts.Items = append(counts.Items, 0)
	var lines []byte
	return worker.Handler[int64]{
		Process: func(_ context.Context, n int64) error {
			counts.Items[len(counts.Items)-1]++
			lines = fmt.Appendf(lines, "saw:%d ", n)
			padded, _, err := sums.Get(keyOf(n))
			sum, _ := strconv.ParseInt(strings.TrimSpace(padded), 10, 64)
			return errors.Join(err, sums.Put(keyOf(n), fmt.Sprintf("%300d", sum+n)))
		},
		End: func(context.Context) error {
			for _, count := range counts.Items {
				lines = fmt.Appendf(lines, "count:%d ", count)
			}
			return sums.Each(func(key, padded string) error {
				lines = fmt.Appendf(lines, "sum:%s:%s ", key, strings.TrimSpace(padded))
				return nil
			})
		},
		Snapshot: func(_ context.Context, s *worker.Snapshot) error {
			batch := lines
			lines = nil
			s.Prepare(func(context.Context) ([]byte, error) { return batch, nil })
			return nil
		},
	}, nil
}
