package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/storage/archive"
)

// saveFlinkClusters writes the records of each named Flink cluster, as read gives them.
func (b *backupRun) saveFlinkClusters(
	ctx context.Context,
	names []string,
	read func(name string) ([]*api.ElectionRecord, error),
) error {
	for _, name := range names {
		records, err := read(name)
		if err == nil && len(records) > 0 {
			var entry archive.BackupFlinkCluster
			entry, err = archive.WriteFlinkCluster(ctx, b.url, &api.ElectionBackup{Election: name, Records: records})
			b.manifest.FlinkClusters = append(b.manifest.FlinkClusters, entry)
		}
		if err != nil {
			return fmt.Errorf("the backup is unfinished (remove %s before trying again): Flink cluster %q: %w",
				b.url, name, err)
		}
	}
	return nil
}

// checkFlinkRestore refuses to restore a Flink cluster that exists, before anything is changed.
func checkFlinkRestore(ctx context.Context, c *client.Client, saved []archive.BackupFlinkCluster) error {
	if len(saved) == 0 {
		return nil
	}
	// This read is refused by a cluster whose format has no room for Flink.
	if _, err := c.Elections().Read(ctx, &api.ReadRecordsRequest{Election: saved[0].Name}); err != nil {
		return err
	}
	existing, err := flinkClusters(ctx, c)
	for _, cluster := range existing {
		if slices.Contains(mapped(saved, flinkClusterName), cluster.Name) {
			return fmt.Errorf("the cluster already has Flink cluster %[1]q of the backup; keep what is there with "+
				"--skip %[1]q, or stop its JobManagers and make room with `coordd flink delete`", cluster.Name)
		}
	}
	return err
}

func restoreFlinkCluster(ctx context.Context, c *client.Client, url string, saved archive.BackupFlinkCluster) error {
	records, err := saved.Read(ctx, url)
	if err != nil {
		return err
	}
	records.RequestId = newRequestID()
	if _, err := c.Elections().RestoreElection(ctx, records); err != nil {
		return fmt.Errorf("restore Flink cluster %q: %w", saved.Name, err)
	}
	return nil
}

func flinkClusterName(c archive.BackupFlinkCluster) string { return c.Name }
