package task

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/coordd/coordd/internal/model/counter"
)

// Gauge is a subtask's share of one of the job's own gauges. No snapshot stores it.
type Gauge struct{ bits atomic.Uint64 }

// Set replaces the value. It ignores one that is not finite, which would spoil the sum and which JSON cannot hold.
func (g *Gauge) Set(value float64) {
	if !math.IsNaN(value) && !math.IsInf(value, 0) {
		g.bits.Store(math.Float64bits(value))
	}
}

type gauges struct {
	mu     sync.Mutex
	byName map[string]*Gauge
}

func (g *gauges) get(name string) (*Gauge, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if found := g.byName[name]; found != nil {
		return found, nil
	}
	if err := counter.CheckGaugeName(name); err != nil {
		return nil, err
	}
	if len(g.byName) >= counter.MaxPerOperator {
		return nil, fmt.Errorf("gauge %q is one too many: an operator may have %d", name, counter.MaxPerOperator)
	}
	if g.byName == nil {
		g.byName = map[string]*Gauge{}
	}
	g.byName[name] = &Gauge{}
	return g.byName[name], nil
}

// Gauge returns the subtask's gauge of that name. A bad name fails the job, and gets a gauge that nobody reads.
func (s *Subtask) Gauge(name string) *Gauge {
	g, err := s.counters.gauges.get(name)
	if err != nil {
		_ = s.Fail(Fatal(err))
		return &Gauge{}
	}
	return g
}

// EachGauge calls visit with the value of each gauge of the attempt. It does not wait for the chain.
func (a *Attempt) EachGauge(visit func(operator, name string, value float64)) {
	if !a.link.isRunning() {
		return
	}
	for _, s := range a.chain.subtasks {
		g := &s.counters.gauges
		g.mu.Lock()
		for name, gauge := range g.byName {
			visit(s.Operator, name, math.Float64frombits(gauge.bits.Load()))
		}
		g.mu.Unlock()
	}
}
