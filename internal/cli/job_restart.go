package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
)

func newJobRestartTask() *cobra.Command {
	req := &api.RestartTaskRequest{}
	cmd := &cobra.Command{
		Use:   "restart-task JOB OPERATOR INDEX",
		Short: "Restart a subtask that hangs, or drill a task failure",
		Long: `Fail a subtask's attempt. It restarts from the latest checkpoint, with the tasks that keyed edges
connect it to. That does not count toward the job's limit of failures.`,
		Example: "  coordd job restart-task ingest pipe 0",
		Args:    arguments("JOB", "OPERATOR", "INDEX"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req.Job, req.Operator = args[0], args[1]
			req.Subtask, err = parseIndex(args[2])
			return err
		},
	}
	onJob(cmd, quick, func(ctx context.Context, c *client.Client, _ []string) error {
		if _, err := c.Jobs().RestartTask(ctx, req); err != nil {
			return err
		}
		return result(cmd, object{"name": req.Job, "operator": req.Operator, "subtask": req.Subtask}, func(p *page) {
			p.linef("Subtask %d of %s restarts.", req.Subtask, req.Operator)
		})
	})
	return cmd
}

func parseIndex(arg string) (uint32, error) {
	index, err := strconv.ParseUint(arg, 10, 32)
	if err != nil {
		return 0, usagef("INDEX is a subtask's number from 0, and %q is none", arg)
	}
	return uint32(index), nil
}
