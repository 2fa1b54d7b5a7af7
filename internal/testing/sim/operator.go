package sim

import (
	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
)

// endRecord is what the end hook of a committing subtask writes.
const endRecord = maxSplits * splitStride

// operator is one model subtask. Unless it is a source, it remembers each record, passes it on, and
// if it commits, prepares it as output.
type operator struct {
	attempt   *attempt
	spec      *api.OperatorSpec
	keyGroups int
	chained   []*operator
	outputs   []output

	records, events, reports, seeks bag
	reader                          *reader // set for a source

	prepared []int // records since the last snapshot
}

// output is a keyed edge, as the channels to each downstream subtask.
type output struct {
	keyGroups int
	channels  []*channel
}

func (o *operator) bag(name string) *bag {
	switch name {
	case stateEvents:
		return &o.events
	case stateSeeks:
		return &o.seeks
	case stateReports:
		return &o.reports
	}
	return &o.records
}

func (o *operator) process(record int) {
	if _, counted := o.attempt.world.paths[o.spec.Name]; counted {
		o.records.fresh = append(o.records.fresh, record)
	}
	if o.spec.Commits {
		o.prepared = append(o.prepared, record)
	}
	if w := o.attempt.world; o.spec.Coordinator != nil && w.chance(0.3) {
		w.reportIDs++
		o.reports.fresh = append(o.reports.fresh, w.reportIDs)
		o.attempt.acks.AddReport(o.spec.Name, pack([]int{w.reportIDs}))
		o.request(nil)
	}
	o.emit(record)
}

func (o *operator) emit(record int) {
	for _, next := range o.chained {
		next.process(record)
	}
	for _, out := range o.outputs {
		out.channels[checkpoint.KeyGroupOwner(record%out.keyGroups, out.keyGroups, len(out.channels))].push(
			item{record: record})
	}
}

func (o *operator) request(payload []byte) {
	request := &api.WorkerMessage_Request{Operator: o.spec.Name, Payload: payload}
	o.attempt.send(&api.WorkerMessage{Body: &api.WorkerMessage_Request_{Request: request}})
}

func (o *operator) handle(payload []byte) {
	if o.reader != nil {
		o.reader.handle(payload)
	} else {
		o.events.fresh = append(o.events.fresh, unpack(payload)...)
	}
}

// snapshot forwards the barrier and captures the state.
func (o *operator) snapshot(b checkpoint.Barrier) (parts []part) {
	if b.Kind == api.CheckpointKind_CHECKPOINT_KIND_FINAL && o.spec.Commits {
		o.prepared = append(o.prepared, endRecord)
	}
	for _, out := range o.outputs {
		for _, c := range out.channels {
			c.push(item{barrier: b})
		}
	}
	if o.reader != nil {
		parts = o.capture(&o.seeks, o.capture(o.reader.snapshot(), parts))
	}
	if len(o.prepared) > 0 || o.spec.Commits && o.attempt.world.marathon && o.attempt.index == 0 {
		o.attempt.acks.AddCommittable(o.spec.Name, b.ID, pack(o.prepared))
	}
	o.attempt.acks.TagReports(o.spec.Name, b.ID)
	o.prepared = nil
	return o.capture(&o.reports, o.capture(&o.events, o.capture(&o.records, parts)))
}

func (o *operator) forgetFiles(unknown func(key string) bool) {
	for _, b := range []*bag{&o.records, &o.events, &o.reports, &o.seeks} {
		for _, s := range b.segments {
			if s.file != nil && unknown(s.file.Key) {
				s.file = nil
			}
		}
	}
}
