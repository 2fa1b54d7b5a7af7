package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/archive"
)

// backupRun is one run of `cluster backup`.
type backupRun struct {
	cmd      *cobra.Command
	url      string
	skip     []string
	manifest archive.Backup
	// answers holds the leader's answer for each job, by name. An offline backup has none.
	answers map[string]*api.OperateResponse
}

// savedJobView is one job in the command's JSON.
type savedJobView struct {
	archive.BackupJob
	OlderCheckpoint bool `json:"olderCheckpoint"`
}

func newClusterBackup() *cobra.Command {
	var dataDir string
	var b backupRun
	b.cmd = &cobra.Command{
		Use:   "backup URL",
		Short: "Write a savepoint of every job",
		Long: `Write a savepoint of every job to URL/JOB, and last a manifest. URL must be new or empty, and both
this command and every node must reach it. The records of each Flink cluster are saved too.

With --from-data it needs no cluster: it reads the data directory of a stopped node, and copies the
files itself. That is the way back from losing a quorum for good. Such a backup may be behind what the
jobs committed, so restoring it needs --accept-repeats.`,
		Example: `  coordd cluster backup s3://bucket/backups/monday
  coordd cluster backup /mnt/shared/rescue --from-data /var/lib/coordd`,
		Args: arguments("URL"),
	}
	b.cmd.Flags().StringVar(&dataDir, "from-data", "",
		"the data `DIR` of a stopped node, in place of a running cluster")
	b.cmd.Flags().StringSliceVar(&b.skip, "skip", nil, "leave out this `JOB` or Flink cluster; may be repeated")
	_ = b.cmd.MarkFlagDirname("from-data") // The flag exists.
	r := remoteFlags(b.cmd, time.Hour)
	b.cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if b.url, err = resolveArchive(args[0]); err != nil {
			return err
		}
		if !cmd.Flags().Changed("from-data") {
			return r.run(cmd, b.online)
		}
		if dataDir == "" {
			return usagef("--from-data is empty; give the node's --data directory")
		}
		ctx := cmd.Context()
		if r.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, r.timeout, errors.New("out of time; give a longer --timeout"))
			defer cancel()
		}
		if err = b.offline(ctx, dataDir); err != nil && ctx.Err() != nil {
			return fmt.Errorf("the backup at %s is unfinished: %w", b.url, context.Cause(ctx))
		}
		return err
	}
	return b.cmd
}

func (b *backupRun) online(ctx context.Context, c *client.Client) error {
	list, err := c.Jobs().ListJobs(ctx, &api.ListJobsRequest{})
	if err != nil {
		return err
	}
	clusters, err := flinkClusters(ctx, c)
	if err != nil {
		return err
	}
	jobs, flink, err := without(b.skip, list.GetJobs(), (*api.JobSummary).GetName,
		mapped(clusters, (*api.ElectionStatus).GetName))
	if err != nil {
		return err
	}
	status, err := c.Cluster().Status(ctx, &api.ClusterStatusRequest{})
	if err != nil {
		return err
	}
	if err := archive.CheckTarget(ctx, b.url, status.GetStorage(), status.GetClusterId()); err != nil {
		return err
	}
	b.manifest.ClusterID = status.GetClusterId()
	b.answers = map[string]*api.OperateResponse{}
	for _, job := range jobs {
		url := storage.Join(b.url, job.Name)
		saved, err := saveJob(ctx, b.cmd, c, job.Name, url)
		if err != nil {
			return b.unfinished(job.Name, err)
		}
		if _, err := archive.Inspect(ctx, url); err != nil {
			return fmt.Errorf("the leader wrote a savepoint that cannot be read from here; "+
				"a backup needs a place that this machine shares with the nodes: %w", err)
		}
		b.answers[job.Name] = saved
		b.manifest.Jobs = append(b.manifest.Jobs, archive.BackupJob{Name: job.Name, Checkpoint: saved.GetCheckpoint()})
	}
	err = b.saveFlinkClusters(ctx, flink, func(name string) ([]*api.ElectionRecord, error) {
		resp, err := c.Elections().Read(ctx, &api.ReadRecordsRequest{Election: name})
		return resp.GetRecords(), err
	})
	if err != nil {
		return err
	}
	return b.finish(ctx)
}

