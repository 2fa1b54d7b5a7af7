package edge

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/wait"
)

func barrier(id uint64) checkpoint.Barrier { return checkpoint.Barrier{ID: id} }

// Each record holds its writer, its number and the barriers before it, so every inbox can check the
// order of each channel and that each snapshot cuts exactly at its barrier.
func TestEveryRecordArrivesInOrderOnTheRightSideOfEachBarrier(t *testing.T) {
	const checkpoints, perCheckpoint = 20, 3000
	a, b, c := listen(t, Config{}), listen(t, Config{}), listen(t, Config{})
	writers, inboxes := twoStages(on(a, b, c, a), on(c, a, b, b, a)).ends(t)
	group, ctx := errgroup.WithContext(bounded(t))
	for from, w := range writers {
		group.Go(func() error {
			for n := range uint32(checkpoints * perCheckpoint) {
				record := binary.BigEndian.AppendUint32([]byte{byte(from)}, n)
				if err := w.Write(ctx, strconv.Itoa(int(n)), record); err != nil {
					return err
				}
				if (n+1)%perCheckpoint == 0 {
					w.Barrier(barrier(uint64(n+1) / perCheckpoint))
				}
			}
			return nil
		})
	}
	counts := make([]int, len(inboxes))
	for to, g := range inboxes {
		group.Go(func() error {
			next := make([]uint32, len(writers))
			for snapshots := uint32(0); snapshots < checkpoints; {
				it, err := g.Next(ctx, nil)
				if err != nil {
					return err
				}
				if it.Kind == Snapshot {
					snapshots++
				}
				for record := range it.Records() {
					from, n := record[0], binary.BigEndian.Uint32(record[1:])
					owner := checkpoint.KeyGroupOwner(checkpoint.KeyGroup(strconv.Itoa(int(n)), groups), groups,
						len(inboxes))
					if n < next[from] || n/perCheckpoint != snapshots || owner != to {
						return fmt.Errorf("subtask %d got record %d of %d after %d snapshots", to, n, from, snapshots)
					}
					next[from] = n + 1
					counts[to]++
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	total := 0
	for _, n := range counts {
		total += n
	}
	if total != len(writers)*checkpoints*perCheckpoint {
		t.Fatalf("%d records arrived", total)
	}
}

func TestAHeldChannelBlocksOnlyItsWriterUntilTheAbort(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b *Network) {
		w, g := twoStages(on(a, a), on(b)).ends(t)
		w[0].Barrier(barrier(1))
		held := fillWindow(t, w[0], "k")
		for range 50 {
			big := strings.Repeat("y", 100_000) // together far more than the stream's own window
			must(t, w[1].Write(bounded(t), "k", []byte(big)))
			expect(t, g[0], big)
			g[0].finishBatch()
		}
		g[0].Abort(1, 2)
		for held > 0 {
			it, err := g[0].Next(bounded(t), nil)
			must(t, err)
			held -= len(it.batch) / 2
		}
		g[0].finishBatch()
		must(t, w[0].Write(bounded(t), "k", []byte("again")))
		expect(t, g[0], "again")
	})
}

func TestABarrierPassesAFullWindow(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b *Network) {
		w, g := twoStages(on(a), on(b, b)).ends(t)
		fillWindow(t, w[0], keyFor(0, 2))
		w[0].Barrier(barrier(1))
		expect(t, g[1], "snapshot 1")
	})
}

func TestANewerBarrierDeclinesTheAlignment(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b *Network) {
		w, g := twoStages(on(a, a), on(b)).ends(t)
		w[0].Barrier(barrier(1))
		must(t, w[0].Write(t.Context(), "k", []byte("between")))
		w[0].Barrier(barrier(2))
		w[1].Barrier(barrier(2))
		expect(t, g[0], "decline 1")
		expect(t, g[0], "between")
		expect(t, g[0], "snapshot 2")
	})
}

func TestAnAbortLandsBeforeTheBarrierOrAfterTheAlignment(t *testing.T) {
	n := listen(t, Config{})
	w, g := twoStages(on(n), on(n)).ends(t)
	g[0].Abort(1, 1)
	w[0].Barrier(barrier(1))
	w[0].Barrier(barrier(2))
	g[0].Abort(2, 3)
	w[0].Barrier(barrier(3))
	expect(t, g[0], "snapshot 3")
}

func TestTrackingLetsRecordsPassABarrier(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b *Network) {
		l := twoStages(on(a, a), on(b))
		l.spec.Checkpoints = &api.CheckpointSettings{AtLeastOnce: true}
		w, g := l.ends(t)
		w[0].Barrier(barrier(1))
		must(t, w[0].Write(t.Context(), "k", []byte("early")))
		expect(t, g[0], "early")
		w[1].Barrier(barrier(1))
		expect(t, g[0], "snapshot 1")
	})
}

