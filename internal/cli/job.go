package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/storage/archive"
	"github.com/coordd/coordd/internal/wait"
)

func newJob() *cobra.Command {
	return group("job", "See and steer jobs",
		newJobList(),
		newJobShow(),
		newJobWait(),
		newJobStop(),
		newJobResume(),
		newJobStack(),
		newJobRestartTask(),
		newJobRescale(),
		newJobDelete(),
	)
}

func newJobList() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "list",
		Short:      "List the jobs, those in trouble first",
		Example:    "  coordd job list",
		Args:       arguments(),
		SuggestFor: []string{"ls"},
	}
	r := remoteFlags(cmd, quick)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.run(cmd, func(ctx context.Context, c *client.Client) error {
			resp, err := c.Jobs().ListJobs(ctx, &api.ListJobsRequest{})
			if err != nil {
				return err
			}
			return result(cmd, mapped(resp.GetJobs(), jobOf), func(p *page) {
				if len(resp.GetJobs()) == 0 {
					notef(cmd, "There are no jobs. A job is created by its first worker: see `coordd pipe --help`.")
					return
				}
				p.row("NAME", "STATE", "WORKERS", "TASKS", "EPOCH", "CHECKPOINT", "SIZE", "TAKEN", "HEALTH")
				for _, job := range worstFirst(resp.GetJobs()) {
					var id, size, taken string
					if last := job.GetLastCheckpoint(); last != nil {
						id, size = fmt.Sprint(last.GetId()), text.Size(last.GetSizeBytes())
						taken = text.Ago(timeOf(last.GetTriggeredUnixMicros()))
					}
					p.row(job.GetName(), word(job.GetState()), job.GetWorkers(), job.GetTasks(), job.GetEpoch(), id,
						size, taken, describeHealth(job))
				}
			})
		})
	}
	return cmd
}

var (
	restStates = []string{"stopped", "finished", "failed"}
	jobStates  = append([]string{"waiting", "running", "restoring", "stopping"}, restStates...)
)

