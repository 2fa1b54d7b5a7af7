package cli

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/client"
)

func newFlink() *cobra.Command {
	return group("flink", "See the Flink clusters that keep their leader and checkpoints here",
		newFlinkList(),
		newFlinkShow(),
		newFlinkDelete(),
	)
}

func newFlinkList() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "list",
		Short:      "List the Flink clusters, with their leading JobManager and their standbys",
		Example:    "  coordd flink list",
		Args:       arguments(),
		SuggestFor: []string{"ls"},
	}
	r := remoteFlags(cmd, quick)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.run(cmd, func(ctx context.Context, c *client.Client) error {
			clusters, err := flinkClusters(ctx, c)
			if err != nil {
				return err
			}
			return result(cmd, mapped(clusters, flinkClusterOf), func(p *page) {
				if len(clusters) == 0 {
					notef(cmd, "There is no Flink cluster. One appears when its first JobManager starts.")
					return
				}
				p.row("CLUSTER", "LEADER", "STANDBYS", "JOBS", "LAST CHECKPOINT")
				for _, s := range clusters {
					p.row(s.Name, jobManagerText(s.Holder), strings.Join(mapped(s.Standbys, jobManagerText), ", "),
						s.Jobs, agoMillis(s.LastCheckpointUnixMillis))
				}
			})
		})
	}
	return cmd
}

func newFlinkShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show CLUSTER",
		Short: "Show a Flink cluster's JobManagers, jobs and retained checkpoints",
		Long: `Show a Flink cluster's JobManagers, jobs and retained checkpoints. It works while every JobManager
is down. A checkpoint's path is what "flink run -s" takes.`,
		Example:    "  coordd flink show default",
		SuggestFor: []string{"get", "describe", "status"},
	}
	onFlinkCluster(cmd, func(ctx context.Context, c *client.Client, name string) error {
		s, err := c.Elections().GetElection(ctx, &api.GetElectionRequest{Election: name})
		if err != nil {
			return err
		}
		value := flinkStatusOf(s)
		return result(cmd, value, func(p *page) { renderFlinkCluster(p, s, value.Jobs) })
	})
	return cmd
}

func renderFlinkCluster(p *page, s *api.ElectionStatus, jobs []flinkJobJSON) {
	p.row("Cluster", s.Name)
	if s.Holder == nil {
		p.row("Leader", "none: no JobManager is running")
	} else {
		p.row("Leader", fmt.Sprintf("%s, elected %s", jobManagerText(s.Holder), agoMillis(s.GrantedUnixMillis)))
	}
	p.row("Standbys", strings.Join(mapped(s.Standbys, jobManagerText), ", "))
	p.row("Stored", text.Size(s.Bytes))
	if len(s.Addresses) > 0 {
		p.section("Addresses")
		for _, a := range s.Addresses {
			p.row(a.Component, a.Address)
		}
	}
	for _, job := range jobs {
		p.section(strings.TrimSpace("Job " + job.ID + " " + job.Name))
		if len(job.Checkpoints) == 0 {
			p.linef("It has no checkpoint yet.")
			continue
		}
		p.row("CHECKPOINT", "COMPLETED", "SIZE", "PATH")
		for _, c := range job.Checkpoints {
			id := fmt.Sprint(c.ID)
			if c.Savepoint {
				id += " (savepoint)"
			}
			p.row(id, c.Completed.Local().Format(time.DateTime), text.Size(c.Bytes), c.Path)
		}
	}
}

func newFlinkDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete CLUSTER",
		Short: "Forget a Flink cluster's jobs and checkpoints",
		Long: `Forget a Flink cluster's jobs and checkpoints, so that its next JobManager starts with none. It is
refused while a JobManager is attached. The files in Flink's own directories stay.`,
		Example:    "  coordd flink delete default",
		SuggestFor: []string{"rm", "remove"},
	}
	onFlinkCluster(cmd, func(ctx context.Context, c *client.Client, name string) error {
		req := &api.DeleteElectionRequest{Election: name, RequestId: newRequestID()}
		if _, err := c.Elections().DeleteElection(ctx, req); err != nil {
			return err
		}
		return result(cmd, object{"name": name}, func(p *page) {
			p.linef("Deleted Flink cluster %s. Its files in high-availability.storageDir and its checkpoints' "+
				"files stay.", name)
		})
	})
	return cmd
}

// onFlinkCluster makes cmd a client command whose one argument is a Flink cluster. Flink writes a cluster's id with
// or without slashes around it, so both are taken.
func onFlinkCluster(cmd *cobra.Command, body func(ctx context.Context, c *client.Client, name string) error) {
	r := remoteFlags(cmd, quick)
	cmd.Args = arguments("CLUSTER")
	cmd.ValidArgsFunction = r.completeFirst(func(ctx context.Context, c *client.Client) []string {
		clusters, _ := flinkClusters(ctx, c) // Without an answer there is nothing to offer.
		return mapped(clusters, (*api.ElectionStatus).GetName)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !utf8.ValidString(args[0]) {
			return usagef("%q is not a Flink cluster's name; see `coordd flink list`", args[0])
		}
		return r.run(cmd, func(ctx context.Context, c *client.Client) error {
			return body(ctx, c, strings.Trim(args[0], "/"))
		})
	}
}

// flinkClusters lists them. A leader of the first release lacks the service, and so has none.
func flinkClusters(ctx context.Context, c *client.Client) ([]*api.ElectionStatus, error) {
	list, err := c.Elections().ListElections(ctx, &api.ListElectionsRequest{})
	if connect.CodeOf(err) == connect.CodeUnimplemented {
		return nil, nil
	}
	return list.GetElections(), err
}

// noticeableSilence is longer than any pause between a healthy JobManager's renewals.
const noticeableSilence = 3 * time.Second

func jobManagerText(c *api.ContenderStatus) string {
	switch silent := time.Duration(c.GetSilentMillis()) * time.Millisecond; {
	case c == nil:
		return ""
	case silent >= noticeableSilence:
		return fmt.Sprintf("%s (silent for %s)", c.Name, silent.Round(time.Second))
	case !c.Attached:
		return c.Name + " (not attached)"
	}
	return c.Name
}

func agoMillis(unixMillis int64) string {
	if unixMillis == 0 {
		return ""
	}
	return text.Ago(time.UnixMilli(unixMillis))
}
