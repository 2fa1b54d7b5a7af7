package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// openOperators opens the chain's operators, and connects them to each other and to the edges.
func (a *Attempt) openOperators() error {
	a.wired.Store(true)
	// The tail opens first, because each operator is given the functions that read its records.
	for _, s := range slices.Backward(a.chain.subtasks) {
		if err := s.call(inOpen, func() error { return a.openOperator(s) }); err != nil {
			return s.wrap(err)
		}
	}
	head := a.chain.head()
	for i, e := range a.env.Operators[head.Operator].Edges {
		in := input{key: e.Key}
		if from := head.spec.Inputs[i]; from.Broadcast {
			in.receive = head.broadcastReceiver(e)
			if in.receive == nil {
				return head.wrap(Fatal(fmt.Errorf(
					"%q broadcasts to it, and its Open did not call OnBroadcast for that type of record",
					from.Operator,
				)))
			}
		} else {
			in.receive = e.Receiver(head.handler.Process)
		}
		a.edges.inputs = append(a.edges.inputs, in)
	}
	return nil
}

func (a *Attempt) openOperator(s *Subtask) (err error) {
	op, readers := a.env.Operators[s.Operator], a.readersBySide(s)
	s.code, s.readers = op, readers
	if op.Source != nil {
		a.chain.source, err = openSource(s, op.Source, readers[""], a.env.Deadlines[s.Operator])
	} else {
		s.handler, err = op.Open(a.life.ctx, s, readers[""])
	}
	return err
}

// readersBySide returns a function for each edge that leaves a subtask. The main output has the side "".
func (a *Attempt) readersBySide(from *Subtask) map[string][]any {
	readers := map[string][]any{}
	for _, to := range a.env.Spec.Operators {
		for i, in := range to.Inputs {
			switch {
			case in.Operator != from.Operator:
			case in.Keyed:
				write := a.edges.openOutput(from.Operator, to.Name, from.Index)
				readers[in.Side] = append(readers[in.Side], a.env.Operators[to.Name].Edges[i].Sender(write))
			default:
				readers[in.Side] = append(readers[in.Side], a.chain.subtask(to.Name).handler.Process)
			}
		}
	}
	return readers
}

// Side returns the functions that take the records of a side output, and the type with which it was declared, which
// is nil if it was not.
func (s *Subtask) Side(name string) (readers []any, declared any) {
	return s.readers[name], s.code.Sides[name]
}

// OnBroadcast has process take the records of the broadcast inputs that are of its type. Call it from Open.
func (s *Subtask) OnBroadcast(process any) error {
	switch takes := func(e Edge) bool { return e.Fits != nil && e.Fits(process) }; {
	case s.link.isRunning():
		return Fatal(errors.New("OnBroadcast is called too late; call it from the operator's Open"))
	case !slices.ContainsFunc(s.code.Edges, takes):
		return Fatal(errors.New("it called OnBroadcast, and has no broadcast input with that type of record"))
	case slices.ContainsFunc(s.code.Edges, func(e Edge) bool {
		return takes(e) && slices.ContainsFunc(s.onBroadcast, e.Fits)
	}):
		return Fatal(errors.New("it called OnBroadcast twice for one type of record"))
	}
	s.onBroadcast = append(s.onBroadcast, process)
	return nil
}

// InBroadcast reports whether the operator is handling a record of a broadcast input.
func (s *Subtask) InBroadcast() bool { return s.meter.callback == inBroadcast }

// broadcastReceiver returns the function that takes the encoded records of a broadcast input, or nil.
func (s *Subtask) broadcastReceiver(e Edge) func(context.Context, []byte) error {
	i := slices.IndexFunc(s.onBroadcast, e.Fits)
	if i < 0 {
		return nil
	}
	receive := e.Receiver(s.onBroadcast[i])
	return func(ctx context.Context, record []byte) error {
		s.meter.in++
		return s.call(inBroadcast, func() error { return receive(ctx, record) })
	}
}
