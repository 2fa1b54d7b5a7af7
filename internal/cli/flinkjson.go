package cli

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
)

// Scripts rely on these fields: add, but never rename.

type flinkClusterJSON struct {
	Name            string            `json:"name"`
	Leader          *jobManagerJSON   `json:"leader"`
	Token           uint64            `json:"token"`
	Standbys        []*jobManagerJSON `json:"standbys"`
	JobCount        uint32            `json:"jobCount"`
	CheckpointCount uint32            `json:"checkpointCount"`
	Bytes           uint64            `json:"bytes"`
}

type jobManagerJSON struct {
	ID           string `json:"id"`
	Name         string `json:"name"`
	Attached     bool   `json:"attached"`
	SilentMillis uint32 `json:"silentMillis"`
}

type flinkStatusJSON struct {
	flinkClusterJSON
	// Addresses are by component.
	Addresses map[string]string `json:"addresses"`
	Jobs      []flinkJobJSON    `json:"jobs"`
}

type flinkJobJSON struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Checkpoints are oldest first.
	Checkpoints []flinkCheckpointJSON `json:"checkpoints"`
}

type flinkCheckpointJSON struct {
	ID        uint64    `json:"id"`
	Completed time.Time `json:"completed"`
	Bytes     uint64    `json:"bytes"`
	Path      string    `json:"path"`
	Savepoint bool      `json:"savepoint"`
}

func flinkClusterOf(s *api.ElectionStatus) flinkClusterJSON {
	return flinkClusterJSON{
		Name: s.Name, Leader: jobManagerOf(s.Holder), Token: s.Token, Standbys: mapped(s.Standbys, jobManagerOf),
		JobCount: s.Jobs, CheckpointCount: s.Checkpoints, Bytes: s.Bytes,
	}
}

func jobManagerOf(c *api.ContenderStatus) *jobManagerJSON {
	if c == nil {
		return nil
	}
	return &jobManagerJSON{ID: c.Id, Name: c.Name, Attached: c.Attached, SilentMillis: c.SilentMillis}
}

func flinkStatusOf(s *api.ElectionStatus) flinkStatusJSON {
	status := flinkStatusJSON{flinkClusterJSON: flinkClusterOf(s), Addresses: map[string]string{}}
	for _, a := range s.Addresses {
		status.Addresses[a.Component] = a.Address
	}
	byJob := map[string][]*api.ElectionRecord{}
	for _, r := range s.Records {
		if r.Job != "" {
			byJob[r.Job] = append(byJob[r.Job], r)
		}
	}
	status.Jobs = mapped(slices.Sorted(maps.Keys(byJob)), func(id string) flinkJobJSON {
		return flinkJobOf(id, byJob[id])
	})
	return status
}

func flinkJobOf(id string, records []*api.ElectionRecord) flinkJobJSON {
	job := flinkJobJSON{ID: id, Checkpoints: []flinkCheckpointJSON{}}
	for _, r := range records {
		job.Name = cmp.Or(job.Name, r.JobName)
		if c := r.Checkpoint; c != nil {
			job.Checkpoints = append(job.Checkpoints, flinkCheckpointJSON{
				ID: c.Id, Completed: time.UnixMilli(c.CompletedUnixMillis).UTC(), Bytes: c.Bytes, Path: c.Path,
				Savepoint: c.Savepoint,
			})
		}
	}
	slices.SortFunc(job.Checkpoints, func(a, b flinkCheckpointJSON) int { return cmp.Compare(a.ID, b.ID) })
	return job
}
