// Package steering holds the rules for split orders: pause, resume, skip, seek and cancel. A job's record keeps its
// orders, and the state machine changes them only through [Accept] and [Settle], so what those two do is part of the
// format.
//
// Invariant: a seek or a skip is waiting exactly as long as the latest checkpoint does not hold its effect. A subtask
// reports that it has obeyed in the same snapshot that holds the effect, and the command that completes the
// checkpoint ends the order. So an attempt that restores a checkpoint, or a savepoint, obeys every waiting order and
// no other, and each takes effect once.
//
// text.go spells ids and positions for people.
package steering

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
)

const (
	// MaxText bounds an order's id and each of its positions.
	MaxText = 16 << 10
	// MaxBy bounds the name of whoever asked.
	MaxBy = 256

	// The orders in force travel to a worker in one message.
	maxInForce      = 1000
	maxInForceBytes = 4 << 20
	// keptEnded is how many orders a job remembers after their end.
	keptEnded = 100
)

// InForce reports whether attempts must obey the order.
func InForce(o *api.SplitOrder) bool {
	return o.State == api.SplitOrder_STATE_WAITING || o.State == api.SplitOrder_STATE_HOLDING
}

// Accept returns a job's orders with one more. It changes none of its arguments.
func Accept(job *api.JobRecord, request *api.SplitOrder) ([]*api.SplitOrder, error) {
	if err := check(job, request); err != nil {
		return nil, err
	}
	order, orders := proto.CloneOf(request), slices.Clone(job.SplitOrders)
	order.Number, order.State, order.Checkpoint, order.At = 1, api.SplitOrder_STATE_WAITING, 0, nil
	if n := len(orders); n > 0 {
		order.Number = orders[n-1].Number + 1
	}
	count, size, replaced := 1, proto.Size(order), false
	for i, earlier := range orders {
		switch {
		case !InForce(earlier):
		case replaces(order, earlier):
			orders[i], replaced = ended(earlier, api.SplitOrder_STATE_WITHDRAWN), true
		default:
			count, size = count+1, size+proto.Size(earlier)
		}
	}
	switch undoes := order.Kind == api.SplitOrder_KIND_RESUME || order.Kind == api.SplitOrder_KIND_CANCEL; {
	case undoes && replaced:
		order.State = api.SplitOrder_STATE_DONE
	case order.Kind == api.SplitOrder_KIND_RESUME:
		return nil, refusal.New(refusal.Conflict, "split %.200q is not paused", Text(order.Split))
	case order.Kind == api.SplitOrder_KIND_CANCEL:
		return nil, refusal.New(refusal.Conflict, "no seek or skip of split %.200q is waiting", Text(order.Split))
	case count > maxInForce || size > maxInForceBytes:
		return nil, refusal.New(refusal.Conflict, "job %q may have %d split orders of %d bytes together in force; "+
			"resume or cancel some", job.Spec.Name, maxInForce, maxInForceBytes)
	}
	return trim(append(orders, order)), nil
}

func check(job *api.JobRecord, o *api.SplitOrder) error {
	kind, name := o.GetKind(), job.Spec.Name
	// An order can be taken back even if an upgrade has dropped its source.
	undoes := kind == api.SplitOrder_KIND_RESUME || kind == api.SplitOrder_KIND_CANCEL
	switch source := graph.Operator(job.Spec, o.GetOperator()); {
	case kind < api.SplitOrder_KIND_PAUSE || kind > api.SplitOrder_KIND_CANCEL:
		return refusal.New(refusal.Invalid, "the split order has no known kind")
	case !undoes && (source == nil || len(source.Inputs) > 0):
		return refusal.New(refusal.Invalid, "job %q has no source %.140q", name, o.Operator)
	case len(o.Split) == 0:
		return refusal.New(refusal.Invalid, "the order names no split")
	case max(len(o.Split), len(o.From), len(o.To)) > MaxText || len(o.By) > MaxBy:
		return refusal.New(refusal.Invalid,
			"an order's split id and positions may have %d bytes each, and the name of who asks %d", MaxText, MaxBy)
	case kind != api.SplitOrder_KIND_SEEK && (o.From != nil || len(o.To) > 0):
		return refusal.New(refusal.Invalid, "only a seek has positions")
	case job.Origin != nil:
		return refusal.New(refusal.Conflict, "job %q has not yet copied in the savepoint that it starts from", name)
	case job.Phase == api.Phase_PHASE_FINISHING || job.Phase == api.Phase_PHASE_FINISHED:
		return refusal.New(refusal.Conflict, "job %q has read all its input", name)
	}
	return nil
}

