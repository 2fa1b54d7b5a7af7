package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/client"
)

// Text shows this many of a job's tasks, failures and notices, unless --all is given.
const shownTasks, shownFailures, shownNotices = 32, 5, 10

func newJobShow() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "show JOB",
		Short: "Show a job's state, workers, subtasks and recent failures",
		Long: `Show a job's state, workers, subtasks and recent failures with their causes, and what a pending
checkpoint is waiting for. It also shows the job's counters as of its latest checkpoint, its workers'
notices, and commits and discoveries that have taken 10 s, timed out or failed.

Records, rates, gauges, back pressure, tasks that hang and the sources' progress are about a second old.
Records and failures are those that the present leader has seen.`,
		Example: `  coordd job show ingest
  coordd job show ingest --json`,
		Args:       arguments("JOB"),
		SuggestFor: []string{"status", "get", "describe", "inspect", "info"},
	}
	cmd.Flags().BoolVar(&all, "all", false, "leave out no subtask, split order, notice or failure")
	onJob(cmd, quick, func(ctx context.Context, c *client.Client, args []string) error {
		status, err := c.Jobs().GetJob(ctx, &api.GetJobRequest{Job: args[0]})
		if err != nil {
			return err
		}
		return result(cmd, jobStatusOf(status), func(p *page) {
			renderJob(p, status)
			renderGraph(p, status)
			renderTasks(p, status, all)
			renderFigures(p, status.GetSummary())
			renderCounters(p, status.GetSummary())
			renderGauges(p, status.GetSummary())
			renderOrders(p, status.GetSplitOrders(), all)
			renderLeftovers(p, status)
			renderSlowCalls(p, status)
			renderNotices(p, status, all)
			renderFailures(p, status, all)
		})
	})
	return cmd
}

func renderJob(p *page, s *api.JobStatus) {
	job := s.GetSummary()
	state := word(job.GetState())
	switch job.GetState() {
	case api.JobState_JOB_STATE_WAITING:
		state += " for a worker"
	case api.JobState_JOB_STATE_STOPPED, api.JobState_JOB_STATE_FAILED:
		state += fmt.Sprintf("; `coordd job resume %s` lets it go on", job.GetName())
	}
	p.row("Job:", fmt.Sprintf("%s (id %d, revision %d)", job.GetName(), job.GetId(), job.GetRevision()))
	p.row("State:", state)
	p.row("Health:", describeHealth(job))
	if id := s.GetRestoredCheckpoint(); id != 0 {
		p.row("Epoch:", fmt.Sprintf("%d, restored from checkpoint %d", job.GetEpoch(), id))
	} else {
		p.row("Epoch:", job.GetEpoch())
	}

	settings, mode := s.GetSpec().GetCheckpoints(), "exactly-once"
	if settings.GetAtLeastOnce() {
		mode = "at-least-once"
	}
	p.row("Checkpoints:",
		fmt.Sprintf("every %s, %s, %d retained", settings.GetInterval().AsDuration(), mode, settings.GetRetained()))
	if last := job.GetLastCheckpoint(); last != nil {
		p.row("Latest:", fmt.Sprintf("%d, %s: %s in %s (`coordd checkpoint show %s %[1]d` says where the time went)",
			last.GetId(), text.Ago(timeOf(last.GetTriggeredUnixMicros())), text.Size(last.GetSizeBytes()),
			micros(last.GetDurationMicros()), job.GetName()))
	} else {
		p.row("Latest:", "none yet")
	}
	if took := mapped(s.GetHistory(), (*api.CheckpointSummary).GetDurationMicros); len(took) > 1 {
		slices.Sort(took)
		p.row(
			"Durations:",
			fmt.Sprintf("median %s, longest %s, of the last %d", micros(took[len(took)/2]), micros(took[len(took)-1]),
				len(took)),
		)
	}
	for _, pending := range s.GetPending() {
		p.row("Pending:", describePending(pending))
	}
	if n := job.GetOutbox(); n > 0 {
		p.row("Outbox:", text.Count(n, "commit")+" not yet confirmed")
	}
	for _, lag := range job.GetLags() {
		records, age := text.Count(lag.GetRecords(), "record"), micros(lag.GetMillis()*1000)
		p.row("Lag:",
			fmt.Sprintf("%s is behind by %s, %s, %s", lag.GetOperator(), records, text.Size(lag.GetBytes()), age))
	}
	for _, o := range s.GetOperations() {
		what := strings.TrimSpace(operationKind(o) + " " + string(o.GetUrl()))
		if o.GetTotalBytes() > 0 {
			what += fmt.Sprintf(", %s of %s copied", text.Size(o.GetCopiedBytes()), text.Size(o.GetTotalBytes()))
		}
		p.row("Under way:", what)
	}
	if len(s.GetCause()) > 0 {
		p.section("Cause:")
		p.quote(string(s.GetCause()))
	}
}

