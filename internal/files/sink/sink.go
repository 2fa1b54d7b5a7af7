// Package sink writes records to files, exactly once. coordd pipe and connector/file both use it.
//
// A Writer collects a subtask's records in scratch files. At a checkpoint it divides them into files and
// stages those, and once the checkpoint is complete, Sink.Commit publishes them. Package output does the
// staging and the publishing; this package decides what goes into which file.
//
// Start with writer.go. The three ways to divide records are in plain.go, mirror.go and grouped.go (for
// partitions and rolling). stage.go, encode.go, parquet.go and packed.go turn records into a file.
package sink

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/files/output"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

// errorsFolder, under the rejects, is hidden so that the rejects can be read again as input.
const errorsFolder = ".errors"

// Sink is one worker's side of a file sink. It is safe for concurrent use.
type Sink struct {
	cfg Config
	// dirs is indexed by Kind. Without Rejects it has only the output.
	dirs []*output.Dir

	// proposing lets one subtask look for a schema while the others wait for it.
	proposing sync.Mutex

	mu sync.Mutex
	// lastLost is the checkpoint whose commit last found output missing.
	lastLost uint64
	// opened holds the names under which this process has staged, each with the job that it belongs to.
	opened     map[output.Job]output.Job
	lastOpened output.Job
}

// New returns a sink, once it has checked that this process can write to its directories.
func New(ctx context.Context, cfg Config) (*Sink, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	if cfg.Parquet && table.Parquet == nil {
		return nil, table.ErrNoParquet
	}
	if cfg.Log == nil {
		cfg.Log = hclog.NewNullLogger()
	}
	urls := []string{cfg.To}
	if cfg.Rejects != "" {
		urls = append(urls, cfg.Rejects, storage.Join(cfg.Rejects, errorsFolder))
	}
	s := &Sink{cfg: cfg, opened: map[output.Job]output.Job{}}
	for kind, url := range urls {
		dir, err := output.Open(ctx, url, cfg.Log)
		if err == nil && Kind(kind) != Error {
			err = dir.Check(ctx)
		}
		if err != nil {
			return nil, err
		}
		s.dirs = append(s.dirs, dir)
	}
	return s, nil
}

// Dir returns the directory of the output.
func (s *Sink) Dir() *output.Dir { return s.dirs[Output] }

// Progress returns the sum of Record.Read over the job's commits.
func (s *Sink) Progress(ctx context.Context, job output.Job) (int64, error) {
	return s.Dir().Progress(ctx, job)
}

// Finish removes the staging of a job that has finished. Every worker may call it, and more than once.
func (s *Sink) Finish(ctx context.Context, job output.Job) error {
	for _, dir := range s.dirs {
		if err := dir.Finish(ctx, job); err != nil {
			return fmt.Errorf("the output is complete, but its staging is left: %w", err)
		}
	}
	return nil
}

// FinishOperators is Finish under Config.PerOperator, for the operators of a job that this process has opened.
func (s *Sink) FinishOperators(ctx context.Context, clusterID string, jobID uint64) error {
	s.mu.Lock()
	opened := maps.Clone(s.opened)
	s.mu.Unlock()
	for name, job := range opened {
		if job == output.JobOf(clusterID, jobID) {
			if err := s.Finish(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// register returns the name under which a task stages.
func (s *Sink) register(task *worker.Task) output.Job {
	job := output.JobOf(task.ClusterID, task.JobID)
	name := job
	if s.cfg.PerOperator {
		name = job.Operator(task.Operator)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opened[name], s.lastOpened = job, job
	return name
}
