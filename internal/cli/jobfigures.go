package cli

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/model/steering"
)

const (
	// shownOrders is how many split orders that have ended the text shows, unless --all is given.
	shownOrders = 5
	// longQuiet is how long a split may go without progress before the text names it.
	longQuiet = 5 * time.Second
)

// age returns the microseconds since a time in the job's figures, by the leader's clock.
func age(job *api.JobSummary, unixMicros int64) int64 {
	return max(job.GetNowUnixMicros()-unixMicros, 0)
}

// seconds shows an age that was sampled about once a second.
func seconds(micros int64) string {
	return (time.Duration(micros) * time.Microsecond).Round(time.Second).String()
}

func perSecond(rate float64) string {
	if rate < 10 {
		return humanize.FtoaWithDigits(rate, 1)
	}
	return humanize.Commaf(math.Round(rate))
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func renderFigures(p *page, job *api.JobSummary) {
	if len(job.GetOperators()) == 0 {
		return
	}
	p.linef("")
	p.row("RECORDS OF", "IN", "OUT", "IN/S", "OUT/S", "BACK PRESSURE")
	for _, f := range job.GetOperators() {
		p.row(f.GetOperator(), humanize.Comma(int64(f.GetRecordsIn())), humanize.Comma(int64(f.GetRecordsOut())),
			perSecond(f.GetInPerSecond()), perSecond(f.GetOutPerSecond()), percent(f.GetBackPressure()))
	}
	header := true
	for _, f := range job.GetOperators() {
		if s := f.GetSource(); s != nil {
			if header {
				p.linef("")
				p.row("SPLITS OF", "READING", "PAUSED", "BACKING OFF", "PROGRESS")
			}
			progress := "none yet"
			if s.GetProgressUnixMicros() != 0 {
				progress = seconds(age(job, s.GetProgressUnixMicros())) + " ago"
			}
			p.row(f.GetOperator(), s.GetReading(), s.GetPaused(), s.GetBackingOff(), progress)
			header = false
		}
	}
	for _, f := range job.GetOperators() {
		renderCulprits(p, job, f)
	}
}

// renderCulprits names what holds an operator up, and the command that shows more.
func renderCulprits(p *page, job *api.JobSummary, f *api.OperatorFigures) {
	stack := func(c *api.Culprit) string {
		return fmt.Sprintf("`coordd job stack %s %s %d` shows where", job.GetName(), f.GetOperator(), c.GetSubtask())
	}
	if c := f.GetHung(); c != nil {
		others := ""
		if n := f.GetHungTasks() - 1; n > 0 {
			others = fmt.Sprintf(", and %d more hang there", n)
		}
		p.section(fmt.Sprintf("Subtask %d on worker %s has hung in %s for %s%s; %s.", c.GetSubtask(), c.GetWorker(),
			f.GetOperator(), seconds(age(job, c.GetSinceUnixMicros())), others, stack(c)))
	}
	quiet := func(c *api.Culprit) string {
		return fmt.Sprintf("Split %s of %s, on worker %s, has made no progress for %s", steering.Word(c.GetSplit()),
			f.GetOperator(), c.GetWorker(), seconds(age(job, c.GetSinceUnixMicros())))
	}
	c := f.GetSource().GetQuietest()
	if c != nil && len(c.GetError()) == 0 && age(job, c.GetSinceUnixMicros()) >= longQuiet.Microseconds() {
		p.section(fmt.Sprintf("%s; %s it waits.", quiet(c), stack(c)))
	}
	if c := f.GetSource().GetFailing(); c != nil {
		p.section(quiet(c) + ", and backs off from:")
		p.quote(string(c.GetError()))
	}
}

func renderGauges(p *page, job *api.JobSummary) {
	for i, gauge := range gaugesOf(job) {
		if i == 0 {
			p.linef("")
			p.row("GAUGE", "OPERATOR", "VALUE")
		}
		p.row(gauge["name"], gauge["operator"], gauge["value"])
	}
}

func gaugesOf(job *api.JobSummary) []object {
	gauges := []object{}
	for _, f := range job.GetOperators() {
		for _, g := range f.GetGauges() {
			gauges = append(gauges, object{"operator": f.GetOperator(), "name": g.GetName(), "value": g.GetValue()})
		}
	}
	return gauges
}

func renderOrders(p *page, orders []*api.SplitOrder, all bool) {
	shown := orders
	if !all && len(orders) > shownOrders {
		older := slices.Clone(orders[:len(orders)-shownOrders])
		older = slices.DeleteFunc(older, func(o *api.SplitOrder) bool { return !steering.InForce(o) })
		shown = append(older, orders[len(orders)-shownOrders:]...)
	}
	if hidden := len(orders) - len(shown); hidden > 0 {
		p.section(fmt.Sprintf("Split orders, but for %s that --all shows:", text.Count(hidden, "older one")))
	} else if len(shown) > 0 {
		p.section("Split orders:")
	}
	for _, o := range shown {
		p.linef("  %d, %s, by %s: %s: %s", o.GetNumber(), timeOf(o.GetUnixMicros()).Format(time.RFC3339), o.GetBy(),
			describeOrder(o), describeOutcome(o))
	}
}

// withFigures adds an operator's live figures, if there are any, to its JSON.
func withFigures(operator object, job *api.JobSummary) object {
	i := slices.IndexFunc(
		job.GetOperators(),
		func(f *api.OperatorFigures) bool { return f.GetOperator() == operator["name"] },
	)
	if i < 0 {
		return operator
	}
	f := job.GetOperators()[i]
	maps.Copy(operator, object{
		"recordsIn": f.GetRecordsIn(), "recordsOut": f.GetRecordsOut(),
		"inPerSecond": f.GetInPerSecond(), "outPerSecond": f.GetOutPerSecond(),
		"backPressure": f.GetBackPressure(), "hungTasks": f.GetHungTasks(),
	})
	addCulprit(operator, "hung", job, f.GetHung())
	if s := f.GetSource(); s != nil {
		source := object{"reading": s.GetReading(), "paused": s.GetPaused(), "backingOff": s.GetBackingOff()}
		if s.GetProgressUnixMicros() != 0 {
			source["quietMs"] = millis(uint64(age(job, s.GetProgressUnixMicros())))
		}
		addCulprit(source, "quietest", job, s.GetQuietest())
		addCulprit(source, "failing", job, s.GetFailing())
		operator["source"] = source
	}
	return operator
}

func addCulprit(to object, key string, job *api.JobSummary, c *api.Culprit) {
	if c == nil {
		return
	}
	culprit := object{
		"subtask": c.GetSubtask(), "worker": c.GetWorker(), "ms": millis(uint64(age(job, c.GetSinceUnixMicros()))),
	}
	if len(c.GetSplit()) > 0 {
		culprit["split"] = steering.Text(c.GetSplit())
	}
	if len(c.GetError()) > 0 {
		culprit["error"] = string(c.GetError())
	}
	to[key] = culprit
}

func taskOf(t *api.JobStatus_Task, job *api.JobSummary) object {
	task := object{
		"operator": t.GetHead(), "subtask": t.GetIndex(), "state": t.GetState(), "worker": t.GetWorker(),
		"attempt": t.GetAttempt(), "backPressure": t.GetFigures().GetBackPressure(),
	}
	if f := t.GetFigures(); f.GetHungIn() != "" {
		task["hungIn"], task["hungMs"] = f.GetHungIn(), millis(uint64(age(job, f.GetHungSinceUnixMicros())))
	}
	return task
}

// describeHoldUp says what holds a task up, or nothing.
func describeHoldUp(t *api.JobStatus_Task, job *api.JobSummary) string {
	switch f := t.GetFigures(); {
	case f.GetHungIn() != "":
		return fmt.Sprintf("hung in %s for %s", f.GetHungIn(), seconds(age(job, f.GetHungSinceUnixMicros())))
	case f.GetBackPressure() > 0:
		return "back pressure " + percent(f.GetBackPressure())
	}
	return ""
}
