package live

import (
	"maps"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/steering"
	"github.com/coordd/coordd/internal/node/job/roster"
)

// Orders tracks which workers have the split orders that are in force.
type Orders struct {
	// all is the record's list, from which inForce was taken.
	all, inForce []*api.SplitOrder
	// version counts the changes of inForce. A worker begins with version 0, which is empty.
	version uint64
	told    map[*roster.Worker]uint64
}

// Follow takes in the orders of the job's record, and returns those in force.
func (o *Orders) Follow(all []*api.SplitOrder) (inForce []*api.SplitOrder) {
	// The record's slices and orders are replaced and never written to, so their addresses show any change.
	if len(all) == len(o.all) && (len(all) == 0 || &all[0] == &o.all[0]) {
		return o.inForce
	}
	o.all = all
	inForce = slices.DeleteFunc(slices.Clone(all), func(order *api.SplitOrder) bool { return !steering.InForce(order) })
	if !slices.Equal(inForce, o.inForce) {
		o.inForce = inForce
		o.version++
	}
	return o.inForce
}

// Tell reports whether the worker must be sent the orders, and takes it that it will be.
func (o *Orders) Tell(w *roster.Worker) bool {
	told, known := o.told[w]
	if told == o.version {
		return false
	}
	if o.told == nil {
		o.told = map[*roster.Worker]uint64{}
	}
	if !known {
		maps.DeleteFunc(o.told, func(other *roster.Worker, _ uint64) bool { return other.Gone() })
	}
	o.told[w] = o.version
	return true
}
