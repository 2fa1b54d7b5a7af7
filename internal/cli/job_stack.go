package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
)

func newJobStack() *cobra.Command {
	req := &api.GetStackRequest{}
	cmd := &cobra.Command{
		Use:   "stack JOB OPERATOR INDEX",
		Short: "Show where a subtask's goroutines are, such as one that hangs",
		Long: `Show the stacks of the goroutines of the task that runs a subtask, and of those that its code has
started. The task goes on meanwhile. ` + "`coordd job show`" + ` names the tasks that hang.`,
		Example: "  coordd job stack ingest pipe 0",
		Args:    arguments("JOB", "OPERATOR", "INDEX"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req.Job, req.Operator = args[0], args[1]
			req.Subtask, err = parseIndex(args[2])
			return err
		},
	}
	onJob(cmd, quick, func(ctx context.Context, c *client.Client, _ []string) error {
		resp, err := c.Jobs().GetStack(ctx, req)
		if err != nil {
			return explainMissingCall(err)
		}
		value := object{
			"name": req.Job, "operator": req.Operator, "subtask": req.Subtask,
			"worker": resp.GetWorker(), "stack": string(resp.GetStack()),
		}
		return result(cmd, value, func(p *page) {
			p.linef("Subtask %d of %s, on worker %s:", req.Subtask, req.Operator, resp.GetWorker())
			p.quote(string(resp.GetStack()))
		})
	})
	return cmd
}
