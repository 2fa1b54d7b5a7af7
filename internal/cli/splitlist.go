package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/model/steering"
)

// shownPosition is how many characters of a position the table shows.
const shownPosition = 60

func newSplitList() *cobra.Command {
	var id string
	req := &api.ListSplitsRequest{Query: &api.SplitQuery{}}
	cmd := &cobra.Command{
		Use:   "list JOB",
		Short: "List a job's splits with their owner, position, rate and last progress",
		Long: `List a job's splits: those with an owner, and then those that are queued. Positions are live, so a
failure may take a split back to the latest checkpoint. For a subtask that does not run, they are that
checkpoint's. An id or position that is not printable text is shown as hex:..., and taken in that form.`,
		Example: `  coordd split list feeds
  coordd split list feeds --split orders --json`,
		Args:       arguments("JOB"),
		SuggestFor: []string{"ls", "show"},
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if req.Query.Id, err = steering.Parse(id); err != nil {
				return usagef("--split: %w", err)
			}
			if !utf8.ValidString(req.Query.Operator) {
				return usagef("--source must be UTF-8")
			}
			if req.Query.Limit == 0 || req.Query.Limit > 100_000 {
				return usagef("--limit takes 1 to 100000")
			}
			req.Job, req.Finished = args[0], req.Finished || id != ""
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Query.Operator, "source", "", "list only the splits of the source with this `NAME`")
	flags.StringVar(&id, "split", "", "list only the split with this `ID`, and its whole position")
	flags.BoolVar(&req.Finished, "finished", false, "list finished splits too")
	flags.Uint32Var(&req.Query.Limit, "limit", 1000, "list at most `N` splits")
	onJob(cmd, quick, func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := c.Jobs().ListSplits(ctx, req)
		if err != nil {
			return explainMissingCall(err)
		}
		value := object{
			"splits": mapped(list.GetSplits(), splitOf), "more": list.GetMore(),
			"gaps": append([]string{}, list.GetGaps()...),
		}
		return result(cmd, value, func(p *page) { renderSplits(p, list, id != "") })
	})
	return cmd
}

// explainMissingCall explains the bare 404 with which a node of the first release answers a call that it lacks.
func explainMissingCall(err error) error {
	if connect.CodeOf(err) == connect.CodeUnimplemented {
		return errors.New("a node is of a release that lacks this command; upgrade the nodes")
	}
	return err
}

func splitState(s *api.SplitStatus) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(s.GetState().String(), "STATE_")), "_", "-")
}

func splitOf(s *api.SplitStatus) object {
	split := object{"source": s.GetOperator(), "id": steering.Text(s.GetId()), "state": splitState(s)}
	if s.Subtask != nil {
		split["subtask"], split["worker"], split["position"] = s.GetSubtask(), s.GetWorker(), steering.Text(
			s.GetPosition(),
		)
	}
	if s.RecordsPerSecond != nil {
		split["recordsPerSecond"] = s.GetRecordsPerSecond()
	}
	if s.GetQuietMicros() > 0 {
		split["quietMs"] = millis(s.GetQuietMicros())
	}
	if s.GetTries() > 0 {
		split["error"], split["tries"] = string(s.GetError()), s.GetTries()
		split["retryInMs"] = millis(s.GetRetryInMicros())
	}
	return split
}

func renderSplits(p *page, list *api.ListSplitsResponse, whole bool) {
	if len(list.GetSplits()) == 0 {
		p.linef("There is no split to list.")
	} else {
		p.row("SOURCE", "SPLIT", "STATE", "SUBTASK", "WORKER", "RECORDS/S", "PROGRESS", "POSITION")
	}
	for _, s := range list.GetSplits() {
		var subtask, rate, progress string
		position := steering.Text(s.GetPosition())
		if !whole && utf8.RuneCountInString(position) > shownPosition {
			position = fmt.Sprintf("%.*s... (%s)", shownPosition, position, text.Size(uint64(len(s.GetPosition()))))
		}
		if s.Subtask != nil {
			subtask = fmt.Sprint(s.GetSubtask())
		}
		if s.RecordsPerSecond != nil {
			rate = perSecond(s.GetRecordsPerSecond())
		}
		if s.GetQuietMicros() > 0 {
			progress = seconds(int64(s.GetQuietMicros())) + " ago"
		}
		p.row(
			s.GetOperator(),
			steering.Text(s.GetId()),
			splitState(s),
			subtask,
			s.GetWorker(),
			rate,
			progress,
			position,
		)
	}
	if more := list.GetMore(); more > 0 {
		p.linef("and %d more; raise --limit, or choose with --source or --split", more)
	}
	for _, s := range list.GetSplits() {
		if s.GetTries() == 0 {
			continue
		}
		next := ""
		if s.GetState() == api.SplitStatus_STATE_BACKING_OFF {
			next = ", and is tried again in " + micros(s.GetRetryInMicros())
		}
		p.section(fmt.Sprintf("Split %s of %s has failed %s in a row%s:",
			steering.Word(s.GetId()), s.GetOperator(), text.Count(s.GetTries(), "time"), next))
		p.quote(string(s.GetError()))
	}
	for _, gap := range list.GetGaps() {
		p.section("Note: " + gap + ".")
	}
}