func newJobWait() *cobra.Command {
	var state string
	cmd := &cobra.Command{
		Use:   "wait JOB --state STATE",
		Short: "Wait until a job is in a state",
		Long: `Wait until a job is in a state. It fails as soon as the job is at rest (stopped, finished or failed)
in another. A job that does not exist yet gets 5 s to appear, or all of --timeout if that is given.`,
		Example: "  coordd job wait ingest --state finished --timeout 1h",
		Args:    arguments("JOB"),
		PreRunE: func(*cobra.Command, []string) error {
			all := strings.Join(jobStates, ", ")
			if state == "" {
				return usagef("missing --state: give one of %s", all)
			}
			if !slices.Contains(jobStates, state) {
				return usagef("--state takes one of %s, not %q%s", all, state, didYouMean(state, jobStates))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&state, "state", "", "the `STATE` to wait for: "+strings.Join(jobStates, ", ")+" (required)")
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(jobStates, cobra.ShellCompDirectiveNoFileComp))
	onJob(cmd, endless, func(ctx context.Context, c *client.Client, args []string) error {
		status, err := awaitState(ctx, c, args[0], state, cmd.Flags().Changed("timeout"))
		if err != nil {
			return err
		}
		return result(cmd, jobOf(status.GetSummary()),
			func(p *page) { p.linef("Job %s is in state %s.", args[0], state) })
	})
	return cmd
}

// awaitState polls, often at first, until the job is in the wanted state or cannot get there by itself.
func awaitState(ctx context.Context, c *client.Client, job, want string, hasTimeout bool) (*api.JobStatus, error) {
	const appearance = 5 * time.Second
	var seen *api.JobSummary
	var unknown error
	for began := time.Now(); ; {
		status, err := c.Jobs().GetJob(ctx, &api.GetJobRequest{Job: job})
		state, code := word(status.GetSummary().GetState()), connect.CodeOf(err)
		replaced := err == nil && status.GetSummary().GetId() != seen.GetId()
		switch {
		case seen != nil && (code == connect.CodeNotFound || replaced):
			return nil, fmt.Errorf("job %s was deleted before it reached state %s", job, want)
		case code == connect.CodeNotFound && (hasTimeout || time.Since(began) < appearance):
			unknown = err
		case code == connect.CodeDeadlineExceeded && seen != nil:
			return nil, fmt.Errorf(
				"job %s is still in state %s, not %s; see `coordd job show %[1]s`, or give a longer --timeout", job,
				word(seen.GetState()), want)
		case code == connect.CodeDeadlineExceeded && unknown != nil:
			return nil, unknown
		case err != nil:
			return nil, err
		case state == want:
			return status, nil
		case state == "failed":
			return nil, fmt.Errorf("job %s has failed: %s\nWhen the cause is mended, run `coordd job resume %[1]s`",
				job, status.GetCause())
		case slices.Contains(restStates, state):
			return nil, fmt.Errorf("job %s has %s, so it will not reach state %s; see `coordd job show %[1]s`", job,
				state, want)
		default:
			seen = status.GetSummary()
		}
		// If the context ends, the next call says so.
		_ = wait.Sleep(ctx, min(10*time.Millisecond+time.Since(began)/20, 250*time.Millisecond))
	}
}

func newJobStop() *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use:   "stop JOB",
		Short: "Stop a job at a checkpoint",
		Long: `Stop a job at a checkpoint, and return when its output up to there is committed.
The job keeps its state, and ` + "`coordd job resume`" + ` lets it go on. The workers of ` + "`coordd pipe`" + ` exit;
workers built on the SDK stay attached, and wait for the resume.

A job that has no worker, or has not been running for 10 s, stops at its latest checkpoint. The answer
then says that the checkpoint is older than the request.`,
		Example: `  coordd job stop ingest
  coordd job stop ingest --savepoint s3://bucket/savepoints/before-move`,
		Args: arguments("JOB"),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("savepoint") {
				if url, err = archive.Resolve(url); err != nil {
					return usagef("--savepoint: %w", err)
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&url, "savepoint", "", "also write a savepoint to this `URL`, which must be new or empty")
	onJob(cmd, lengthy, func(ctx context.Context, c *client.Client, args []string) error {
		endProgress := func() {}
		if url != "" {
			endProgress = followCopy(ctx, cmd, c, args[0], url)
		}
		req := &api.OperateRequest{Job: args[0], Kind: api.OperationKind_OPERATION_KIND_STOP, Url: []byte(url)}
		resp, err := operateFully(ctx, c, req)
		endProgress()
		if err != nil {
			return err
		}
		value := object{
			"name":            args[0],
			"checkpoint":      resp.GetCheckpoint(),
			"olderCheckpoint": resp.GetOlderCheckpoint(),
		}
		if url != "" {
			value["savepoint"] = url
		}
		return result(cmd, value, func(p *page) {
			p.linef("Stopped job %s at %s.", args[0], position(resp.GetCheckpoint()))
			if note := olderCheckpointNote(resp); note != "" {
				p.linef("%s", note)
			}
			if url != "" {
				p.linef("Its savepoint is at %s.", url)
			}
		})
	})
	return cmd
}

// position names the checkpoint that a job stands at.
func position(checkpoint uint64) string {
	if checkpoint == 0 {
		return "its start"
	}
	return fmt.Sprintf("checkpoint %d", checkpoint)
}

func newJobResume() *cobra.Command {
	req := &api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_RESUME}
	cmd := &cobra.Command{
		Use:   "resume JOB",
		Short: "Let a stopped or failed job go on",
		Long: `Let a stopped or failed job go on from its latest checkpoint, once it has workers.

--checkpoint picks an older one, for when the latest cannot be read. The newer ones are dropped, and
output that was committed after it is produced again.`,
		Example: `  coordd job resume ingest
  coordd job resume ingest --checkpoint 41 --accept-repeats`,
		Args:       arguments("JOB"),
		SuggestFor: []string{"start", "restart"},
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if req.GetCheckpoint() == 0 && cmd.Flags().Changed("checkpoint") {
				return usagef("checkpoint ids start at 1; see `coordd checkpoint list`")
			}
			return nil
		},
	}
	cmd.Flags().Uint64Var(&req.Checkpoint, "checkpoint", 0, "go on from the retained checkpoint with this `ID`")
	cmd.Flags().BoolVar(&req.AcceptRepeats, "accept-repeats", false, "accept that output after --checkpoint repeats")
	onJob(cmd, lengthy, func(ctx context.Context, c *client.Client, args []string) error {
		req.Job = args[0]
		id, err := operate(ctx, c, req)
		if err != nil {
			return err
		}
		return result(cmd, object{"name": args[0], "checkpoint": id}, func(p *page) {
			p.linef("Resumed job %s from %s. It runs once it has a worker.", args[0], position(id))
		})
	})
	return cmd
}

