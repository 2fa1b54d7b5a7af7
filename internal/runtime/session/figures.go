package session

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/figures"
	"github.com/coordd/coordd/internal/runtime/sampling"
	"github.com/coordd/coordd/internal/runtime/task"
)

const (
	// sampleGap is a little under the leader's usual heartbeat, whose frames are what wakes an idle worker to sample.
	sampleGap = 900 * time.Millisecond
	// gapPerAttempt stretches the gap on a worker with very many attempts, so that sampling takes about 1% of a core.
	gapPerAttempt = 200 * time.Microsecond
)

// sampler measures a stream's attempts. It belongs to the goroutine that reads the stream, and has no timer of its
// own, so an idle job costs one look at each attempt a second and sends nothing.
type sampler struct {
	// began is the first sample's time. All times are counted from it, so a jump of the clock changes no age.
	began, last time.Time
	attempts    map[*placed]*sampled
	operators   map[string]*operatorTotals
	sent        *api.WorkerMessage_Figures // without its clock
}

// sampled is what the last sample saw of an attempt.
type sampled struct {
	counts  []task.OperatorCounts
	blocked time.Duration
}

// operatorTotals counts over all attempts of the stream, ended ones too.
type operatorTotals struct {
	in, out         uint64
	inRate, outRate sampling.Meter
}

func (m *sampler) micros(t time.Time) int64 {
	return m.began.UnixMicro() + t.Sub(m.began).Microseconds()
}

// report sends the leader the figures, if it is time and they have changed. The sampler is nil under a leader that
// takes none.
func (s *stream) report(now time.Time) {
	m := s.sampler
	if m == nil || now.Sub(m.last) < max(sampleGap, time.Duration(len(s.attempts))*gapPerAttempt) {
		return
	}
	latest := m.sample(now, s.attempts)
	if proto.Equal(latest, m.sent) {
		return
	}
	stamped := &api.WorkerMessage_Figures{
		NowUnixMicros: m.micros(now),
		Operators:     latest.Operators,
		Tasks:         latest.Tasks,
	}
	if s.queue.offer(&api.WorkerMessage{Body: &api.WorkerMessage_Figures_{Figures: stamped}}) {
		m.sent = latest
	}
}

func newSampler(now time.Time) *sampler {
	return &sampler{
		began: now, last: now, attempts: map[*placed]*sampled{}, operators: map[string]*operatorTotals{},
		sent: &api.WorkerMessage_Figures{},
	}
}

// operatorFigures holds the figures of one sample, by operator.
type operatorFigures map[string]*api.OperatorFigures

func (f operatorFigures) of(operator string) *api.OperatorFigures {
	if f[operator] == nil {
		f[operator] = &api.OperatorFigures{Operator: operator}
	}
	return f[operator]
}

func (m *sampler) sample(now time.Time, attempts map[attemptKey]*placed) *api.WorkerMessage_Figures {
	for p, before := range m.attempts {
		if attempts[p.key] != p {
			m.count(before, p.Activity())
			delete(m.attempts, p)
		}
	}
	result, operators := &api.WorkerMessage_Figures{}, operatorFigures{}
	for _, p := range attempts {
		if held := m.sampleAttempt(now, p, operators); held != nil {
			id := &api.AttemptID{Epoch: p.key.epoch, Number: p.key.number}
			result.Tasks = append(result.Tasks, &api.WorkerMessage_Figures_Task{Attempt: id, Figures: held})
		}
	}
	slices.SortFunc(result.Tasks, worseFirst)
	result.Tasks = result.Tasks[:min(len(result.Tasks), figures.MaxTasks)]
	for _, name := range slices.Sorted(maps.Keys(m.operators)) {
		totals, f := m.operators[name], operators.of(name)
		f.RecordsIn, f.InPerSecond = totals.in, totals.inRate.Sample(now, totals.in)
		f.RecordsOut, f.OutPerSecond = totals.out, totals.outRate.Sample(now, totals.out)
		result.Operators = append(result.Operators, f)
	}
	m.last = now
	return result
}

// sampleAttempt adds an attempt to its operators' figures, and returns what holds it up, or nil.
func (m *sampler) sampleAttempt(now time.Time, p *placed, operators operatorFigures) *api.TaskFigures {
	before := m.attempts[p]
	if before == nil {
		before = &sampled{}
		m.attempts[p] = before
	}
	activity := p.Activity()
	// In whole hundredths, so that a task which is always or hardly ever blocked has figures that do not change.
	pressure := float64(min(100*max(activity.Blocked-before.blocked, 0)/now.Sub(m.last), 100)) / 100
	before.blocked = activity.Blocked
	m.count(before, activity)
	p.EachGauge(func(operator, name string, value float64) { figures.AddGauge(operators.of(operator), name, value) })
	figures.AddSource(operators.of(p.task.head), p.SourceFigures(now, m.micros))
	for _, op := range activity.Operators {
		f := operators.of(op.Operator)
		f.BackPressure = max(f.BackPressure, pressure)
	}
	// Since is before now only if an earlier sample found the task in the same place.
	if activity.Inside != "" && activity.WaitingFor == "" && activity.Since.Before(now) {
		since := m.micros(activity.Since)
		figures.Add(operators.of(activity.Inside),
			&api.OperatorFigures{HungTasks: 1, Hung: &api.Culprit{Subtask: p.task.index, SinceUnixMicros: since}})
		return &api.TaskFigures{BackPressure: pressure, HungIn: activity.Inside, HungSinceUnixMicros: since}
	}
	if pressure > 0 {
		return &api.TaskFigures{BackPressure: pressure}
	}
	return nil
}

// count adds the records that an attempt has moved since its last sample.
func (m *sampler) count(before *sampled, activity task.Activity) {
	for i, op := range activity.Operators {
		totals := m.operators[op.Operator]
		if totals == nil {
			totals = &operatorTotals{}
			totals.inRate.Sample(m.last, 0)
			totals.outRate.Sample(m.last, 0)
			m.operators[op.Operator] = totals
		}
		var counted task.OperatorCounts
		if i < len(before.counts) {
			counted = before.counts[i]
		}
		totals.in += op.In - counted.In
		totals.out += op.Out - counted.Out
	}
	before.counts = activity.Operators
}

// worseFirst orders hung tasks by how long they have hung, and then the others by their back pressure.
func worseFirst(a, b *api.WorkerMessage_Figures_Task) int {
	// Zero, for a task that does not hang, wraps round to the highest value.
	since := func(t *api.WorkerMessage_Figures_Task) uint64 { return uint64(t.Figures.HungSinceUnixMicros) - 1 }
	return cmp.Or(cmp.Compare(since(a), since(b)), cmp.Compare(b.Figures.BackPressure, a.Figures.BackPressure),
		cmp.Compare(a.Attempt.Number, b.Attempt.Number))
}