func describePending(pending *api.JobStatus_Pending) string {
	awaited := strings.Join(pending.GetWaitingFor(), ", ")
	if more := int(pending.GetWaiting()) - len(pending.GetWaitingFor()); more > 0 {
		awaited += fmt.Sprintf(" and %d more", more)
	}
	if awaited == "" {
		awaited = "its Raft commit"
	}
	age := max(0, time.Since(timeOf(pending.GetTriggeredUnixMicros())))
	return fmt.Sprintf("%d began %s ago, and waits for %s", pending.GetId(), text.Duration(age), awaited)
}

func renderGraph(p *page, s *api.JobStatus) {
	p.linef("")
	p.row("OPERATOR", "PARALLELISM", "KEY GROUPS", "INPUTS")
	for _, o := range s.GetSpec().GetOperators() {
		inputs := mapped(o.GetInputs(), func(in *api.Input) string {
			from := in.GetOperator()
			if in.GetSide() != "" {
				from += "." + in.GetSide()
			}
			switch {
			case in.GetBroadcast():
				return from + " (broadcast)"
			case in.GetKeyed():
				return from + " (keyed)"
			}
			return from
		})
		p.row(o.GetName(), o.GetParallelism(), o.GetKeyGroups(), strings.Join(inputs, ", "))
	}
	if len(s.GetWorkers()) == 0 {
		return
	}
	p.linef("")
	p.row("WORKER", "REVISION", "TASKS", "EDGE ADDRESS")
	for _, w := range s.GetWorkers() {
		name := w.GetName()
		if w.GetLeaving() {
			name += " (leaving)"
		}
		p.row(name, w.GetRevision(), w.GetTasks(), w.GetEdgeAddress())
	}
}

// trouble ranks a task by how much a reader needs to see it.
func trouble(t *api.JobStatus_Task) float64 {
	switch {
	case t.GetFigures().GetHungIn() != "":
		return 3
	case t.GetState() != "running" && t.GetState() != "idle":
		return 2
	}
	return t.GetFigures().GetBackPressure()
}

func renderTasks(p *page, s *api.JobStatus, all bool) {
	tasks := s.GetTasks()
	if len(tasks) == 0 {
		return
	}
	shown := tasks
	if !all && len(tasks) > shownTasks {
		worseFirst := func(a, b *api.JobStatus_Task) int { return cmp.Compare(trouble(b), trouble(a)) }
		shown = slices.SortedStableFunc(slices.Values(tasks), worseFirst)[:shownTasks]
	}
	p.linef("")
	p.row("SUBTASK", "STATE", "ATTEMPT", "WORKER", "HELD UP")
	for _, t := range shown {
		p.row(fmt.Sprintf("%s/%d", t.GetHead(), t.GetIndex()), t.GetState(), t.GetAttempt(), t.GetWorker(),
			describeHoldUp(t, s.GetSummary()))
	}
	if more := len(tasks) - len(shown); more > 0 {
		p.linef("and %d more, which --all shows", more)
	}
}

