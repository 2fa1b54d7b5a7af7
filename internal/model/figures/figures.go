// Package figures adds up live figures. A worker adds up those of its tasks, and the leader those of its workers, by
// the same rules, so what travels does not grow with the number of subtasks. selection.go does the same for lists of
// splits.
package figures

import (
	"cmp"
	"math"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/counter"
)

// MaxTasks is how many tasks one worker's figures may name.
const MaxTasks = 1000

// Add adds a part to the total of the same operator. The total may then share the part's culprits.
func Add(total, part *api.OperatorFigures) {
	total.RecordsIn += part.RecordsIn
	total.RecordsOut += part.RecordsOut
	total.InPerSecond = sum(total.InPerSecond, part.InPerSecond)
	total.OutPerSecond = sum(total.OutPerSecond, part.OutPerSecond)
	if part.BackPressure > total.BackPressure {
		total.BackPressure = min(part.BackPressure, 1)
	}
	total.HungTasks += part.HungTasks
	total.Hung = longer(total.Hung, part.Hung)
	for _, gauge := range part.Gauges {
		AddGauge(total, gauge.Name, gauge.Value)
	}
	AddSource(total, part.Source)
}

// AddGauge adds a share of a gauge. It drops one that is past the operator's limit.
func AddGauge(total *api.OperatorFigures, name string, value float64) {
	i, found := slices.BinarySearchFunc(total.Gauges, name, func(g *api.OperatorFigures_Gauge, name string) int {
		return cmp.Compare(g.Name, name)
	})
	if !found {
		if len(total.Gauges) >= counter.MaxPerOperator || counter.CheckGaugeName(name) != nil {
			return
		}
		total.Gauges = slices.Insert(total.Gauges, i, &api.OperatorFigures_Gauge{Name: name})
	}
	total.Gauges[i].Value = sum(total.Gauges[i].Value, value)
}

// AddSource adds the figures of some of a source's splits, which may be nil.
func AddSource(total *api.OperatorFigures, part *api.SourceFigures) {
	if part == nil {
		return
	}
	if total.Source == nil {
		total.Source = &api.SourceFigures{}
	}
	s := total.Source
	s.Reading += part.Reading
	s.Paused += part.Paused
	s.BackingOff += part.BackingOff
	s.ProgressUnixMicros = max(s.ProgressUnixMicros, part.ProgressUnixMicros)
	s.Quietest, s.Failing = longer(s.Quietest, part.Quietest), longer(s.Failing, part.Failing)
}

// sum leaves out a part that would make the total one that JSON cannot hold.
func sum(total, part float64) float64 {
	if s := total + part; !math.IsNaN(s) && !math.IsInf(s, 0) {
		return s
	}
	return total
}

// longer picks the same culprit in whichever order it meets them, so that figures which have not changed are equal.
func longer(a, b *api.Culprit) *api.Culprit {
	if a == nil ||
		b != nil && cmp.Or(cmp.Compare(b.SinceUnixMicros, a.SinceUnixMicros), cmp.Compare(b.Subtask, a.Subtask)) < 0 {
		return b
	}
	return a
}