func newJobRescale() *cobra.Command {
	req := &api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_RESCALE}
	cmd := &cobra.Command{
		Use:   "rescale JOB OPERATOR=N...",
		Short: "Change the parallelism of operators",
		Long: `Change the parallelism of operators. The job takes a checkpoint and goes on from it, with its state
dealt out anew. ` + "`coordd job show`" + ` lists the operators.`,
		Example:    "  coordd job rescale ingest pipe=8",
		Args:       arguments("JOB", "OPERATOR=N..."),
		SuggestFor: []string{"scale"},
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req.Job = args[0]
			req.Parallelism, err = parseParallelism(args[1:])
			return err
		},
	}
	onJob(cmd, lengthy, func(ctx context.Context, c *client.Client, args []string) error {
		id, err := operate(ctx, c, req)
		if err != nil {
			return err
		}
		return result(cmd, object{"name": args[0], "checkpoint": id}, func(p *page) {
			p.linef("Rescaled job %s to %s.", args[0], strings.Join(args[1:], ", "))
		})
	})
	return cmd
}

func parseParallelism(args []string) ([]*api.Parallelism, error) {
	var all []*api.Parallelism
	for _, arg := range args {
		operator, number, _ := strings.Cut(arg, "=")
		n, err := strconv.ParseUint(number, 10, 32)
		if err != nil || n == 0 || operator == "" || !utf8.ValidString(operator) {
			return nil, usagef("%q is not OPERATOR=N with N at least 1, such as pipe=8", arg)
		}
		if slices.ContainsFunc(all, func(p *api.Parallelism) bool { return p.GetOperator() == operator }) {
			return nil, usagef("operator %q is given twice", operator)
		}
		all = append(all, &api.Parallelism{Operator: operator, Subtasks: uint32(n)})
	}
	return all, nil
}

func newJobDelete() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "delete JOB",
		Short: "Delete a job and its checkpoints",
		Long: `Delete a job and its checkpoints, and free its name. Its output and savepoints stay, and so does
what it has made in other systems, such as a replication slot: the answer lists that.
A job that is not stopped, finished or failed needs --force.`,
		Example:    "  coordd job delete ingest",
		Args:       arguments("JOB"),
		SuggestFor: []string{"rm", "remove", "cancel", "kill"},
	}
	cmd.Flags().BoolVar(&force, "force", false,
		"delete it even if it is not at rest; output that is not yet committed is lost")
	onJob(cmd, quick, func(ctx context.Context, c *client.Client, args []string) error {
		// Afterwards nobody could say what the job leaves behind. If this fails, the deletion reports why.
		status, _ := c.Jobs().GetJob(ctx, &api.GetJobRequest{Job: args[0]})
		req := &api.DeleteJobRequest{Job: args[0], RequestId: newRequestID(), Force: force}
		if _, err := c.Jobs().DeleteJob(ctx, req); err != nil {
			return err
		}
		value := object{"name": args[0]}
		if leftovers := leftoversOf(status); len(leftovers) > 0 {
			value["leftovers"] = leftovers
		}
		return result(cmd, value, func(p *page) {
			p.linef("Deleted job %s.", args[0])
			renderLeftovers(p, status)
		})
	})
	return cmd
}
