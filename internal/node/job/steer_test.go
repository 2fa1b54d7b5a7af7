package job

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/refusal"
)

// joinNew is join for a worker of this release.
func (r *rig) joinNew(w WorkerID) {
	r.step(WorkerJoined{Worker: w, Hello: &api.WorkerMessage_Hello{
		Name: fmt.Sprint("w", w), Spec: r.spec, Features: []string{api.FeatureOrders, api.FeatureFigures},
	}})
}

func TestNoWorkerIsDeployedWithoutTheOrdersInForce(t *testing.T) {
	r := newRig(t, sourceSpec(1))
	r.operate(1, &api.Operation{Id: "pause", Kind: api.OperationKind_OPERATION_KIND_STEER, SplitOrder: &api.SplitOrder{
		Kind: api.SplitOrder_KIND_PAUSE, Operator: "read", Split: []byte("a"),
	}})
	r.join(1, r.spec)
	ended := effectsOf[Disconnect](r)
	if len(ended) != 1 || !errors.As(ended[0].Err, new(*refusal.Error)) || len(r.attempts) > 0 {
		t.Fatalf("a worker that ignores orders met %v, and has the attempts %v", ended, r.attempts)
	}
	r.effects = nil
	r.joinNew(2)
	r.runAll()
	var got []string
	for _, send := range effectsOf[Send](r) {
		if orders := send.Message.GetOrders(); orders != nil {
			got = append(got, fmt.Sprint(len(orders.Orders), " order"))
		} else if send.Message.GetDeploy() != nil {
			got = append(got, "deploy")
		}
	}
	if !slices.Equal(got, []string{"1 order", "deploy"}) {
		t.Errorf("the worker was sent %q", got)
	}
}

func TestAWorkerCannotAnswerAClientsRequest(t *testing.T) {
	r := running(t, sourceSpec(1))
	r.step(Requested{Ticket: 7, Trigger: true})
	r.say(
		"read/0",
		&api.WorkerMessage{Body: &api.WorkerMessage_Answer_{Answer: &api.WorkerMessage_Answer{Question: 7}}},
	)
	if replies := effectsOf[Reply](r); len(replies) != 1 || replies[0].Ticket == 7 {
		t.Errorf("the replies are %v", replies)
	}
}

func TestFiguresAddUpOnTheLeadersClockAndTheCountsOutliveTheirWorker(t *testing.T) {
	r := newRig(t, sourceSpec(2))
	// The workers' clocks are years apart.
	for w, clock := range map[WorkerID]int64{1: 1e12, 2: 9e15} {
		r.joinNew(w)
		r.step(WorkerSaid{Worker: w, Messages: []*api.WorkerMessage{{Body: &api.WorkerMessage_Figures_{
			Figures: &api.WorkerMessage_Figures{NowUnixMicros: clock, Operators: []*api.OperatorFigures{{
				Operator: "write", RecordsIn: 10, InPerSecond: 2, HungTasks: 1,
				Hung:   &api.Culprit{SinceUnixMicros: clock - int64(w)*1e6},
				Gauges: []*api.OperatorFigures_Gauge{{Name: "open", Value: 1.5}, {Name: "Bad Name"}},
			}}},
		}}}})
	}
	describe := func() string {
		s := r.job.Summary(r.now.Add(time.Minute))
		f := s.Operators[1]
		return fmt.Sprint(
			f.RecordsIn,
			f.InPerSecond,
			f.HungTasks,
			len(f.Gauges),
			f.Gauges[0].Value,
			" ",
			f.Hung.Worker,
			" ",
			time.Duration(s.NowUnixMicros-f.Hung.SinceUnixMicros)*time.Microsecond,
		)
	}
	if got := describe(); got != "20 4 2 1 3 w2 1m2s" {
		t.Errorf("with both workers: %s", got)
	}
	r.step(WorkerLost{Worker: 2})
	if got := describe(); got != "20 2 1 1 1.5 w1 1m1s" {
		t.Errorf("with one: %s", got)
	}
}
