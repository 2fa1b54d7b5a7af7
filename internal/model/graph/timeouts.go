package graph

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
)

// The defaults are never written into a spec: a spec that sets a timeout needs format 2.
const (
	defaultCallTimeout   = 5 * time.Minute
	defaultWorkerTimeout = 5 * time.Second

	// The transport ends a connection that has been silent for 15 s, so a longer timeout could not be kept.
	minWorkerTimeout, maxWorkerTimeout = 100 * time.Millisecond, 15 * time.Second
)

// Doubled returns the deadline of a try that follows some which ran out of time. It doubles with each, up to 64 times
// the job's. Otherwise a call that is only slow would never succeed.
func Doubled(timeout time.Duration, timeouts int) time.Duration { return timeout << min(timeouts, 6) }

// CommitTimeout returns how long one try of a commit may take.
func CommitTimeout(spec *api.JobSpec) time.Duration { return callTimeout(spec.GetCommitTimeout()) }

// DiscoverTimeout returns how long one round of discovery may take.
func DiscoverTimeout(spec *api.JobSpec) time.Duration { return callTimeout(spec.GetDiscoverTimeout()) }

// WorkerTimeout returns how long a worker may be silent before it counts as lost.
func WorkerTimeout(spec *api.JobSpec) time.Duration {
	return cmp.Or(spec.GetWorkerTimeout().AsDuration(), defaultWorkerTimeout)
}

func callTimeout(set *durationpb.Duration) time.Duration {
	if d := set.AsDuration(); d > 0 {
		return d
	}
	return defaultCallTimeout
}

// normalizeTimeouts checks the timeouts, and unsets one that is zero.
func normalizeTimeouts(spec *api.JobSpec) error {
	for _, t := range []struct {
		name  string
		value **durationpb.Duration
	}{{"commit", &spec.CommitTimeout}, {"discover", &spec.DiscoverTimeout}} {
		switch d := (*t.value).AsDuration(); {
		case d < 0 || d > maxDuration:
			return fmt.Errorf("the %s timeout is %v; it must be positive and at most a year", t.name, d)
		case d == 0:
			*t.value = nil
		}
	}
	switch d := spec.WorkerTimeout.AsDuration(); {
	case d == 0:
		spec.WorkerTimeout = nil
	case d < minWorkerTimeout || d > maxWorkerTimeout:
		return fmt.Errorf("the worker timeout is %v; it must be from %v to %v", d, minWorkerTimeout, maxWorkerTimeout)
	}
	return nil
}
