package chaos

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

const clock = "15:04:05.000"

// What is counted, besides each fault that hit.
const (
	checkpoints  = "checkpoints"
	incrementals = "checkpoints that reused state files"
	reads        = "status reads"
	triggers     = "triggered checkpoints"
	savepoints   = "savepoints"
	rescales     = "rescales"
	stops        = "stops with a savepoint"
	audits       = "audits under load"
	restores     = "starts from a savepoint"
	comparisons  = "state hashes compared"
	failedCalls  = "calls that failed"

	takeovers    = "frozen or cut-off leaders replaced within 450 ms"
	shiftedReads = "reads that showed the leader's clock ahead"
	upgrades     = "upgrades from " + oldRelease

	grants         = "elections won"
	electionWrites = "writes by an election's holder"
	fencedWrites   = "writes by a deposed holder, all refused"
)

// load is the least that a run must do in an hour, and a shorter one in proportion.
var load = []struct {
	what    string
	perHour int
}{
	{checkpoints, 3000}, {incrementals, 600}, {reads, 6000}, {triggers, 600}, {savepoints, 200}, {rescales, 100},
	{stops, 5}, {audits, 100}, {restores, 15}, {comparisons, 6000}, {failedCalls, 600},
	{grants, 300}, {electionWrites, 300}, {fencedWrites, 300},
}

const (
	faultsPerHour = 1000
	// fullRun is long enough for every fault to hit.
	fullRun = 2 * time.Minute
)

// report counts what a run did, and keeps a journal of it. It is safe for concurrent use.
type report struct {
	began   time.Time
	journal io.Writer
	// faults are the run's kinds of fault, and features what else it must meet at least once.
	faults, features []string

	mu     sync.Mutex
	counts map[string]int
}

func newReport(journal io.Writer, with Options) *report {
	r := &report{began: time.Now(), journal: journal, features: []string{takeovers}, counts: map[string]int{}}
	for _, f := range faultsOf(with) {
		r.faults = append(r.faults, f.name)
	}
	for _, point := range deletionPoints {
		r.faults = append(r.faults, "crash "+point)
	}
	for _, k := range otherKindsOf(with) {
		r.features = append(r.features, k.what)
	}
	if with.has(withClocks) {
		r.features = append(r.features, shiftedReads)
	}
	if with.has(withUpgrade) {
		r.features = append(r.features, upgrades)
	}
	return r
}

func (r *report) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintln(r.journal, time.Now().Format(clock), fmt.Sprintf(format, args...))
}

func (r *report) add(what string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[what] += n
}

func (r *report) count(what ...string) (sum int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range what {
		sum += r.counts[w]
	}
	return sum
}

// missed returns the faults that have not hit, and the features that were not met.
func (r *report) missed() (names []string) {
	for _, name := range slices.Concat(r.faults, r.features) {
		if r.count(name) == 0 {
			names = append(names, name)
		}
	}
	return names
}

// enough returns an error if the run has done too little for its length to mean anything.
func (r *report) enough(length time.Duration) error {
	var short []string
	need := func(what string, got, perHour int) {
		if want := int(float64(perHour) * length.Hours()); got < want {
			short = append(short, fmt.Sprintf("%d %s of the %d needed", got, what, want))
		}
	}
	need("faults", r.count(r.faults...), faultsPerHour)
	for _, l := range load {
		need(l.what, r.count(l.what), l.perHour)
	}
	if missed := r.missed(); length >= fullRun && len(missed) > 0 {
		short = append(short, "these never came up: "+strings.Join(missed, ", "))
	}
	if len(short) > 0 {
		return fmt.Errorf("the run did too little: %s", strings.Join(short, "; "))
	}
	return nil
}

func (r *report) progress(out io.Writer, round int) {
	fmt.Fprintf(out, "%8s  round %d passed; so far %d faults, %d checkpoints, %d savepoints, %d rescales, %d reads\n",
		time.Since(r.began).Round(time.Second), round, r.count(r.faults...), r.count(checkpoints),
		r.count(savepoints), r.count(rescales), r.count(reads))
}

func (r *report) summarize(out io.Writer) {
	for _, name := range r.faults {
		fmt.Fprintf(out, "%8d  %s\n", r.count(name), name)
	}
	fmt.Fprintf(out, "%8d  faults in all\n\n", r.count(r.faults...))
	for _, l := range load {
		fmt.Fprintf(out, "%8d  %s\n", r.count(l.what), l.what)
	}
	for _, what := range r.features {
		fmt.Fprintf(out, "%8d  %s\n", r.count(what), what)
	}
}
