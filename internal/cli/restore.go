package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/archive"
)

func newClusterRestore() *cobra.Command {
	var acceptRepeats bool
	var skip []string
	cmd := &cobra.Command{
		Use:   "restore URL",
		Short: "Create every job of a backup",
		Long: `Create every job of a backup, and copy its state in. None of them may exist yet. Start the jobs'
workers afterwards: one that comes first would create its job with empty state. The same holds for
the backup's Flink clusters and their JobManagers.

Stop the old cluster's workers first. Whatever they committed after the backup is produced again,
and this command warns of each job that was not stopped or finished when it was backed up.`,
		Example: `  coordd cluster restore s3://bucket/backups/monday
  coordd cluster restore /mnt/shared/rescue --accept-repeats`,
		Args: arguments("URL"),
	}
	cmd.Flags().BoolVar(&acceptRepeats, "accept-repeats", false,
		"restore a backup that was made offline, though output may be repeated")
	cmd.Flags().StringSliceVar(&skip, "skip", nil, "leave out this `JOB` or Flink cluster; may be repeated")
	r := remoteFlags(cmd, time.Hour)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		url, err := archive.ResolveBackup(args[0])
		if err != nil {
			return usageError{err}
		}
		return r.run(cmd, func(ctx context.Context, c *client.Client) error {
			backup, err := archive.ReadBackup(ctx, url)
			if err != nil {
				return err
			}
			if backup.Offline && !acceptRepeats {
				return fmt.Errorf(
					"the backup at %s was made from a stopped node and may be behind what its jobs committed, "+
						"so output may be repeated; give --accept-repeats to restore it",
					url,
				)
			}
			jobs, flink, err := without(skip, backup.Jobs, func(job archive.BackupJob) string { return job.Name },
				mapped(backup.FlinkClusters, flinkClusterName))
			if err != nil {
				return err
			}
			backup.Jobs = jobs
			backup.FlinkClusters = slices.DeleteFunc(backup.FlinkClusters, func(c archive.BackupFlinkCluster) bool {
				return !slices.Contains(flink, c.Name)
			})
			if err := checkRestore(ctx, c, url, backup); err != nil {
				return err
			}
			repeating, err := repeatingJobs(ctx, url, jobs)
			if err != nil {
				return err
			}
			for i, job := range jobs {
				if err := restoreJob(ctx, cmd, c, job.Name, storage.Join(url, job.Name), acceptRepeats); err != nil {
					return fmt.Errorf("restored %d of %s, then job %s: %w", i, text.Count(len(jobs), "job"), job.Name,
						err)
				}
				if slices.Contains(repeating, job.Name) {
					notef(cmd, "Job %s was not stopped at its savepoint, so any output that it committed after %s "+
						"will repeat. To move a job with no repeats, run `coordd job stop` before the backup.",
						job.Name, position(job.Checkpoint))
				}
			}
			for _, cluster := range backup.FlinkClusters {
				if err := restoreFlinkCluster(ctx, c, url, cluster); err != nil {
					return fmt.Errorf("restored %s, then could not %w", text.Count(len(jobs), "job"), err)
				}
			}
			value := object{"backup": url, "jobs": jobs, "mayRepeatOutput": repeating, "flinkClusters": flink}
			return result(cmd, value, func(p *page) {
				for _, name := range flink {
					p.linef("Restored the records of Flink cluster %s.", name)
				}
				for _, job := range jobs {
					p.linef("Restored job %s from %s.", job.Name, position(job.Checkpoint))
				}
				p.linef("Restored %s from %s. Workers can be started now.", text.Count(len(jobs), "job"), url)
			})
		})
	}
	return cmd
}

// checkRestore finds what can be found before the cluster is changed.
func checkRestore(ctx context.Context, c *client.Client, url string, backup archive.Backup) error {
	list, err := c.Jobs().ListJobs(ctx, &api.ListJobsRequest{})
	if err != nil {
		return err
	}
	existing := mapped(list.GetJobs(), (*api.JobSummary).GetName)
	var taken []string
	for _, job := range backup.Jobs {
		if slices.Contains(existing, job.Name) {
			taken = append(taken, job.Name)
		}
	}
	if names := strings.Join(taken, ","); names != "" {
		return fmt.Errorf("the cluster already has %s of the backup; "+
			"keep what is there with --skip %s, or make room with `coordd job delete`", text.Count(len(taken), "job"),
			names)
	}
	if err := checkFlinkRestore(ctx, c, backup.FlinkClusters); err != nil {
		return err
	}
	return backup.Check(ctx, url)
}

// repeatingJobs names the jobs that may have gone on after their savepoint. Only after a stop or a final checkpoint
// do a job's sources emit nothing more.
func repeatingJobs(ctx context.Context, url string, jobs []archive.BackupJob) ([]string, error) {
	names := []string{}
	for _, job := range jobs {
		saved, err := archive.Inspect(ctx, storage.Join(url, job.Name))
		if err != nil {
			return nil, err
		}
		if saved.Checkpoint.Kind == api.CheckpointKind_CHECKPOINT_KIND_REGULAR {
			names = append(names, job.Name)
		}
	}
	return names, nil
}

func restoreJob(ctx context.Context, cmd *cobra.Command, c *client.Client, job, url string, acceptRepeats bool) error {
	defer followCopy(ctx, cmd, c, job, url)()
	_, err := c.Jobs().RestoreJob(ctx,
		&api.RestoreJobRequest{Url: []byte(url), RequestId: newRequestID(), AcceptRepeats: acceptRepeats})
	return err
}
