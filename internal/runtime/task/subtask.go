package task

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/runtime/edge"
	"github.com/coordd/coordd/internal/runtime/notice"
	"github.com/coordd/coordd/internal/storage/state"
)

// Subtask is one operator's part of an attempt.
type Subtask struct {
	ClusterID          string
	JobID              uint64
	Operator           string
	Index, Parallelism int
	AttemptID          string
	Restored           uint64
	Log                hclog.Logger
	State              *state.Operator
	Notices            notice.Poster

	spec     *api.OperatorSpec
	handler  Handler
	lists    []list
	closers  []func(context.Context) error
	counters counters
	residue  atomic.Pointer[[]string]

	code        *Operator
	readers     map[string][]any // by side output
	onBroadcast []any

	// Guarded by the chain's lock.
	meter      meter
	admission  edge.Admission
	inputEnded bool

	// The parts of its attempt.
	life        *lifetime
	link        *link
	chain       *chain
	checkpoints *checkpoints
}

type list struct {
	name   string
	encode func() ([][]byte, error)
}

// Fail fails the attempt, unless it has failed already, and returns err. Half of a record may have
// been handled, so the attempt must end even if user code drops the error.
func (s *Subtask) Fail(err error) error {
	s.life.fail(s.wrap(err))
	return err
}

// wrap names the operator in an error.
func (s *Subtask) wrap(err error) error { return fmt.Errorf("operator %q: %w", s.Operator, err) }

// MayEmit reports whether the operator may emit now. A record emitted during a snapshot would leave behind the
// barrier although its cause came before it, so a restore would lose it.
func (s *Subtask) MayEmit() bool { return s.chain.mayEmit }

// RefuseEmit fails the attempt for a record that was emitted when it may not be.
func (s *Subtask) RefuseEmit() error {
	return s.Fail(Fatal(errors.New("it emitted a record from Open, Snapshot or Close, or after its last snapshot; " +
		"emit from Process, Event, End or a timer")))
}

// OnClose has closer, which may be nil, called at the attempt's end, before those given earlier. Call it from Open.
func (s *Subtask) OnClose(closer func(context.Context) error) {
	if closer != nil {
		s.closers = append(s.closers, closer)
	}
}

// OpenList returns a list's restored items, and has every snapshot store what encode returns.
func (s *Subtask) OpenList(ctx context.Context, name string, encode func() ([][]byte, error)) ([][]byte, error) {
	switch {
	case s.link.isRunning():
		return nil, Fatal(fmt.Errorf("list %q is opened too late; open it from the operator's Open", name))
	case slices.ContainsFunc(s.lists, func(l list) bool { return l.name == name }):
		return nil, Fatal(fmt.Errorf("list %q is opened twice", name))
	}
	items, err := s.State.List(ctx, name)
	if err != nil {
		return nil, err
	}
	s.lists = append(s.lists, list{name, encode})
	return items, nil
}

// Request sends a message to the operator's coordinator.
func (s *Subtask) Request(payload []byte) error {
	if err := s.checkMessage("a request", payload); err != nil {
		return err
	}
	return s.link.request(s.Operator, bytes.Clone(payload))
}

// Report adds a message for the operator's coordinator to the next snapshot.
func (s *Subtask) Report(payload []byte) error {
	if err := s.checkMessage("a report", payload); err != nil {
		return err
	}
	s.checkpoints.addReport(s.Operator, bytes.Clone(payload))
	return nil
}

func (s *Subtask) checkMessage(what string, payload []byte) error {
	if s.spec.Coordinator == nil || len(s.spec.Inputs) == 0 {
		return Fatal(fmt.Errorf("%s needs an operator with a Coordinator, and %q has none", what, s.Operator))
	}
	return checkSize(what, len(payload))
}
