package task

import (
	"bytes"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/sampling"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// maxCulpritText is how much of an id or an error goes into figures, which are sent again and again.
const maxCulpritText = 256

// splitRun is what an attempt knows of a split that it has begun to read. It changes under the source's view lock.
type splitRun struct {
	// reader is the latest call that read the split.
	reader *Emitter
	// moves counts the split's progress, and records what it has emitted.
	moves, records uint64
	progress, rate sampling.Meter
	// untallied is set once records were emitted that may or may not be from this split.
	untallied bool

	// The passing errors since its last progress: how many, the latest, and the end of the wait after it.
	tries   uint32
	failure []byte
	retryAt time.Time
}

func (r *splitRun) advance(records int) {
	r.moves++
	r.records += uint64(records)
	r.tries, r.failure = 0, nil
}

// sample returns when the split last made progress, and its records a second.
func (r *splitRun) sample(now time.Time) (progress time.Time, rate float64) {
	r.progress.Sample(now, r.moves)
	return r.progress.Moved(), r.rate.Sample(now, r.records)
}

// countPolls counts as progress the polls that readers have made since the last call. The caller holds the view lock.
func (s *source) countPolls() {
	polled := map[*Emitter]bool{}
	for split, run := range s.runs {
		reader := run.reader
		if reader.polled == nil || split.State() != api.SplitStatus_STATE_READING {
			continue // It is about to start, or its reader is reading others.
		}
		if polled[reader] || reader.polled.Swap(false) {
			polled[reader] = true
			run.advance(0)
			s.moves++
		}
	}
	if g := s.group; g != nil && polled[&g.Emitter] {
		g.moves++
	}
}

// openedSource returns the attempt's source once it is open, or nil. It is safe on any goroutine.
func (a *Attempt) openedSource() *source {
	if !a.link.isRunning() {
		return nil
	}
	return a.chain.source
}

// SourceFigures samples the attempt's splits, and returns nil if it runs no source. Call it about once a second. It
// does not wait for the chain. The function micros turns a time into what the figures hold.
func (a *Attempt) SourceFigures(now time.Time, micros func(time.Time) int64) *api.SourceFigures {
	s := a.openedSource()
	if s == nil {
		return nil
	}
	s.view.Lock()
	defer s.view.Unlock()
	s.countPolls()
	f := &api.SourceFigures{}
	if s.moves > 0 {
		s.progress.Sample(now, s.moves)
		f.ProgressUnixMicros = micros(s.progress.Moved())
	}
	for _, split := range s.splits.Owned() {
		state := split.State()
		if state == api.SplitStatus_STATE_PAUSED {
			f.Paused++
		}
		run := s.runs[split]
		if run == nil {
			continue
		}
		progress, _ := run.sample(now)
		switch state {
		case api.SplitStatus_STATE_READING:
			f.Reading++
		case api.SplitStatus_STATE_BACKING_OFF:
			f.BackingOff++
		default:
			continue
		}
		if run.tries > 0 {
			f.Failing = s.longer(f.Failing, split, micros(progress))
		} else if group := s.group; group != nil && run.reader == &group.Emitter {
			group.progress.Sample(now, group.moves)
			progress = group.progress.Moved()
		}
		f.Quietest = s.longer(f.Quietest, split, micros(progress))
	}
	return f
}

// longer returns the culprit so far, unless the split has been without progress for longer.
func (s *source) longer(known *api.Culprit, split *splits.Owned, since int64) *api.Culprit {
	if known != nil && known.SinceUnixMicros <= since {
		return known
	}
	clip := func(b []byte) []byte { return b[:min(len(b), maxCulpritText)] }
	return &api.Culprit{
		Subtask: uint32(
			s.Index,
		),
		SinceUnixMicros: since,
		Split:           clip(split.Split.Id),
		Error:           clip(s.runs[split].failure),
	}
}

// Splits describes those of the attempt's splits that the query selects, whatever its limit. It does not wait for the
// chain.
func (a *Attempt) Splits(query *api.SplitQuery, now time.Time) (list []*api.SplitStatus) {
	s := a.openedSource()
	if s == nil || query.Operator != "" && query.Operator != s.Operator {
		return nil
	}
	s.view.Lock()
	defer s.view.Unlock()
	s.countPolls()
	for _, split := range s.splits.Owned() {
		if len(query.Id) > 0 && !bytes.Equal(query.Id, split.Split.Id) {
			continue
		}
		status := &api.SplitStatus{
			Operator: s.Operator, Id: split.Split.Id, State: split.State(), Subtask: new(uint32(s.Index)),
			Position: bytes.Clone(split.Position),
		}
		if run := s.runs[split]; run != nil {
			progress, rate := run.sample(now)
			status.QuietMicros, status.Error, status.Tries = max(micros(now.Sub(progress)), 1), run.failure, run.tries
			if !run.untallied {
				status.RecordsPerSecond = &rate
			}
			if status.State == api.SplitStatus_STATE_BACKING_OFF {
				status.RetryInMicros = micros(run.retryAt.Sub(now))
			}
		}
		list = append(list, status)
	}
	return list
}
