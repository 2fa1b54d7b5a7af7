package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/wait"
)

const contenders = 3

// register is an election with one record, and the model's state: the highest token so far, and the record's value.
type register struct {
	token uint64
	value string
}

// granted says that a token has been given out.
type granted struct{ token uint64 }

func (g granted) apply(r register) (bool, register) {
	r.token = max(r.token, g.token)
	return true, r
}

// wrote is a write that was accepted, or with unknown one that may have been.
type wrote struct {
	register
	unknown bool
}

func (w wrote) apply(r register) (bool, register) {
	if w.token < r.token {
		return w.unknown, r
	}
	return true, w.register
}

// recordRead is a read of the record.
type recordRead struct{ value string }

func (s recordRead) apply(r register) (bool, register) { return s.value == r.value, r }

// contender behaves as a careless JobManager. It never renews, so it soon loses the election, and it goes on writing
// under the last token that it had. Like a caller, it sends each try to any node.
type contender struct {
	*round
	id   int
	dice *rand.Rand

	name            string
	token, sequence uint64
}

// contend runs the round's election until ctx ends.
func (r *round) contend(ctx context.Context, clients *sync.WaitGroup) {
	for id := range contenders {
		c := &contender{round: r, id: id, dice: r.fork(), name: fmt.Sprint("contender", id)}
		clients.Go(func() {
			for wait.Sleep(ctx, between(c.dice, 0, 500*time.Millisecond)) == nil {
				c.campaign(ctx)
				c.write(ctx)
			}
		})
	}
}

func (c *contender) anyNode() apiconnect.ElectionServiceClient {
	return c.fleet.anyNode(c.dice).elections
}

// campaign holds a stream open for a while, and writes and reads after each event.
func (c *contender) campaign(ctx context.Context) {
	open, cancel := context.WithTimeout(ctx, between(c.dice, 0, 3*time.Second))
	defer cancel()
	stream, err := c.anyNode().Campaign(open, &api.CampaignRequest{
		Election: c.electionName, Contender: &api.Contender{Id: c.name, TimeoutMillis: 700},
	})
	if err != nil {
		return
	}
	defer func() { cancel(); _ = stream.Close() }()
	for stream.Receive() {
		if token := stream.Msg().Token; token > c.token {
			c.token, c.sequence = token, 0
			c.election.record(c.id, time.Now(), false, granted{token})
			c.report.add(grants, 1)
		}
		c.write(ctx)
		c.readRecord(ctx, c.id, c.anyNode())
	}
}

// write repeats one write until it has an outcome.
func (c *contender) write(ctx context.Context) {
	if c.token == 0 {
		return
	}
	c.sequence++
	began, next := time.Now(), register{c.token, fmt.Sprintf("%d.%d", c.token, c.sequence)}
	req := &api.ElectionWrite{
		Election: c.electionName, Contender: c.name, Token: c.token, Sequence: c.sequence,
		Changes: []*api.ElectionWrite_Change{
			{Change: &api.ElectionWrite_Change_Put{Put: &api.ElectionRecord{Key: "k", Value: []byte(next.value)}}},
		},
	}
	for tries := 1; ; tries++ {
		brief, cancel := context.WithTimeout(ctx, callTimeout)
		outcome, err := c.anyNode().Write(brief, req)
		cancel()
		switch {
		case err != nil && wait.Sleep(ctx, 100*time.Millisecond) == nil:
			continue
		case outcome.GetKind() == api.ElectionOutcome_KIND_DONE:
			c.election.record(c.id, began, false, wrote{register: next})
			c.report.add(electionWrites, 1)
		case err != nil || tries > 1:
			c.election.record(c.id, began, true, wrote{register: next, unknown: true})
		default:
			c.report.add(fencedWrites, 1)
		}
		return
	}
}

// readRecord reads the election's record on one node.
func (r *round) readRecord(ctx context.Context, client int, node apiconnect.ElectionServiceClient) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began := time.Now()
	resp, err := node.Read(ctx, &api.ReadRecordsRequest{Election: r.electionName})
	if err != nil {
		return
	}
	var seen recordRead
	for _, record := range resp.Records {
		seen.value += string(record.Value)
	}
	r.election.record(client, began, false, seen)
}
