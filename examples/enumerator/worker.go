package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"

	"github.com/coordd/coordd/worker"
)

const jobName = "checksums"

func work(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("work", flag.ExitOnError)
	dir := flags.String("catalog", "parts", "the directory of partitions")
	out := flags.String("out", "sums", "the output directory, which all workers share")
	_ = flags.Parse(args) // It exits on an error.
	if err := os.MkdirAll(*out, 0o750); err != nil {
		return err
	}

	job := worker.NewJob(worker.JobSpec{Name: jobName})
	sums := worker.AddSource(job, "partitions", worker.Source[[]byte]{
		Parallelism: 3,
		Enumerator:  &worker.Coordinator{Kind: kind},
		Read:        func(ctx context.Context, r *worker.Reader[[]byte]) error { return read(ctx, r, *dir) },
	})
	worker.Add(sums, "sums", worker.Sink[[]byte]{
		Open:   collect,
		Commit: func(_ context.Context, c *worker.Commit) error { return publish(c, *out) },
	})
	return job.Run(ctx, worker.Config{})
}

func read(ctx context.Context, r *worker.Reader[[]byte], dir string) error {
	if len(r.Start) > 0 {
		return nil // The restored checkpoint holds its one record.
	}
	f, err := os.OpenInRoot(dir, r.Split.ID)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return err
	}
	return r.Emit(ctx, []byte("done"), fmt.Appendf(nil, "%x  %s\n", hash.Sum(nil), r.Split.ID))
}

// collect needs no staging: the lines are so small that they are their own committable.
func collect(context.Context, *worker.Task, *worker.Output[struct{}]) (worker.Handler[[]byte], error) {
	var lines [][]byte
	return worker.Handler[[]byte]{
		Process: func(_ context.Context, line []byte) error {
			lines = append(lines, line)
			return nil
		},
		Snapshot: func(_ context.Context, s *worker.Snapshot) error {
			for _, line := range lines {
				s.Prepare(func(context.Context) ([]byte, error) { return line, nil })
			}
			lines = nil
			return nil
		},
	}, nil
}

// publish writes one file named for the token. A repeat replaces it with the same bytes.
func publish(c *worker.Commit, out string) error {
	dir, err := os.Open(out)
	if err != nil {
		return err
	}
	defer dir.Close()
	f, err := os.CreateTemp(out, ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(bytes.Join(c.Items, nil))
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	name := fmt.Sprintf("%s-%d", url.PathEscape(c.Sink), c.Checkpoint)
	return errors.Join(os.Rename(f.Name(), filepath.Join(out, name)), dir.Sync())
}
