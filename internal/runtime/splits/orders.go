package splits

import (
	"bytes"
	"maps"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/steering"
)

// orderBook is the split orders for one source, and what this attempt has done about them. Package steering explains
// why each takes effect once.
type orderBook struct {
	bySplit map[string][]*api.SplitOrder
	// canSeek says whether the source takes a seek.
	canSeek func(*api.Split, *api.SplitOrder) bool
	// obeyed holds the orders that this attempt has carried out. They stay in force until a checkpoint holds that.
	obeyed map[uint64]bool
	// unreported are those that it has carried out since the last snapshot.
	unreported []*api.SourceReport_Obeyed
}

// SetOrders replaces the orders in force. It takes those for the given source, and [Set.Schedule] obeys them, but
// for the seeks that canSeek refuses.
func (s *Set) SetOrders(source string, orders []*api.SplitOrder, canSeek func(*api.Split, *api.SplitOrder) bool) {
	b, inForce := &s.orders, map[uint64]bool{}
	b.bySplit, b.canSeek = map[string][]*api.SplitOrder{}, canSeek
	for _, order := range orders {
		if order.Operator == source {
			b.bySplit[string(order.Split)] = append(b.bySplit[string(order.Split)], order)
			inForce[order.Number] = true
		}
	}
	maps.DeleteFunc(b.obeyed, func(number uint64, _ bool) bool { return !inForce[number] })
}

// SeekIsDue reports whether the split has come to a position that a seek waits for. Its reader must check that after
// each move, and then call [Set.Schedule] before it emits again.
func (o *Owned) SeekIsDue() bool {
	for _, from := range o.seeksFrom {
		if bytes.Equal(from, o.Position) {
			return true
		}
	}
	return false
}

// obey carries out the orders that are due for a split. It reports whether one has moved it, and whether one skips it.
func (b *orderBook) obey(o *Owned) (moved, skipped bool) {
	orders := b.bySplit[string(o.Split.Id)]
	o.paused, o.seeksFrom = false, nil
	for i := 0; i < len(orders); i++ {
		order := orders[i]
		o.paused = o.paused || order.Kind == api.SplitOrder_KIND_PAUSE
		if b.obeyed[order.Number] || order.State != api.SplitOrder_STATE_WAITING {
			continue
		}
		if order.Kind == api.SplitOrder_KIND_SEEK && !b.canSeek(o.Split, order) {
			b.note(order, o.Position).Refused = true
			continue
		}
		if order.From != nil && !bytes.Equal(order.From, o.Position) {
			o.seeksFrom = append(o.seeksFrom, order.From)
			continue
		}
		b.note(order, o.Position)
		switch order.Kind {
		case api.SplitOrder_KIND_SKIP:
			return moved, true
		case api.SplitOrder_KIND_SEEK:
			// An earlier seek may wait for the new position, so the search starts over.
			o.Position, o.seeksFrom, moved, i = slices.Clone(order.To), nil, true, -1
		}
	}
	return moved, false
}

func (b *orderBook) note(order *api.SplitOrder, position []byte) *api.SourceReport_Obeyed {
	if b.obeyed == nil {
		b.obeyed = map[uint64]bool{}
	}
	b.obeyed[order.Number] = true
	obeyed := &api.SourceReport_Obeyed{Order: order.Number}
	if len(position) <= steering.MaxText {
		obeyed.At = append([]byte{}, position...)
	}
	b.unreported = append(b.unreported, obeyed)
	return obeyed
}

// takeReports returns a report for each order that was obeyed since the last call.
func (b *orderBook) takeReports() (reports []*api.SourceReport) {
	for _, obeyed := range b.unreported {
		reports = append(reports, &api.SourceReport{Obeyed: []*api.SourceReport_Obeyed{obeyed}})
	}
	b.unreported = nil
	return reports
}
