// Ingest copies the rows of four shards into a directory, each row exactly once.
//
//	coordd serve --dev &
//	go run ./examples/ingest -out rows     # start several; kill any of them, and start it again
//	cat rows/part-* | sort | uniq -d       # prints nothing: no row is there twice
//	cat rows/part-* | wc -l                # 40000: none is missing
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/coordd/coordd/worker"
)

var (
	out  = flag.String("out", "rows", "the output directory, which all workers share")
	rows = flag.Int("rows", 10000, "how many rows each shard has")
)

func main() {
	flag.Parse()
	// On a signal, Run hands its work to the other workers and returns.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newJob().Run(ctx, worker.Config{})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func newJob() *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: "ingest"})
	stream := worker.AddSource(job, "shards", worker.Source[string]{Parallelism: 4, Discover: listShards, Read: read})
	worker.Add(stream, "files", worker.Sink[string]{Open: open, Commit: publish})
	return job
}

func listShards(context.Context) ([]worker.Split, error) {
	return []worker.Split{{ID: "a"}, {ID: "b"}, {ID: "c"}, {ID: "d"}}, nil
}

// read follows one shard. Its position is the number of the next row.
func read(ctx context.Context, r *worker.Reader[string]) error {
	next, _ := strconv.Atoi(string(r.Start)) // empty, so 0, at the beginning
	for ; next < *rows; next++ {
		time.Sleep(time.Millisecond) // stands for a call to the service that holds the shard
		row := fmt.Sprintf("shard %s row %d\n", r.Split.ID, next)
		if err := r.Emit(ctx, []byte(strconv.Itoa(next+1)), row); err != nil {
			return err
		}
	}
	return nil
}

// open starts a writer. At each checkpoint it stages its rows in a hidden file.
func open(_ context.Context, t *worker.Task, _ *worker.Output[struct{}]) (worker.Handler[string], error) {
	var buffer []byte
	return worker.Handler[string]{
		Process: func(_ context.Context, row string) error {
			buffer = append(buffer, row...)
			return nil
		},
		Snapshot: func(_ context.Context, s *worker.Snapshot) error {
			if data := buffer; len(data) > 0 {
				buffer = nil
				name := fmt.Sprintf("part-%s-%d", t.AttemptID, s.ID)
				s.Prepare(func(context.Context) ([]byte, error) { return []byte(name), stage(name, data) })
			}
			return nil
		},
	}, os.MkdirAll(*out, 0o750)
}

// publish reveals the files of a completed checkpoint. A file can be renamed only once, so a repeat
// does no harm.
func publish(_ context.Context, c *worker.Commit) error {
	for _, name := range c.Items {
		final := filepath.Join(*out, string(name))
		err := os.Rename(hidden(string(name)), final)
		if errors.Is(err, fs.ErrNotExist) {
			_, err = os.Stat(final)
		}
		if err != nil {
			return err
		}
	}
	return flush(*out)
}

func stage(name string, data []byte) error {
	if err := os.WriteFile(hidden(name), data, 0o600); err != nil {
		return err
	}
	return errors.Join(flush(hidden(name)), flush(*out))
}

func hidden(name string) string { return filepath.Join(*out, "."+name) }

// flush makes a file or a directory survive a loss of power.
func flush(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