func renderCounters(p *page, job *api.JobSummary) {
	if len(job.GetCounters()) == 0 {
		return
	}
	p.linef("")
	p.row("COUNTER", "OPERATOR", "VALUE")
	for _, c := range job.GetCounters() {
		p.row(c.GetName(), c.GetOperator(), c.GetValue())
	}
}

func renderLeftovers(p *page, s *api.JobStatus) {
	if len(s.GetLeftovers()) > 0 {
		p.section("What deleting the job leaves in other systems:")
	}
	for _, text := range leftoversOf(s) {
		p.quote(text)
	}
}

func renderSlowCalls(p *page, s *api.JobStatus) {
	for _, c := range s.GetSlowCalls() {
		p.section(describeSlowCall(c))
		if len(c.GetError()) > 0 {
			p.quote(string(c.GetError()))
		}
	}
	if len(s.GetSlowCalls()) > 0 {
		return
	}
	// A leader of the first release lists no slow calls, only the commits that have failed.
	for _, e := range s.GetCommitErrors() {
		p.section(fmt.Sprintf("The commit of checkpoint %d by %s has failed %s, and is being retried:",
			e.GetCheckpoint(), e.GetOperator(), text.Count(e.GetTries(), "time")))
		p.quote(string(e.GetError()))
	}
}

func describeSlowCall(c *api.JobStatus_SlowCall) string {
	subject := "The discovery of splits by " + c.GetOperator()
	if c.GetKind() == "commit" {
		subject = fmt.Sprintf("The commit of checkpoint %d by %s", c.GetCheckpoint(), c.GetOperator())
	}
	age := micros(c.GetAgeMicros())
	if c.GetTries() == 0 {
		return fmt.Sprintf("%s has waited %s for a worker.", subject, age)
	}
	progress := fmt.Sprintf("try %d on worker %s, %s in all", c.GetTries(), c.GetWorker(), age)
	switch c.GetState() {
	case "timed-out":
		return fmt.Sprintf("%s has timed out, and is being retried (%s):", subject, progress)
	case "failing":
		return fmt.Sprintf("%s has failed, and is being retried (%s):", subject, progress)
	}
	return fmt.Sprintf("%s is slow (%s).", subject, progress)
}

func renderNotices(p *page, s *api.JobStatus, all bool) {
	notices := s.GetNotices()
	switch {
	case len(notices) == 0:
		return
	case len(notices) > shownNotices && !all:
		p.section(fmt.Sprintf("The last %d of %d notices, which --all shows:", shownNotices, len(notices)))
		notices = notices[len(notices)-shownNotices:]
	default:
		p.section("Notices:")
	}
	for _, n := range notices {
		from := strings.TrimSpace(n.GetWorker() + " " + n.GetOperator())
		p.linef("  %s, from %s", text.Ago(timeOf(n.GetUnixMicros())), from)
		p.quote(string(n.GetText()))
	}
	if dropped := s.GetDroppedNotices(); dropped > 0 {
		p.linef("  The leader has dropped %s; the workers' logs have them all.", text.Count(dropped, "older notice"))
	}
}

func renderFailures(p *page, s *api.JobStatus, all bool) {
	failures := s.GetFailures()
	switch {
	case len(failures) > shownFailures && !all:
		p.section(fmt.Sprintf("The last %d of %d recent failures, which --all shows:", shownFailures, len(failures)))
		failures = failures[len(failures)-shownFailures:]
	case len(failures) > 0:
		p.section("Recent failures:")
	}
	for _, f := range failures {
		p.linef("  %s, epoch %d: %s %s", text.Ago(timeOf(f.GetUnixMicros())), f.GetEpoch(), f.GetKind(), f.GetSubject())
		p.quote(string(f.GetCause()))
	}
}

func micros(n uint64) string { return text.Duration(time.Duration(n) * time.Microsecond) }
