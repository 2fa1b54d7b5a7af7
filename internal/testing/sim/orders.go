package sim

import (
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/steering"
)

// steer gives a random split order. A seek jumps to the position that it waits for, so that each record is still due
// once. Its effect is an entry in the source's state.
func (c *client) steer() {
	w := c.world
	if len(w.splits) == 0 {
		return
	}
	number := w.IntN(len(w.splits))
	order := &api.SplitOrder{Operator: w.splits[number].source, Split: splitID(number), Kind: api.SplitOrder_KIND_PAUSE}
	if w.chance(0.6) {
		at := pack([]int{number*splitStride + w.between(0, w.splits[number].length)})
		order.Kind, order.From, order.To = api.SplitOrder_KIND_SEEK, at, at
	}
	c.order(order)
	if w.chance(0.5) {
		w.after(w.upTo(3*time.Second), func() { c.undo(order) })
	}
}

func (c *client) order(o *api.SplitOrder) {
	c.operate(&api.Operation{Kind: api.OperationKind_OPERATION_KIND_STEER, SplitOrder: o}, false)
}

// undo resumes after a pause, or cancels a seek.
func (c *client) undo(o *api.SplitOrder) {
	kind := api.SplitOrder_KIND_CANCEL
	if o.Kind == api.SplitOrder_KIND_PAUSE {
		kind = api.SplitOrder_KIND_RESUME
	}
	c.order(&api.SplitOrder{Operator: o.Operator, Split: o.Split, Kind: kind})
}

// firstPause returns a pause that is in force, or nil.
func firstPause(r *api.JobRecord) *api.SplitOrder {
	for _, o := range r.GetSplitOrders() {
		if o.Kind == api.SplitOrder_KIND_PAUSE && steering.InForce(o) {
			return o
		}
	}
	return nil
}

func (r *reader) steer(orders []*api.SplitOrder) {
	r.splits.SetOrders(r.spec.Name, orders, func(*api.Split, *api.SplitOrder) bool { return true })
	for _, o := range orders {
		if o.Kind == api.SplitOrder_KIND_SEEK {
			r.seekNumbers = append(r.seekNumbers, o.Number)
		}
	}
}

// noteSeeks puts each seek that the subtask has obeyed into its state.
func (r *reader) noteSeeks(report *api.SourceReport) {
	for _, obeyed := range report.Obeyed {
		if slices.Contains(r.seekNumbers, obeyed.Order) {
			r.seeks.fresh = append(r.seeks.fresh, int(obeyed.Order))
		}
	}
}

// checkSeeks checks that a new checkpoint holds the effect of each seek that it ends, of none that still waits, and of
// none twice.
func (w *world) checkSeeks(c *api.Checkpoint, orders []*api.SplitOrder) {
	if len(orders) == 0 {
		return
	}
	held := map[uint64]int{}
	for _, op := range c.Operators {
		for _, number := range w.read(op, stateSeeks) {
			held[uint64(number)]++
		}
	}
	for _, o := range orders {
		if o.Kind != api.SplitOrder_KIND_SEEK {
			continue
		}
		n := held[o.Number]
		if n > 1 || n == 1 && steering.InForce(o) || n == 0 && o.Checkpoint == c.Id {
			w.violate("checkpoint %d holds the effect of %v %d times", c.Id, o, n)
		}
		if o.Checkpoint == c.Id {
			w.reach(pathSought)
		}
	}
}

// checkPauses checks that no split has moved between two checkpoints while a pause held it.
func (w *world) checkPauses(orders []*api.SplitOrder, before, after []int) {
	for _, o := range orders {
		if o.State != api.SplitOrder_STATE_HOLDING {
			continue
		}
		w.reach(pathPauseHeld)
		number := splitNumber(o.Split)
		if was, is := positionOf(number, before), positionOf(number, after); was != is {
			w.violate("split %d went from %d to %d although %v holds it", number, was, is, o)
		}
	}
}

// positionOf returns how far a split is read, which is 0 if it has no owner.
func positionOf(number int, positions []int) int {
	for _, next := range positions {
		if next/splitStride == number {
			return next % splitStride
		}
	}
	return 0
}
