package sim

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/coordinator"
	"github.com/coordd/coordd/internal/node/coordhost"
	"github.com/coordd/coordd/internal/node/enumerator"
	"github.com/coordd/coordd/internal/node/job"
)

// hosted is a real coordinator instance, with the simulator in place of its goroutines.
type hosted struct {
	world    *world
	instance *coordhost.Instance
	calls    line
	fenced   bool
}

func (s *shell) call(c job.Call) {
	w := s.world
	h := s.hosts[c.Operator]
	switch m := c.Method.(type) {
	case job.Reset:
		if h != nil {
			h.fenced = true
		}
		h = s.newHosted(c.Operator)
		s.hosts[c.Operator] = h
		m.InlineLimit = min(m.InlineLimit, w.inlineLimit)
		c.Method = m
		if len(m.Reports) > 0 {
			w.reach(pathReportsRestored)
		}
	case job.Close:
		if h != nil {
			h.fenced = h.fenced || !m.Drain
			h.run(func() { h.fenced = true })
		}
		return
	}
	if h == nil {
		w.violate("the coordinator of %s got %T before any reset", c.Operator, c.Method)
	}
	h.run(func() {
		if w.strikes(w.rates.coordinator, faultCoordinator) {
			if _, first := c.Method.(job.Reset); !first {
				h.instance.Run(func() error { return errInjected })
			}
		}
		if _, reads := c.Method.(job.Reset); reads {
			w.withStorageFaults(func() { h.instance.Call(context.Background(), c.Method) })
		} else {
			h.instance.Call(context.Background(), c.Method)
		}
	})
}

var errInjected = errors.New("an injected failure")

func (s *shell) newHosted(operator string) *hosted {
	w := s.world
	h := &hosted{world: w}
	var outputs line
	h.instance = coordhost.NewInstance(coordhost.Config{
		Job: jobName, Operator: operator, ClusterID: clusterID, JobID: s.id, Store: w.store, Log: hclog.NewNullLogger(),
		Factories: map[string]coordinator.Factory{api.SourceCoordinator: enumerator.Factory, probeKind: w.newProbe},
		// Output is delayed, so it may reach the job after the instance was fenced.
		Output: func(input job.Input) {
			w.checkCoordinatorOutput(input)
			outputs.push(&w.clock, w.after, w.upTo(millisecond), func() { s.step(input) })
		},
	}, h)
	return h
}

func (h *hosted) run(f func()) {
	w := h.world
	h.calls.push(&w.clock, w.after, w.delay(millisecond), func() {
		if !h.fenced {
			f()
		}
	})
}

// CallAsync runs timers, which is all that the simulated coordinators use.
func (h *hosted) CallAsync(call coordinator.Async) {
	h.world.after(call.Delay, func() {
		if !h.fenced {
			h.run(func() { h.instance.Run(func() error { return call.Handle(nil) }) })
		}
	})
}

func (h *hosted) CancelAsyncCalls(context.Context) error { return errors.ErrUnsupported }

func (h *hosted) Upload(_ uint64, _ bool, write func(context.Context)) {
	w := h.world
	w.after(w.delay(w.latency+time.Millisecond), func() {
		if !h.fenced {
			w.withStorageFaults(func() { write(context.Background()) })
		}
	})
}