// replaces reports whether a new order ends an earlier one that is in force.
func replaces(order, earlier *api.SplitOrder) bool {
	if order.Operator != earlier.Operator || !bytes.Equal(order.Split, earlier.Split) {
		return false
	}
	switch order.Kind {
	case api.SplitOrder_KIND_PAUSE, api.SplitOrder_KIND_RESUME:
		return earlier.Kind == api.SplitOrder_KIND_PAUSE
	case api.SplitOrder_KIND_CANCEL:
		return earlier.Kind != api.SplitOrder_KIND_PAUSE
	default:
		// Of two seeks from one position only one can be obeyed, and the later one is the correction.
		return order.From != nil && earlier.From != nil && bytes.Equal(order.From, earlier.From)
	}
}

// ended returns a copy of an order that is in force, ended for the given reason. A pause that has held is done,
// whatever ends it.
func ended(o *api.SplitOrder, reason api.SplitOrder_State) *api.SplitOrder {
	o = proto.CloneOf(o)
	if o.State == api.SplitOrder_STATE_HOLDING {
		reason = api.SplitOrder_STATE_DONE
	}
	o.State = reason
	return o
}

// trim drops the oldest orders that have ended. It keeps the last, from which the numbers go on.
func trim(orders []*api.SplitOrder) []*api.SplitOrder {
	surplus := -keptEnded
	for _, o := range orders {
		if !InForce(o) {
			surplus++
		}
	}
	return slices.DeleteFunc(orders, func(o *api.SplitOrder) bool {
		drop := surplus > 0 && !InForce(o)
		if drop {
			surplus--
		}
		return drop
	})
}

// Settle returns a job's orders after a checkpoint has completed. It changes none of its arguments, and returns the
// same slice if the checkpoint says nothing of them.
func Settle(orders []*api.SplitOrder, done *api.Checkpoint) []*api.SplitOrder {
	var settled []*api.SplitOrder
	for _, op := range done.GetOperators() {
		// Only the reports of a source are SourceReports, and only a source has orders.
		if !slices.ContainsFunc(orders, func(o *api.SplitOrder) bool { return o.Operator == op.Name }) {
			continue
		}
		news := readReports(op.Reports)
		for i, o := range orders {
			if next := news.settle(o, done.Id); o.Operator == op.Name && next != o {
				if settled == nil {
					settled = slices.Clone(orders)
				}
				settled[i] = next
			}
		}
	}
	if settled == nil {
		return orders
	}
	return trim(settled)
}

// reported is what one source's subtasks say in a checkpoint.
type reported struct {
	obeyed   map[uint64]*api.SourceReport_Obeyed
	finished map[string]bool
}

func readReports(reports []*api.Report) reported {
	r := reported{obeyed: map[uint64]*api.SourceReport_Obeyed{}, finished: map[string]bool{}}
	for _, encoded := range reports {
		var report api.SourceReport
		if proto.Unmarshal(encoded.Payload, &report) != nil {
			continue // The source's coordinator fails the job for it.
		}
		for _, obeyed := range report.Obeyed {
			r.obeyed[obeyed.Order] = obeyed
		}
		for _, id := range report.Finished {
			r.finished[string(id)] = true
		}
	}
	return r
}

// settle returns the order itself, or a changed copy.
func (r reported) settle(o *api.SplitOrder, checkpoint uint64) *api.SplitOrder {
	// A subtask may have obeyed an order just before it was withdrawn. The history then says that it was done.
	if obeyed := r.obeyed[o.Number]; obeyed != nil && o.Checkpoint == 0 {
		holds := o.Kind == api.SplitOrder_KIND_PAUSE && InForce(o)
		o = proto.CloneOf(o)
		o.State, o.Checkpoint = api.SplitOrder_STATE_DONE, checkpoint
		if holds {
			o.State = api.SplitOrder_STATE_HOLDING
		} else if obeyed.Refused {
			o.State = api.SplitOrder_STATE_REFUSED
		}
		if len(obeyed.At) <= MaxText {
			o.At = obeyed.At
		}
	}
	if InForce(o) && r.finished[string(o.Split)] {
		o = ended(o, api.SplitOrder_STATE_OVERTAKEN)
	}
	return o
}
