package live

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/figures"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/node/job/roster"
)

// Figures holds each worker's latest figures.
type Figures struct {
	reports  []*report // in the order of each worker's first
	byWorker map[*roster.Worker]*report
	// retired holds the records that lost workers had counted, by operator, so that the totals never fall.
	retired map[string]counts
}

type counts struct{ in, out uint64 }

type report struct {
	worker   *roster.Worker
	figures  *api.WorkerMessage_Figures
	received time.Time
}

// onLeadersClock translates a time in the report. It goes by how long ago the worker said that it was, so the two
// clocks need not agree.
func (r *report) onLeadersClock(micros int64, now time.Time) int64 {
	if micros == 0 {
		return 0
	}
	return now.UnixMicro() - now.Sub(r.received).Microseconds() - max(r.figures.NowUnixMicros-micros, 0)
}

// Put replaces a worker's figures.
func (f *Figures) Put(w *roster.Worker, message *api.WorkerMessage_Figures, now time.Time) {
	message.Operators = message.Operators[:min(len(message.Operators), graph.MaxOperators)]
	message.Tasks = message.Tasks[:min(len(message.Tasks), figures.MaxTasks)]
	r := f.byWorker[w]
	if r == nil {
		if f.byWorker == nil {
			f.byWorker, f.retired = map[*roster.Worker]*report{}, map[string]counts{}
		}
		f.retire()
		r = &report{worker: w}
		f.reports, f.byWorker[w] = append(f.reports, r), r
	}
	r.figures, r.received = message, now
}

// retire drops the figures of workers that are gone, but for their counts.
func (f *Figures) retire() {
	f.reports = slices.DeleteFunc(f.reports, func(r *report) bool {
		if !r.worker.Gone() {
			return false
		}
		delete(f.byWorker, r.worker)
		for _, op := range r.figures.Operators {
			if graph.Operator(r.worker.Hello().Spec, op.Operator) != nil {
				before := f.retired[op.Operator]
				f.retired[op.Operator] = counts{before.in + op.RecordsIn, before.out + op.RecordsOut}
			}
		}
		return true
	})
}

// Operators returns the figures of the spec's operators over all workers, or nil if no worker has sent any.
func (f *Figures) Operators(spec *api.JobSpec, now time.Time) []*api.OperatorFigures {
	if f.byWorker == nil {
		return nil
	}
	f.retire()
	totals, byName := make([]*api.OperatorFigures, len(spec.Operators)), map[string]*api.OperatorFigures{}
	for i, op := range spec.Operators {
		before := f.retired[op.Name]
		totals[i] = &api.OperatorFigures{Operator: op.Name, RecordsIn: before.in, RecordsOut: before.out}
		byName[op.Name] = totals[i]
	}
	for _, r := range f.reports {
		for _, part := range r.figures.Operators {
			if total := byName[part.Operator]; total != nil {
				figures.Add(total, r.adopt(part, now))
			}
		}
	}
	return totals
}

// adopt returns a copy of a worker's figures that names the worker and has the leader's times.
func (r *report) adopt(part *api.OperatorFigures, now time.Time) *api.OperatorFigures {
	part = proto.CloneOf(part)
	if s := part.Source; s != nil {
		s.ProgressUnixMicros = r.onLeadersClock(s.ProgressUnixMicros, now)
	}
	for _, c := range []*api.Culprit{part.Hung, part.Source.GetQuietest(), part.Source.GetFailing()} {
		if c != nil {
			c.Worker, c.SinceUnixMicros = r.worker.Name(), r.onLeadersClock(c.SinceUnixMicros, now)
		}
	}
	return part
}

// Annotate adds their figures to the tasks of an epoch.
func (f *Figures) Annotate(tasks []*api.JobStatus_Task, epoch uint64, now time.Time) {
	type attempt struct {
		worker string
		number uint64
	}
	held := map[attempt]*api.TaskFigures{}
	for _, r := range f.reports {
		for _, task := range r.figures.Tasks {
			if task.Attempt.GetEpoch() == epoch && task.Figures != nil {
				own := proto.CloneOf(task.Figures)
				own.HungSinceUnixMicros = r.onLeadersClock(own.HungSinceUnixMicros, now)
				held[attempt{r.worker.Name(), task.Attempt.GetNumber()}] = own
			}
		}
	}
	if len(held) == 0 {
		return
	}
	for _, task := range tasks {
		task.Figures = held[attempt{task.Worker, task.Attempt}]
	}
}
