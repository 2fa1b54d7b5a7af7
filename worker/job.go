package worker

import (
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/task"
)

// JobSpec names a job and holds its settings. Only Name is required. All workers of one revision
// must declare the same spec and the same operators.
type JobSpec struct {
	// Name has 1 to 128 letters, digits, '.', '_' and '-', and starts with a letter or digit.
	Name string
	// Revision orders versions of the program. A worker with a higher one takes the job over, and
	// workers with a lower one idle.
	Revision uint64

	// Interval is the time between the starts of two checkpoints. The default is 1 s.
	Interval time.Duration
	// MinPause is the least time from the end of one checkpoint to the start of the next.
	MinPause time.Duration
	// Timeout aborts a checkpoint that takes longer. The default is 10 min.
	Timeout time.Duration
	// MaxConcurrent is how many checkpoints may be pending at once. The default is 1.
	MaxConcurrent int
	// TolerableFailures is how many checkpoints may fail in a row before the whole job is
	// restored. Nil means 3.
	TolerableFailures *int
	// Retained is how many completed checkpoints are kept. The default is 3.
	Retained int
	// AtLeastOnce tracks barriers instead of aligning them. No input waits for another, and
	// records that cross a keyed edge may count twice after a restore.
	AtLeastOnce bool

	// CommitTimeout and DiscoverTimeout bound one call of an operator's Commit and of a source's
	// Discover. A call that takes longer has its context ended, counts as failed and is made again,
	// with twice the time. The default is 5 min. Setting either needs a cluster of format 2.
	CommitTimeout, DiscoverTimeout time.Duration
	// WorkerTimeout is how long a worker may be silent, as when it is frozen or cut off, before its
	// tasks go to the others: from 100 ms to 15 s. The default is 5 s. Setting it needs format 2.
	WorkerTimeout time.Duration

	// MaxFailures is how many failures of user code the job survives. Nil means no limit.
	MaxFailures *int
	// Properties are your own settings on which the job's workers must agree.
	Properties []Property

	// FromSavepoint is the path or URL of a savepoint, as the nodes see it. It counts only if
	// this worker creates the job. A relative path is resolved in the worker's directory.
	FromSavepoint string
	// AllowUnmatchedState drops state and committables whose operator is not in the job, on a
	// start from a savepoint and on an upgrade. Without it, the worker is refused.
	AllowUnmatchedState bool
}

// Property is a setting on which workers must agree. A worker with another value is refused,
// unless it has a higher revision and the property is not fixed.
type Property struct {
	Name, Value string
	// Fixed keeps the value for the job's life, and for any job that starts from its savepoints.
	Fixed bool
}

// Job is a graph of operators. Build it with [AddSource] and [Add] on one goroutine, then call
// [Job.Run], which reports any mistake in the declaration.
type Job struct {
	spec      JobSpec
	specs     []*api.OperatorSpec
	operators map[string]*task.Operator
	mistakes  []error
}

// NewJob returns a job with no operators.
func NewJob(spec JobSpec) *Job {
	return &Job{spec: spec, operators: map[string]*task.Operator{}}
}

// Spec returns the settings that the job was made with.
func (j *Job) Spec() JobSpec { return j.spec }

func (j *Job) add(spec *api.OperatorSpec, parallelism, keyGroups int, op *task.Operator) {
	var parallelismErr, groupsErr error
	spec.Parallelism, parallelismErr = count("Parallelism", parallelism)
	spec.KeyGroups, groupsErr = count("KeyGroups", keyGroups)
	if err := errors.Join(parallelismErr, groupsErr); err != nil {
		j.mistake(spec.Name, err.Error())
	}
	j.specs = append(j.specs, spec)
	j.operators[spec.Name] = op
}

func (j *Job) mistake(operator, text string) {
	j.mistakes = append(j.mistakes, fmt.Errorf("operator %q: %s", operator, text))
}

// declare returns the job as the cluster sees it.
func (j *Job) declare() (*api.JobSpec, error) {
	mistakes := []error{errors.Join(j.mistakes...)}
	optional := func(name string, n *int) *uint32 {
		if n == nil {
			return nil
		}
		value, err := count(name, *n)
		mistakes = append(mistakes, err)
		return &value
	}
	s := j.spec
	spec := &api.JobSpec{
		Name:        s.Name,
		Revision:    s.Revision,
		Operators:   j.specs,
		MaxFailures: optional("MaxFailures", s.MaxFailures),
		Checkpoints: &api.CheckpointSettings{
			Interval:          durationpb.New(s.Interval),
			MinPause:          durationpb.New(s.MinPause),
			Timeout:           durationpb.New(s.Timeout),
			MaxConcurrent:     *optional("MaxConcurrent", &s.MaxConcurrent),
			TolerableFailures: optional("TolerableFailures", s.TolerableFailures),
			Retained:          *optional("Retained", &s.Retained),
			AtLeastOnce:       s.AtLeastOnce,
		},
	}
	// Unset timeouts keep the spec at format 1, which every cluster takes.
	if s.CommitTimeout != 0 {
		spec.CommitTimeout = durationpb.New(s.CommitTimeout)
	}
	if s.DiscoverTimeout != 0 {
		spec.DiscoverTimeout = durationpb.New(s.DiscoverTimeout)
	}
	if s.WorkerTimeout != 0 {
		spec.WorkerTimeout = durationpb.New(s.WorkerTimeout)
	}
	for _, p := range s.Properties {
		spec.Properties = append(spec.Properties, &api.Property{Name: p.Name, Value: []byte(p.Value), Fixed: p.Fixed})
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, fmt.Errorf("job %q: %w", s.Name, err)
	}
	return spec, nil
}

func count(name string, n int) (uint32, error) {
	if n < 0 || n > math.MaxInt32 {
		return 0, fmt.Errorf("%s is %d; it must be between 0 and %d", name, n, math.MaxInt32)
	}
	return uint32(n), nil
}
