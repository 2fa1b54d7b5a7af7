package python

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/internal/version"
	"github.com/coordd/coordd/worker"
)

// protocol is the version of all that crosses the sockets. The package carries its own binary, so only equal ones meet.
const protocol = 1

// plan is the job as python/coordd/_graph.py describes it, and where to run it.
type plan struct {
	Protocol            int
	Name                string
	Revision            uint64
	Interval            seconds
	MaxFailures         *int   `json:"max_failures"`
	KeyGroups           int    `json:"key_groups"`
	FromSavepoint       string `json:"from_savepoint"`
	AllowUnmatchedState bool   `json:"allow_unmatched_state"`
	// Stages has each stage after those that it reads.
	Stages []*stagePlan

	Standalone, Listen, Addr string
	// Hold is set by the test helper: see hold.
	Hold bool
}

// stagePlan is a source or a keyed step. With neither Read nor Keyed, it is a source that is written in Python.
type stagePlan struct {
	Name        string
	Parallelism int
	// Exits are where records leave the Python process, in the order in which its replies have them.
	Exits []exitPlan

	Every seconds
	Read  *connectorPlan[file.SourceConfig]
	// FirstBatch is how many of Read's records Python gets at once, until it asks for another number.
	FirstBatch int64 `json:"first_batch"`
	// Rejects is one more exit, for what Read cannot read.
	Rejects *exitPlan
	Keyed   *keyedPlan
}

// exitPlan is a keyed edge, a connector or, with neither, a sink that is written in Python.
type exitPlan struct {
	Name  string
	Keyed bool
	Write *connectorPlan[file.SinkConfig]
}

type connectorPlan[F any] struct {
	URL    string
	Format string
	// Files is nil if no setting for files was given.
	Files *F
}

type keyedPlan struct {
	// Inputs are the names of keyed exits.
	Inputs      []string
	RecordCodec string `json:"record_codec"`
	StateCodec  string `json:"state_codec"`
	Expiry      seconds
	// Timers and Ends say that the step has an on_timer and an on_end function.
	Timers, Ends bool
}

type seconds float64

func (s seconds) duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

func parsePlan(text []byte) (*plan, error) {
	var p plan
	err := json.Unmarshal(text, &p) // It goes on after a field of the wrong type, so Protocol is known.
	switch {
	case p.Protocol != protocol:
		return nil, fmt.Errorf("coordd %s is not the binary of this Python package; unset COORDD_BIN", version.String())
	case err != nil:
		return nil, fmt.Errorf("a setting of the job has the wrong type: %w", err)
	case p.Standalone != "" && p.Addr != "":
		return nil, errors.New("standalone runs a node of its own, so it takes no addr; to open its port, give listen")
	case p.Standalone == "" && p.Listen != "":
		return nil, errors.New("listen is for the node that standalone runs; to reach a cluster, give addr")
	}
	return &p, nil
}

func (p *plan) spec(properties []worker.Property) worker.JobSpec {
	spec := worker.JobSpec{
		Name: p.Name, Revision: p.Revision, Interval: p.Interval.duration(), MaxFailures: p.MaxFailures,
		FromSavepoint: p.FromSavepoint, AllowUnmatchedState: p.AllowUnmatchedState, Properties: properties,
	}
	if spec.MaxFailures == nil && p.Standalone != "" {
		spec.MaxFailures = new(standaloneFailures)
	}
	return spec
}
