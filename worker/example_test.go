package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

// This job adds up three numbers, and commits the sum when its input has ended.
func Example() {
	job := worker.NewJob(worker.JobSpec{Name: "sum"})
	numbers := worker.AddSource(job, "numbers", worker.Source[int64]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "all"}}, nil },
		Read: func(ctx context.Context, r *worker.Reader[int64]) error {
			if string(r.Start) == "done" {
				return nil
			}
			return r.Emit(ctx, []byte("done"), 1, 2, 3)
		},
	})
	worker.Add(numbers, "add", worker.Sink[int64]{
		Open: func(ctx context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[int64], error) {
			sum, err := worker.OpenList(ctx, t, "sum", worker.Int64Codec())
			if err == nil && len(sum.Items) == 0 {
				sum.Items = []int64{0}
			}
			ended := false
			return worker.Handler[int64]{
				Process: func(_ context.Context, n int64) error { sum.Items[0] += n; return nil },
				End:     func(context.Context) error { ended = true; return nil },
				Snapshot: func(_ context.Context, s *worker.Snapshot) error {
					if total := sum.Items[0]; ended {
						s.Prepare(func(context.Context) ([]byte, error) { return fmt.Append(nil, total), nil })
					}
					return nil
				},
			}, err
		},
		// A real commit records its token with its output, because it may be repeated.
		Commit: func(_ context.Context, c *worker.Commit) error {
			fmt.Printf("%s\n", c.Items)
			return nil
		},
	})

	// A node in this process stands in for a cluster.
	node, err := server.Start(server.Config{Dev: true, Listen: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	err = job.Run(context.Background(), worker.Config{Addrs: []string{node.Addr()}})
	if err = errors.Join(err, node.Close()); err != nil {
		log.Fatal(err)
	}
	// Output: [6]
}
