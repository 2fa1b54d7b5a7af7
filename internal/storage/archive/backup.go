package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coordd/coordd/checkpoint/savepoint"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/storage"
)

const (
	// No job's name starts with an underscore.
	manifestName = "_backup"
	// manifestVersion is the highest that this release reads. Version 2 has Flink clusters. A backup without any
	// has version 1, so that the first release can still restore it.
	manifestVersion = 2
	maxManifest     = 16 << 20
)

// ErrNotBackup means that a URL holds no backup that can be read.
var ErrNotBackup = errors.New("not a usable coordd backup")

// Backup is the manifest of a backup: a savepoint of every job, each in a directory of the job's name.
type Backup struct {
	Version   int       `json:"version"`
	ClusterID string    `json:"clusterId"`
	Created   time.Time `json:"created"`
	// Offline marks a backup made from a stopped node, which may be behind what was committed.
	Offline bool        `json:"offline"`
	Jobs    []BackupJob `json:"jobs"`

	FlinkClusters []BackupFlinkCluster `json:"flinkClusters,omitempty"`
}

// BackupJob is one savepoint of a backup.
type BackupJob struct {
	Name       string `json:"name"`
	Checkpoint uint64 `json:"checkpoint"`
}

// FinishBackup writes the manifest, which marks a backup as whole. Its savepoints must be visible from here.
func FinishBackup(ctx context.Context, url string, backup Backup) error {
	dir, err := open(ctx, url)
	if err != nil {
		return err
	}
	if err := backup.Check(ctx, dir.url); err != nil {
		return err
	}
	backup.Version = 1
	if len(backup.FlinkClusters) > 0 {
		backup.Version = manifestVersion
	}
	backup.Jobs = append([]BackupJob{}, backup.Jobs...)
	data, err := json.MarshalIndent(backup, "", "  ")
	if err != nil {
		return err
	}
	return dir.Put(ctx, manifestName, bytes.NewReader(append(data, '\n')))
}

// ResolveBackup returns the one absolute spelling of a backup's directory, which may be named by its manifest.
func ResolveBackup(url string) (string, error) { return resolveDirectory(url, manifestName) }

// ReadBackup returns a backup's manifest.
func ReadBackup(ctx context.Context, url string) (Backup, error) {
	dir, err := open(ctx, url)
	if err != nil {
		return Backup{}, err
	}
	backup, err := dir.manifest(ctx)
	if err != nil {
		return Backup{}, fmt.Errorf("backup %s: %w", dir.url, err)
	}
	return backup, nil
}

func (d directory) manifest(ctx context.Context) (backup Backup, err error) {
	r, err := d.Get(ctx, manifestName, 0, maxManifest)
	if errors.Is(err, storage.ErrNotFound) {
		hint := "check the path; a backup that was interrupted has none"
		if _, err := d.Stat(ctx, savepoint.MetadataName); err == nil {
			hint = "it is the savepoint of one job, which a worker can start from"
		}
		return backup, fmt.Errorf("%w: it has no %s; %s", ErrNotBackup, manifestName, hint)
	} else if err != nil {
		return backup, err
	}
	defer func() { _ = r.Close() }()
	data, err := io.ReadAll(r)
	if err != nil {
		return backup, err
	}
	err = json.Unmarshal(data, &backup)
	switch {
	case backup.Version > manifestVersion:
		return backup, fmt.Errorf("%w: it has format version %d, and this coordd reads up to %d; upgrade coordd",
			ErrNotBackup, backup.Version, manifestVersion)
	case err != nil:
		return backup, fmt.Errorf("%w: %s is damaged: %w", ErrNotBackup, manifestName, err)
	case backup.Version < 1 || backup.Jobs == nil:
		return backup, fmt.Errorf("%w: %s lacks its version or its jobs", ErrNotBackup, manifestName)
	}
	seen := map[string]bool{}
	for _, job := range backup.Jobs {
		if err := graph.CheckName("job", job.Name); err != nil {
			return backup, fmt.Errorf("%w: %s is damaged: %w", ErrNotBackup, manifestName, err)
		}
		if seen[job.Name] {
			return backup, fmt.Errorf("%w: %s lists job %s twice", ErrNotBackup, manifestName, job.Name)
		}
		seen[job.Name] = true
	}
	return backup, nil
}

// Check checks each savepoint of the backup at a resolved URL as Read does, and that it is the one listed. It checks
// the Flink clusters likewise.
func (b Backup) Check(ctx context.Context, url string) error {
	for _, job := range b.Jobs {
		sp, err := Read(ctx, storage.Join(url, job.Name))
		if err != nil {
			return err
		}
		if sp.Spec.Name != job.Name || sp.Checkpoint.Id != job.Checkpoint || sp.ClusterId != b.ClusterID {
			return fmt.Errorf("backup %s: %w: the savepoint in %s is not the one that %s lists", url, ErrNotBackup,
				job.Name, manifestName)
		}
	}
	for _, cluster := range b.FlinkClusters {
		if _, err := cluster.Read(ctx, url); err != nil {
			return err
		}
	}
	return nil
}
