package sim

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/format"
)

// log is the model of Raft: the committed entries, and replicas that apply them at their own pace.
type log struct {
	entries  []entry
	replicas [3]*replica
	// head is the replica of the latest leader. It has applied everything.
	head *replica
}

type entry struct {
	command []byte
	result  fsm.Result
}

type replica struct {
	state   *fsm.State
	applied int
}

// highestFormat is the format that the simulated cluster writes.
func highestFormat() uint32 { return format.Highest }

func newLog() log {
	var l log
	for i := range l.replicas {
		l.replicas[i] = &replica{state: fsm.New()}
	}
	l.head = l.replicas[0]
	return l
}

func (l *log) state() *fsm.State { return l.head.state }

func (l *log) job() *api.JobRecord { return l.head.state.Job(jobName) }

func (r *replica) apply(command []byte) fsm.Result {
	result, err := r.state.Apply(command)
	must(err)
	r.applied++
	return result.(fsm.Result)
}

func (w *world) append(command []byte) fsm.Result {
	result := w.log.head.apply(command)
	w.log.entries = append(w.log.entries, entry{command, result})
	return result
}

// commit makes a command part of the log.
func (w *world) commit(cmd *api.Command) fsm.Result {
	entries, err := fsm.Encode(cmd, highestFormat())
	must(err)
	if len(entries) != 1 {
		w.violate("a command of a tiny job takes %d log entries", len(entries))
	}
	before, data := w.log.job(), entries[0]
	result := w.append(data)
	if w.trace != nil {
		w.tracef("LOG %v => %v %v", cmd, result.Record.GetPhase(), result.Err)
	}
	if election := cmd.GetElection(); election != nil {
		w.checkElection(election, result)
		return result
	}
	w.checkApplied(cmd, before, result)
	if w.strikes(w.rates.repeat, faultCommand) {
		again := w.append(data)
		if !sameRecord(again.Record, result.Record) || (again.Err == nil) != (result.Err == nil) ||
			len(again.Garbage) > 0 {
			w.violate("the repeat of %v gave %+v, and the first gave %+v", cmd, again, result)
		}
	}
	return result
}

func sameRecord(a, b *api.JobRecord) bool {
	// Encoding is several times faster than proto.Equal, and the schema has no map.
	return a == b || proto.Size(a) == proto.Size(b) && bytes.Equal(encode(a), encode(b))
}

// catchUp has a replica apply the entries before end, and checks that each gives the same result as at its commit.
func (w *world) catchUp(r *replica, end int) {
	for r.applied < end {
		e := w.log.entries[r.applied]
		got := r.apply(e.command)
		last := r.applied == end
		if (got.Err == nil) != (e.result.Err == nil) || !slices.Equal(got.Garbage, e.result.Garbage) ||
			got.Outcome.GetKind() != e.result.Outcome.GetKind() ||
			last && !sameRecord(got.Record, e.result.Record) {
			w.violate("replicas disagree at entry %d: %+v and %+v", r.applied, got, e.result)
		}
	}
}

// reload gives a replica a snapshot: its own, as at a restart, or the leader's, as when it lags.
func (w *world) reload() {
	r := pick(&w.clock, w.log.replicas[:]...)
	w.catchUp(r, w.between(r.applied, len(w.log.entries)))
	from := pick(&w.clock, r, w.log.head)
	var snapshot bytes.Buffer
	_, err := from.state.Snapshot().WriteTo(&snapshot)
	must(err)
	must(r.state.Restore(&snapshot))
	r.applied = from.applied
}
