package kafka

import (
	"encoding/json"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/worker"
)

func (p *topic) sink(options string) *sink {
	s, err := newSink(p.url(options))
	must(p.t, err)
	return s
}

func (p *topic) writer(subtask int, restored uint64, attempt string) writerID {
	return newWriterID("coordd", &worker.Task{Operator: p.name, Index: subtask, Restored: restored, AttemptID: attempt})
}

// prepare leaves a transaction open, as a writer's snapshot does, and returns its commit.
func (p *topic) prepare(s *sink, w writerID, checkpoint uint64, values ...string) (*worker.Commit, *transaction) {
	p.t.Helper()
	producer, err := s.begin(p.ctx, w.transactionalID(1), p.name)
	must(p.t, err)
	defer producer.client.Close()
	for _, value := range values {
		must(p.t, producer.produce(p.ctx, &kgo.Record{Key: []byte(value), Value: []byte(value)}))
	}
	open, err := producer.flush(p.ctx)
	must(p.t, err)
	item, err := json.Marshal(committable{Writer: w, Parallelism: 2, First: true, Transaction: open})
	must(p.t, err)
	return &worker.Commit{Checkpoint: checkpoint, Items: [][]byte{item}}, open
}

// ended are the states of a transaction that is over. kfake reports them all as Empty.
var ended = []string{"CompleteCommit", "CompleteAbort", "Empty"}

func (p *topic) awaitState(t *transaction, states ...string) {
	p.t.Helper()
	p.await("the state "+states[0], func() bool {
		described, err := p.DescribeTransactions(p.ctx, t.ID)
		return err == nil && slices.Contains(states, described[t.ID].State)
	})
}

// expect waits for as many committed records as are wanted, and compares them, in any order.
func (p *topic) expect(want ...string) {
	p.t.Helper()
	p.await("the records", func() bool { return len(p.values()) >= len(want) })
	if got := slices.Sorted(slices.Values(p.values())); !slices.Equal(got, want) {
		p.t.Fatalf("the topic has %q, want %q", got, want)
	}
}

func TestACommitHasEndedItsTransactionWhenItReturns(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 1)
		s := p.sink("")
		commit, open := p.prepare(s, p.writer(0, 0, "a"), 1, "a")
		p.awaitState(open, "Ongoing")
		must(t, s.commit(p.ctx, commit))
		described, err := p.DescribeTransactions(p.ctx, open.ID)
		if err != nil || described[open.ID].State == "Ongoing" {
			t.Fatalf("the transaction is %+v, %v", described[open.ID], err)
		}
		p.expect("a")
	})
}

func TestARepeatedCommitLeavesALaterTransactionOfItsIDOpen(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 3)
		s, w := p.sink(""), p.writer(0, 0, "a")
		first, open := p.prepare(s, w, 1, "a", "b", "c")
		p.expect()
		must(t, s.commit(p.ctx, first))
		must(t, s.commit(p.ctx, first))
		p.awaitState(open, ended...)

		second, open := p.prepare(s, w, 2, "d")
		must(t, s.commit(p.ctx, first))
		p.awaitState(open, "Ongoing")
		p.expect("a", "b", "c")
		must(t, s.commit(p.ctx, second))
		p.expect("a", "b", "c", "d")
	})
}

func TestATransactionThatTimedOutStopsTheJobAndIsRewrittenOnce(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 3)
		commit, open := p.prepare(p.sink("transaction_timeout=3s"), p.writer(0, 0, "a"), 1, "a", "b", "c", "d")
		p.put(p.client, 0, "other")
		p.awaitState(open, ended...)
		wantError(t, p.sink("").commit(p.ctx, commit), "was aborted", "4 records", "on_lost=rewrite")
		p.expect("other")

		s := p.sink("on_lost=rewrite")
		var racing sync.WaitGroup
		for range 3 {
			racing.Go(func() { _ = s.commit(p.ctx, commit) }) // They may shut each other out.
		}
		racing.Wait()
		must(t, s.commit(p.ctx, commit))
		must(t, s.commit(p.ctx, commit))
		p.put(p.client, 0, "z")
		p.expect("a", "b", "c", "d", "other", "z")
	})
}

func TestATransactionThatAnAdminHasAbortedIsNotTakenForCommitted(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 1)
		s := p.sink("")
		commit, open := p.prepare(s, p.writer(0, 0, "a"), 1, "a", "b")
		must(t, s.fence(p.ctx, open.ID))
		wantError(t, s.commit(p.ctx, commit), "was aborted")

		var first kadm.Offsets
		first.AddOffset(p.name, 0, 1, -1)
		_, err := p.DeleteRecords(p.ctx, first)
		must(t, err)
		wantError(t, p.sink("on_lost=rewrite").commit(p.ctx, commit), "of the 2 records", "on_lost=skip")
		first.AddOffset(p.name, 0, 3, -1)
		_, err = p.DeleteRecords(p.ctx, first)
		must(t, err)
		wantError(t, s.commit(p.ctx, commit), "no longer shows", "on_lost=skip")
		must(t, p.sink("on_lost=skip").commit(p.ctx, commit))
	})
}

func TestACommitAbortsOnlyTheTransactionsOfAttemptsThatItReplaces(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 1)
		s := p.sink("")
		p.prepare(s, p.writer(0, 3, "replaced"), 5, "dead")
		p.prepare(s, p.writer(2, 3, "scaled away"), 5, "dead")
		commit, _ := p.prepare(s, p.writer(0, 4, "present"), 7, "a")
		_, neighbour := p.prepare(s, p.writer(1, 3, "neighbour"), 8, "b")
		_, successor := p.prepare(s, p.writer(0, 7, "successor"), 9, "c")
		must(t, s.commit(p.ctx, commit))
		p.expect("a")
		open, err := p.openTransactions()
		must(t, err)
		if slices.Sort(open); !slices.Equal(open, []string{successor.ID, neighbour.ID}) {
			t.Errorf("%q are open, want %s and %s", open, successor.ID, neighbour.ID)
		}
	})
}