func (b *backupRun) offline(ctx context.Context, dataDir string) error {
	state := fsm.New()
	clusterID, storageURL, err := cluster.ReadOffline(dataDir, state)
	if err != nil {
		return err
	}
	records, flink, err := without(b.skip, state.Jobs(), func(r *api.JobRecord) string { return r.Spec.Name },
		state.Elections().Names())
	if err != nil {
		return err
	}
	store, err := storage.Open(ctx, storageURL)
	if err != nil {
		return err
	}
	savepoints, err := offlineSavepoints(ctx, store, clusterID, records)
	if err != nil {
		return err
	}
	if err := archive.CheckTarget(ctx, b.url, storageURL, clusterID); err != nil {
		return err
	}
	b.manifest.ClusterID, b.manifest.Offline = clusterID, true
	for _, sp := range savepoints {
		p := newProgress(b.cmd, "Copying "+sp.Spec.Name)
		err := archive.Export(ctx, store, sp, storage.Join(b.url, sp.Spec.Name), p.update)
		p.close()
		if err != nil {
			return b.unfinished(sp.Spec.Name, err)
		}
		b.manifest.Jobs = append(b.manifest.Jobs, archive.BackupJob{Name: sp.Spec.Name, Checkpoint: sp.Checkpoint.Id})
	}
	err = b.saveFlinkClusters(ctx, flink, func(name string) ([]*api.ElectionRecord, error) {
		return state.Elections().Records(name, ""), nil
	})
	if err != nil {
		return err
	}
	return b.finish(ctx)
}

// offlineSavepoints names every job that cannot be saved, before anything is written.
func offlineSavepoints(
	ctx context.Context,
	store storage.Store,
	clusterID string,
	records []*api.JobRecord,
) ([]*api.Savepoint, error) {
	var savepoints []*api.Savepoint
	var problems []error
	for _, r := range records {
		sp := fsm.SavepointOf(r, clusterID, newRequestID())
		sp.Offline = true
		savepoints = append(savepoints, sp)
		switch err := archive.CheckSizes(ctx, store, sp); {
		case r.Origin != nil:
			problems = append(problems,
				fmt.Errorf("job %s has no state of its own yet: start it again from %s", r.Spec.Name, r.Origin.Url))
		case errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrDamaged):
			problems = append(problems, fmt.Errorf("job %s, checkpoint %d: %w", r.Spec.Name, sp.Checkpoint.Id, err))
		case err != nil:
			return nil, err
		}
	}
	if len(problems) > 0 {
		return nil, fmt.Errorf(
			"%s cannot be saved. Check that the storage is mounted here. If this node was behind, try "+
				"another's data directory; or leave jobs out with --skip:\n%w",
			text.Count(len(problems), "job"),
			errors.Join(problems...),
		)
	}
	return savepoints, nil
}

func (b *backupRun) unfinished(job string, err error) error {
	return fmt.Errorf("the backup is unfinished (remove %s before trying again, perhaps with --skip %s): job %s: %w",
		b.url, job, job, err)
}

func (b *backupRun) finish(ctx context.Context) error {
	m := &b.manifest
	m.Created = time.Now().UTC().Truncate(time.Second)
	if err := archive.FinishBackup(ctx, b.url, *m); err != nil {
		return err
	}
	jobs := []savedJobView{}
	for _, job := range m.Jobs {
		// An offline backup takes no checkpoint, so each of its checkpoints is older than the command.
		jobs = append(jobs, savedJobView{job, m.Offline || b.answers[job.Name].GetOlderCheckpoint()})
	}
	value := object{
		"backup":    b.url,
		"clusterId": m.ClusterID,
		"offline":   m.Offline,
		"jobs":      jobs,

		"flinkClusters": mapped(m.FlinkClusters, flinkClusterName),
	}
	return result(b.cmd, value, func(p *page) {
		for _, job := range m.Jobs {
			p.linef("Saved job %s at %s.", job.Name, position(job.Checkpoint))
			if note := olderCheckpointNote(b.answers[job.Name]); note != "" {
				p.linef("%s", note)
			}
		}
		for _, cluster := range m.FlinkClusters {
			p.linef("Saved the records of Flink cluster %s. They name files that Flink deletes as its jobs go on.",
				cluster.Name)
		}
		p.linef("Backed up %s to %s.", text.Count(len(m.Jobs), "job"), b.url)
		if m.Offline {
			p.linef("It may be behind what the jobs committed: restoring it needs --accept-repeats.")
		}
	})
}

// without returns the jobs and the Flink clusters that --skip does not name. A name that matches none is a mistake.
func without[T any](skip []string, jobs []T, name func(T) string, flink []string) ([]T, []string, error) {
	names := append(mapped(jobs, name), flink...)
	for _, skipped := range skip {
		if !slices.Contains(names, skipped) {
			return nil, nil, fmt.Errorf("--skip: there is no job %q%s", skipped, didYouMean(skipped, names))
		}
	}
	skips := func(name string) bool { return slices.Contains(skip, name) }
	return slices.DeleteFunc(slices.Clone(jobs), func(job T) bool { return skips(name(job)) }),
		slices.DeleteFunc(slices.Clone(flink), skips), nil
}
