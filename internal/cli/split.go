package cli

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/model/steering"
)

// effectTimeout is how long a command waits for a checkpoint that holds its order's effect.
const effectTimeout = 5 * time.Second

func newSplit() *cobra.Command {
	return group("split", "See and steer the splits of a job's sources",
		newSplitList(),
		newSplitOrder(api.SplitOrder_KIND_PAUSE, "Stop reading a split until it is resumed",
			`Stop reading a split, and keep its position. The job's other splits go on, and the job does not finish
while one is paused.`),
		newSplitOrder(api.SplitOrder_KIND_RESUME, "Go on reading a paused split",
			"Go on reading a paused split at its position."),
		newSplitOrder(api.SplitOrder_KIND_SKIP, "Give up the rest of a split",
			`Count a split as finished where it stands. The rest of its records are never read, and splits that wait
for it can start. Pause it first to see exactly where that is.`),
		newSplitSeek(),
		newSplitOrder(api.SplitOrder_KIND_CANCEL, "Withdraw a split's seeks and skips that still wait",
			"Withdraw a split's seeks and skips that have not taken effect. `coordd job show` lists them."),
	)
}

func newSplitOrder(kind api.SplitOrder_Kind, short, long string) *cobra.Command {
	cmd := &cobra.Command{
		Use: word(kind) + " JOB SPLIT", Short: short, Long: long,
		Example: fmt.Sprintf("  coordd split %s feeds orders", word(kind)),
	}
	giveOrder(cmd, &api.SplitOrder{Kind: kind})
	return cmd
}

func newSplitSeek() *cobra.Command {
	var from, to string
	order := &api.SplitOrder{Kind: api.SplitOrder_KIND_SEEK}
	cmd := &cobra.Command{
		Use:   "seek JOB SPLIT --to POSITION",
		Short: "Move a split to another position, or past a bad record",
		Long: `Move a split to another position. A seek forward leaves records out, and a seek back repeats them.
Only the source knows what a position means, and it may refuse one: copy its form from ` + "`coordd split list`" + `.
The empty position is the split's beginning.

With --from, the split is read as usual until it stands at exactly that position, and jumps there. Use
it to skip a bad record: the job restarts from a checkpoint before that record, and without --from the
good records in between would be left out too. The record's error gives the whole command.`,
		Example: `  coordd split seek feeds orders --from 41 --to 42
  coordd split seek feeds orders --to ''`,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if !cmd.Flags().Changed("to") {
				return usagef("missing --to: give the position to go on from")
			}
			if order.To, err = steering.Parse(to); err != nil {
				return usagef("--to: %w", err)
			}
			if cmd.Flags().Changed("from") {
				if order.From, err = steering.Parse(from); err != nil {
					return usagef("--from: %w", err)
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `POSITION` to go on from (required)")
	cmd.Flags().StringVar(&from, "from", "", "jump only when the split stands at this `POSITION`")
	giveOrder(cmd, order)
	return cmd
}

// giveOrder makes cmd a command that gives the order for the split in its arguments.
func giveOrder(cmd *cobra.Command, order *api.SplitOrder) {
	cmd.Args = arguments("JOB", "SPLIT")
	cmd.Flags().StringVar(&order.Operator, "source", "", "the `NAME` of the split's source, if the job has several")
	cmd.Flags().StringVar(&order.By, "by", "", "the `NAME` of who asks, for the job's history (default USER@HOST)")
	onJob(cmd, quick, func(ctx context.Context, c *client.Client, args []string) (err error) {
		if order.Split, err = steering.Parse(args[1]); err != nil {
			return usagef("SPLIT: %w", err)
		}
		if !utf8.ValidString(order.Operator) || !utf8.ValidString(order.By) {
			return usagef("--source and --by must be UTF-8")
		}
		if order.By == "" {
			order.By = whoAsks()
		}
		req := &api.OperateRequest{Job: args[0], Kind: api.OperationKind_OPERATION_KIND_STEER, SplitOrder: order}
		resp, err := operateFully(ctx, c, req)
		if err != nil {
			return err
		}
		given := awaitEffect(ctx, c, args[0], resp.GetSplitOrder())
		if given.GetState() == api.SplitOrder_STATE_REFUSED {
			return fmt.Errorf("the source has refused order %d, and the split has not moved; the notices in "+
				"`coordd job show %s` say why", given.GetNumber(), args[0])
		}
		return result(cmd, orderOf(given), func(p *page) {
			p.linef("Order %d, %s: %s.", given.GetNumber(), describeOrder(given), describeOutcome(given))
			if given.GetState() == api.SplitOrder_STATE_WAITING {
				p.linef(
					"It is in the log, and takes effect when the job reads that split; `coordd job show %s` follows it.",
					args[0],
				)
			}
		})
	})
}

func whoAsks() string {
	name := "unknown"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // The user alone is still worth recording.
	who := name + "@" + host
	return strings.ToValidUTF8(who[:min(len(who), steering.MaxBy)], "")
}

// awaitEffect returns the order as it stands after a checkpoint. The order is in the log either way, so a job that can
// take none is no error.
func awaitEffect(ctx context.Context, c *client.Client, job string, order *api.SplitOrder) *api.SplitOrder {
	if order.GetState() != api.SplitOrder_STATE_WAITING || order.From != nil {
		return order
	}
	ctx, cancel := context.WithTimeout(ctx, effectTimeout)
	defer cancel()
	if _, err := c.Jobs().TriggerCheckpoint(ctx, &api.TriggerCheckpointRequest{Job: job}); err != nil {
		return order
	}
	status, _ := c.Jobs().GetJob(ctx, &api.GetJobRequest{Job: job})
	for _, later := range status.GetSplitOrders() {
		if later.GetNumber() == order.GetNumber() {
			return later
		}
	}
	return order
}

func describeOrder(o *api.SplitOrder) string {
	s := fmt.Sprintf("%s %s of %s", word(o.GetKind()), steering.Word(o.GetSplit()), o.GetOperator())
	if o.From != nil {
		s += " from " + steering.Word(o.GetFrom())
	}
	if o.GetKind() == api.SplitOrder_KIND_SEEK {
		s += " to " + steering.Word(o.GetTo())
	}
	return s
}

func describeOutcome(o *api.SplitOrder) string {
	s := word(o.GetState())
	if o.GetState() == api.SplitOrder_STATE_OVERTAKEN {
		return s + " by the split's end"
	}
	if o.GetState() == api.SplitOrder_STATE_REFUSED {
		return s + " by the source, whose reason is among the job's notices"
	}
	if o.At != nil {
		s += " at position " + steering.Word(o.GetAt())
	}
	if o.GetCheckpoint() != 0 {
		s += fmt.Sprintf(", as of checkpoint %d", o.GetCheckpoint())
	}
	return s
}

func orderOf(o *api.SplitOrder) object {
	order := object{
		"number": o.GetNumber(), "kind": word(o.GetKind()), "source": o.GetOperator(),
		"split": steering.Text(o.GetSplit()), "by": o.GetBy(), "at": timeOf(o.GetUnixMicros()),
		"state": word(o.GetState()), "checkpoint": o.GetCheckpoint(),
	}
	if o.GetKind() == api.SplitOrder_KIND_SEEK {
		order["to"] = steering.Text(o.GetTo())
	}
	if o.From != nil {
		order["from"] = steering.Text(o.GetFrom())
	}
	if o.At != nil {
		order["position"] = steering.Text(o.GetAt())
	}
	return order
}
