package edge

import (
	"context"
	"errors"
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/graph"
)

// The causes with which a region's context ends.
var (
	ErrBroken = errors.New("an edge broke")
	ErrClosed = errors.New("the edges are closed")
)

// Region is this worker's ends of the edges between one set of attempts.
type Region struct {
	network *Network
	// id names the cluster, the job and every attempt, and both ends of a stream must agree on it.
	id     string
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Nothing below changes after Open. Frames name an edge by its index, which follows the order of operators and
	// inputs in the spec. A worker with another order would send records to the wrong operator, so it is refused.
	edges   []*edge
	inboxes map[taskID]*Inbox
	out     map[string]*outStream // by the other worker's address
	in      map[string]*inStream
}

type taskID struct {
	head  string
	index int
}

// edge is one keyed or broadcast input of an operator. Its slices are by subtask, and are nil for what is on
// another worker.
type edge struct {
	from, to  string
	broadcast bool
	writers   []*Writer
	inboxes   []*Inbox
	// senders and receivers are the addresses of the workers at the ends.
	senders, receivers []string
	// firstChannel is the number, at each inbox, of the channel from upstream subtask 0.
	firstChannel int
}

// Open sets up the edges of a deployment, for a normalized spec. It does not wait for the other
// workers: what is written before they are ready is delivered when they are.
func (n *Network) Open(cluster string, job uint64, spec *api.JobSpec, d *api.LeaderMessage_Deploy) (*Region, error) {
	p, err := newPlan(spec, d, n.address)
	if err != nil {
		return nil, fmt.Errorf("set up edges: %w", err)
	}
	r := newRegion(n, p)
	r.id = fmt.Sprintf("%x/%d/%x", cluster, job, p.digest())
	if err := n.add(r); err != nil {
		return nil, fmt.Errorf("set up edges: %w", err)
	}
	return r, nil
}

func newRegion(n *Network, p *plan) *Region {
	r := &Region{network: n, inboxes: map[taskID]*Inbox{}, out: map[string]*outStream{}, in: map[string]*inStream{}}
	for _, chain := range p.chains {
		if !chain.IsSource() {
			r.connect(p, chain)
		}
	}
	return r
}

// connect makes the inboxes of a chain, and the edges into it.
func (r *Region) connect(p *plan, chain *graph.Chain) {
	head, here := chain.Head(), r.network.address
	cfg := checkpoint.AlignerConfig{AtLeastOnce: p.atLeastOnce}
	for _, in := range head.Inputs {
		cfg.Inputs += len(p.peers[p.graph.ChainOf(in.Operator)])
	}
	for _, op := range chain.Operators {
		cfg.AwaitTrigger = cfg.AwaitTrigger || op.Coordinator != nil
	}

	receivers := p.addresses(chain)
	inboxes := make([]*Inbox, len(receivers))
	for i, address := range receivers {
		if address == here {
			inboxes[i] = newInbox(r, cfg, maxWindowFor(max(cfg.Inputs, len(receivers))))
			r.inboxes[taskID{head.Name, i}] = inboxes[i]
		}
	}
	owners := make([]uint16, p.groups[chain])
	for group := range owners {
		owners[group] = uint16(checkpoint.KeyGroupOwner(group, len(owners), len(receivers)))
	}

	firstChannel := 0
	for input, in := range head.Inputs {
		e := &edge{
			from: in.Operator, to: head.Name, broadcast: in.Broadcast, inboxes: inboxes, firstChannel: firstChannel,
			senders: p.addresses(p.graph.ChainOf(in.Operator)), receivers: receivers,
		}
		e.writers = make([]*Writer, len(e.senders))
		for i, address := range e.senders {
			route := route{edge: uint16(len(r.edges)), from: uint16(i)}
			if address == here {
				e.writers[i] = newWriter(r, e, route, owners)
			}
			r.connectCredit(e, route, input)
		}
		r.edges = append(r.edges, e)
		firstChannel += len(e.senders)
	}
}

// connectCredit tells the inboxes here how to return credit to one upstream subtask.
func (r *Region) connectCredit(e *edge, from route, input int) {
	var stream *inStream
	for i, inbox := range e.inboxes {
		if inbox == nil {
			continue
		}
		c := &inbox.channels[e.firstChannel+int(from.from)]
		c.input, c.route = input, route{from.edge, from.from, uint16(i)}
		if w := e.writers[from.from]; w != nil {
			c.sender = w
			continue
		}
		if stream == nil {
			stream = r.streamFrom(e.senders[from.from])
			stream.unfinished++
		}
		c.sender = stream
	}
}

// Context ends when an edge breaks or the region is closed. Its cause says which.
func (r *Region) Context() context.Context { return r.ctx }

// Inbox returns the input of a task on this worker, or nil for a source.
func (r *Region) Inbox(head string, index int) *Inbox { return r.inboxes[taskID{head, index}] }

// Writer returns the start of the edge between two operators at an upstream subtask on this
// worker, or nil if there is none.
func (r *Region) Writer(from, to string, index int) *Writer {
	for _, e := range r.edges {
		if e.from == from && e.to == to && index < len(e.writers) {
			return e.writers[index]
		}
	}
	return nil
}

// Close ends the region without waiting. Other workers see their edges to it break, unless those
// have carried a stop or final barrier.
func (r *Region) Close() {
	r.cancel(ErrClosed)
	r.network.remove(r)
}

func (r *Region) broke(direction, address string, err error) {
	// The cause is quoted, not wrapped: a task must not take it for its own cancellation.
	r.cancel(fmt.Errorf("%w %s the worker at %s: %s", ErrBroken, direction, address, err.Error()))
}