func TestATaskWithACoordinatorWaitsForTheTrigger(t *testing.T) {
	n := listen(t, Config{})
	l := twoStages(on(n), on(n))
	l.spec.Operators = append(
		l.spec.Operators,
		&api.OperatorSpec{
			Name:        "chained",
			Inputs:      []*api.Input{{Operator: "to"}},
			Coordinator: &api.CoordinatorSpec{Kind: "k"},
		},
	)
	w, g := l.ends(t)
	w[0].Barrier(barrier(1))
	must(t, w[0].Write(t.Context(), "k", []byte("later")))
	w[0].Flush()
	if it, ok := g[0].take(true); ok {
		t.Fatalf("got %+v before the trigger", it)
	}
	g[0].Trigger(1)
	expect(t, g[0], "snapshot 1")
	expect(t, g[0], "later")
}

func TestFanOutAndFanIn(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b *Network) {
		l := twoStages(on(a), on(b))
		l.spec.Operators = append(
			l.spec.Operators,
			&api.OperatorSpec{Name: "chained", Inputs: []*api.Input{{Operator: "from"}}},
			&api.OperatorSpec{
				Name:   "join",
				Inputs: []*api.Input{{Operator: "to", Keyed: true}, {Operator: "chained", Keyed: true}},
			},
		)
		l.workers["join"] = on(a)
		w, g := l.ends(t)
		first, second := w[0].region.Writer("chained", "join", 0), g[0].region.Writer("to", "join", 0)
		join := w[0].region.Inbox("join", 0)
		for input, w := range []*Writer{second, first} {
			must(t, w.Write(t.Context(), "k", nil))
			w.Barrier(barrier(1))
			if it, err := join.Next(bounded(t), nil); err != nil || it.Kind != Records || it.Input != input {
				t.Fatalf("got %+v, %v; want records of input %d", it, err, input)
			}
		}
		expect(t, join, "snapshot 1")
	})
}

func TestWakeComesBeforeRecordsAndCancellationEndsAWait(t *testing.T) {
	n := listen(t, Config{})
	w, g := twoStages(on(n), on(n, n)).ends(t)
	fillWindow(t, w[0], keyFor(0, 2))
	wake := wait.NewWakeup()
	wake.Notify()
	if it, err := g[0].Next(t.Context(), wake); err != nil || it.Kind != Woken {
		t.Fatalf("got %+v, %v", it, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := g[1].Next(ctx, nil); ended <- err }()
	go func() { ended <- w[0].Write(t.Context(), keyFor(0, 2), nil) }()
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatalf("the read ended with %v", err)
	}
	w[0].region.Close()
	if err := <-ended; !errors.Is(err, ErrClosed) {
		t.Fatalf("the write ended with %v", err)
	}
}

func TestBarriersDoNotPileUpBeforeAStuckTask(t *testing.T) {
	n := listen(t, Config{})
	w, g := twoStages(on(n), on(n)).ends(t)
	must(t, w[0].Write(t.Context(), "k", []byte("stuck")))
	for id := uint64(1); id < 1000; id++ {
		w[0].Barrier(barrier(id))
		g[0].Abort(id, id+1)
	}
	if queue := g[0].channels[0].queue; len(queue) > 2 || len(g[0].started) > 0 {
		t.Fatalf("%d entries are queued", len(queue))
	}
}

// inBubble opens a job on a network with no port, whose clock a test can own.
func inBubble(t *testing.T) (*Writer, *Inbox) {
	t.Helper()
	n := &Network{ctx: t.Context(), regions: map[string]*Region{}}
	w, g := twoStages(on(n), on(n)).ends(t)
	return w[0], g[0]
}

func TestALoneRecordWaitsOnlyForTheFlushDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, g := inBubble(t)
		for range 2 {
			began := time.Now()
			must(t, w.Write(t.Context(), "k", []byte("lone")))
			if expect(t, g, "lone"); time.Since(began) != flushDelay {
				t.Fatalf("it took %v", time.Since(began))
			}
		}
	})
}

func TestLittleQueuesUpInFrontOfASlowTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, g := inBubble(t)
		handle := func(perRecord time.Duration, batches int) (inFlight int) {
			for range batches {
				fillWindow(t, w, "k")
				inFlight = int(w.channels[0].inFlight.Load()) / 2
				it, err := g.Next(t.Context(), nil)
				must(t, err)
				time.Sleep(time.Duration(len(it.batch)/2) * perRecord)
				g.finishBatch()
			}
			return inFlight
		}
		if n := handle(100*time.Nanosecond, 50); n < maxWindow/2 {
			t.Fatalf("only %d records are in flight to a fast task", n)
		}
		if n := handle(100*time.Microsecond, 20); n > 2*int(queueTime/(100*time.Microsecond)) {
			t.Fatalf("%d records are in flight to a slow task", n)
		}
	})
}

func TestTheLargestRecordPassesAndALargerOneIsRefused(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b *Network) {
		w, g := twoStages(on(a), on(b)).ends(t)
		record := make([]byte, MaxRecord+1)
		if err := w[0].Write(t.Context(), "k", record); err == nil || !strings.Contains(err.Error(), "at most") {
			t.Fatalf("got %v", err)
		}
		must(t, w[0].Write(t.Context(), "k", record[1:]))
		expect(t, g[0], string(record[1:]))
	})
}
