package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coordd/coordd/worker"
)

// recordsPerSecond and keys match the job of `make bench-flink`.
const (
	recordsPerSecond = 200
	keys             = 128
)

// shape is what a worker process runs.
type shape struct {
	// jobs are named job-0, job-1 and so on, and the process attaches to each of them streams times.
	jobs, streams int
	parallelism   int
	interval      time.Duration
	// workerTimeout is the default if zero.
	workerTimeout time.Duration
	// counter adds records, a keyed edge and a keyed count. Without it, each subtask holds one silent split.
	counter bool
	// sources is how many sources there are, each at the parallelism.
	sources int
	// chained is how many operators with a little state follow the first source in its chain.
	chained int
	// files gives the first source a sink with that many files in each subtask.
	files int
	// savepoint is what a new job starts from.
	savepoint string
}

func (s shape) args() []string {
	return []string{
		"worker",
		fmt.Sprint("-jobs=", max(1, s.jobs)),
		fmt.Sprint("-streams=", max(1, s.streams)),
		fmt.Sprint("-parallelism=", s.parallelism),
		fmt.Sprint("-interval=", s.interval),
		fmt.Sprint("-worker-timeout=", s.workerTimeout),
		fmt.Sprint("-counter=", s.counter),
		fmt.Sprint("-sources=", max(1, s.sources)),
		fmt.Sprint("-chained=", s.chained),
		fmt.Sprint("-files=", s.files),
		fmt.Sprint("-savepoint=", s.savepoint),
	}
}

func runWorker(ctx context.Context, args []string) error {
	var s shape
	flags := flag.NewFlagSet("worker", flag.ExitOnError)
	flags.IntVar(&s.jobs, "jobs", 1, "")
	flags.IntVar(&s.streams, "streams", 1, "")
	flags.IntVar(&s.parallelism, "parallelism", 1, "")
	flags.DurationVar(&s.interval, "interval", 0, "")
	flags.DurationVar(&s.workerTimeout, "worker-timeout", 0, "")
	flags.BoolVar(&s.counter, "counter", false, "")
	flags.IntVar(&s.sources, "sources", 1, "")
	flags.IntVar(&s.chained, "chained", 0, "")
	flags.IntVar(&s.files, "files", 0, "")
	flags.StringVar(&s.savepoint, "savepoint", "", "")
	_ = flags.Parse(args) // It exits on an error.
	group, ctx := errgroup.WithContext(ctx)
	for i := range s.jobs * s.streams {
		group.Go(func() error { return s.job(fmt.Sprint("job-", i%s.jobs)).Run(ctx, worker.Config{}) })
	}
	return group.Wait()
}

func (s shape) job(name string) *worker.Job {
	job := worker.NewJob(worker.JobSpec{
		Name: name, Interval: s.interval, WorkerTimeout: s.workerTimeout, FromSavepoint: s.savepoint,
	})
	source := worker.Source[int64]{Parallelism: s.parallelism, Discover: s.discover, Read: s.read}
	numbers := worker.AddSource(job, "source", source)
	for i := 1; i < s.sources; i++ {
		worker.AddSource(job, fmt.Sprint("source-", i), source)
	}
	for i := range s.chained {
		numbers = worker.Add(numbers, fmt.Sprint("step-", i), worker.Operator[int64, int64]{Open: openStep})
	}
	if s.files > 0 {
		worker.Add(numbers, "files", worker.Sink[int64]{Open: s.openFiles})
	}
	if s.counter {
		worker.Add(numbers.KeyBy(keyOf, worker.Int64Codec()), "counter",
			worker.Sink[int64]{Parallelism: s.parallelism, Open: openCounter})
	}
	return job
}

func keyOf(n int64) string { return strconv.FormatInt(n%keys, 10) }

func (s shape) discover(context.Context) ([]worker.Split, error) {
	splits := make([]worker.Split, s.parallelism)
	for i := range splits {
		splits[i] = worker.Split{ID: strconv.Itoa(i), Endless: true}
	}
	return splits, nil
}

func (s shape) read(ctx context.Context, r *worker.Reader[int64]) error {
	var ticks <-chan time.Time
	if s.counter {
		ticks = time.Tick(time.Duration(s.parallelism) * time.Second / recordsPerSecond)
	}
	position := r.Start
	if len(position) == 0 {
		position = []byte(r.Split.ID)
	}
	n, err := strconv.ParseInt(string(position), 10, 64)
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-ticks:
			n += int64(s.parallelism)
			err = r.Emit(ctx, strconv.AppendInt(nil, n, 10), n)
		}
	}
	return err
}

func openCounter(ctx context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[int64], error) {
	counts, err := worker.OpenMap(ctx, t, "counts", worker.Int64Codec())
	return worker.Handler[int64]{Process: func(_ context.Context, n int64) error {
		count, _, err := counts.Get(keyOf(n))
		if err != nil {
			return err
		}
		return counts.Put(keyOf(n), count+1)
	}}, err
}

// openStep keeps its subtask's index as its state, and fails if a restore brings anything else.
func openStep(ctx context.Context, t *worker.Task, out *worker.Output[int64]) (worker.Handler[int64], error) {
	list, err := worker.OpenList(ctx, t, "index", worker.Int64Codec())
	if err != nil {
		return worker.Handler[int64]{}, err
	}
	own := []int64{int64(t.Index)}
	if t.Restored != 0 && !slices.Equal(list.Items, own) {
		return worker.Handler[int64]{}, worker.Fatal(fmt.Errorf("subtask %d restored %v", t.Index, list.Items))
	}
	list.Items = own
	return worker.Handler[int64]{Process: out.Emit}, nil
}

// openFiles keeps files as an LSM tree might. At each checkpoint every second subtask drops one from the middle and
// adds a new one, which with 50 files is 1% of all.
func (s shape) openFiles(_ context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[int64], error) {
	var ids []string
	made := 0
	content := make([]byte, 4<<10)
	write := func(_ context.Context, w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
	return worker.Handler[int64]{
		Process: func(context.Context, int64) error { return nil },
		Snapshot: func(_ context.Context, snapshot *worker.Snapshot) error {
			if middle := len(ids) / 2; len(ids) > 0 && (snapshot.ID+uint64(t.Index))%2 == 0 {
				ids = append(ids[:middle], ids[middle+1:]...)
			}
			for ; len(ids) < s.files; made++ {
				ids = append(ids, fmt.Sprintf("%d-%06d.sst", t.Index, made))
			}
			for _, id := range ids {
				if err := snapshot.AddFile("tables", worker.File{ID: id, Write: write}); err != nil {
					return err
				}
			}
			return nil
		},
	}, nil
}
