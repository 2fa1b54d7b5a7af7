package edge

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/cli/pki/pkitest"
	"github.com/coordd/coordd/transport"
)

func TestASenderMayStartBeforeItsReceiver(t *testing.T) {
	a, b := listen(t, Config{}), listen(t, Config{})
	l := twoStages(on(a), on(b))
	w := l.open(t, a).Writer("from", "to", 0)
	must(t, w.Write(t.Context(), "k", []byte("early")))
	w.Barrier(barrier(1))
	await(t, &b.mu, func() bool { return b.waiting == 1 })
	g := l.open(t, b).Inbox("to", 0)
	expect(t, g, "early")
	expect(t, g, "snapshot 1")
}

func TestAStrangerNeverReachesAnInbox(t *testing.T) {
	for name, sender := range map[string]struct {
		cluster string
		job     uint64
		attempt *api.AttemptID
	}{
		"cluster": {"other", 1, &api.AttemptID{Epoch: 1, Number: 1}},
		"job":     {"c", 2, &api.AttemptID{Epoch: 1, Number: 1}},
		"epoch":   {"c", 1, &api.AttemptID{Epoch: 2, Number: 1}},
		"attempt": {"c", 1, &api.AttemptID{Epoch: 1, Number: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := listen(t, Config{}), listen(t, Config{})
			b.mu.Lock()
			b.deployWait = 0
			b.mu.Unlock()
			l, other := twoStages(on(a), on(b)), twoStages(on(a), on(b))
			g := l.open(t, b).Inbox("to", 0)

			other.attempt = sender.attempt
			stranger, err := a.Open(sender.cluster, sender.job, other.spec, other.deploy(a))
			must(t, err)
			_ = stranger.Writer("from", "to", 0).Write(t.Context(), "k", make([]byte, minWindow))
			expectBroken(t, stranger, "not deployed here")

			must(t, l.open(t, a).Writer("from", "to", 0).Write(t.Context(), "k", []byte("right")))
			expect(t, g, "right")
		})
	}
}

func TestABrokenEdgeIsReportedAtBothEndsAndNeverResumed(t *testing.T) {
	connected := func(t *testing.T) (*layout, *Writer, *Inbox) {
		t.Helper()
		l := twoStages(on(listen(t, Config{})), on(listen(t, Config{})))
		w, g := l.ends(t)
		w[0].Barrier(barrier(1))
		expect(t, g[0], "snapshot 1")
		return l, w[0], g[0]
	}
	t.Run("the receiver dies", func(t *testing.T) {
		_, w, g := connected(t)
		must(t, g.region.network.Close())
		expectBroken(t, w.region, "to the worker at "+g.region.network.address)
	})
	t.Run("the receiver's attempts end", func(t *testing.T) {
		_, w, g := connected(t)
		g.region.Close()
		expectBroken(t, w.region, "to the worker at")
	})
	t.Run("the sender's attempts end", func(t *testing.T) {
		l, w, g := connected(t)
		w.region.Close()
		if _, err := g.Next(bounded(t), nil); !errors.Is(err, ErrBroken) || errors.Is(err, context.Canceled) {
			t.Fatalf("the read ended with %v", err)
		}
		expectBroken(t, l.open(t, w.region.network), "have ended here")
	})
	t.Run("nobody listens", func(t *testing.T) {
		a, gone := listen(t, Config{}), listen(t, Config{})
		must(t, gone.Close())
		expectBroken(t, twoStages(on(a), on(gone)).open(t, a), gone.address)
	})
}

func TestWorkersMayEndInAnyOrderAfterTheLastBarrier(t *testing.T) {
	for closing := range 2 {
		a, b := listen(t, Config{}), listen(t, Config{})
		w, g := twoStages(on(a, b), on(a, b)).ends(t)
		for _, w := range w {
			must(t, w.Write(t.Context(), keyFor(1-int(w.route.from), 2), make([]byte, minWindow)))
		}
		for i, g := range g {
			expect(t, g, string(make([]byte, minWindow)))
			g.finishBatch()
			must(t, w[i].region.ctx.Err())
		}
		for _, w := range w {
			// Credit has come back, so the stream is up in both directions.
			await(t, &w.mu, func() bool { return w.channels[1-w.route.from].inFlight.Load() == 0 })
			w.Barrier(checkpoint.Barrier{ID: 1, Kind: api.CheckpointKind_CHECKPOINT_KIND_FINAL})
		}
		expect(t, g[0], "snapshot 1")
		expect(t, g[1], "snapshot 1")

		first, last := g[closing].region, g[1-closing].region
		first.Close()
		for _, q := range []*frameQueue{last.in[first.network.address].credits, last.out[first.network.address].queue} {
			await(t, &q.mu, func() bool { return q.closed })
		}
		must(t, last.network.Close())
		if err := context.Cause(last.Context()); !errors.Is(err, ErrClosed) {
			t.Fatalf("the last worker's region ended with %v", err)
		}
	}
}

func TestEdgesNeedAWorkerOrNodeCertificateOfTheSameAuthority(t *testing.T) {
	ca := pkitest.New(t)
	receiver := listen(t, Config{TLSDir: ca.Issue(t, transport.RoleWorker)})
	for _, sender := range []struct{ dir, refusal string }{
		{ca.Issue(t, transport.RoleWorker), ""},
		{ca.Issue(t, transport.RoleNode), ""},
		{ca.Issue(t, transport.RoleAdmin), "role worker or node"},
		{pkitest.New(t).Issue(t, transport.RoleWorker), "not trusted"},
		{"", "to the worker at"},
	} {
		w, g := twoStages(on(listen(t, Config{TLSDir: sender.dir})), on(receiver)).ends(t)
		if w[0].Barrier(barrier(1)); sender.refusal == "" {
			expect(t, g[0], "snapshot 1")
		} else {
			expectBroken(t, w[0].region, sender.refusal)
		}
	}

	node := func() *Network { return listen(t, Config{TLSDir: ca.Issue(t, transport.RoleNode)}) }
	w, g := twoStages(on(node()), on(node())).ends(t)
	w[0].Barrier(barrier(1))
	expect(t, g[0], "snapshot 1")
}

func TestAddressesAreCheckedAndCompleted(t *testing.T) {
	if _, err := Listen(Config{Listen: ":0"}); err == nil || !strings.Contains(err.Error(), "no TLS") {
		t.Fatalf("plaintext on every interface gave %v", err)
	}
	for _, c := range []struct{ advertise, bound, want string }{
		{"", "127.0.0.1:9", "127.0.0.1:9"},
		{"w1", "[::]:9", "w1:9"},
		{"w1:7", "[::]:9", "w1:7"},
		{"::1", "[::]:9", "[::1]:9"},
		{"", "[::]:9", ""},
		{":7", "127.0.0.1:9", ""},
		{"http://w1", "127.0.0.1:9", ""},
		{"w1/x", "127.0.0.1:9", ""},
		{"w1:99999", "127.0.0.1:9", ""},
	} {
		if got, err := advertised(c.advertise, c.bound); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("advertised(%q, %q) = %q, %v", c.advertise, c.bound, got, err)
		}
	}
}

func TestTwoWorkersWithOneAddressAreToldSo(t *testing.T) {
	a := listen(t, Config{})
	l := twoStages(on(a), on(listen(t, Config{Advertise: a.address})))
	if _, err := a.Open("c", 1, l.spec, l.deploy(a)); err == nil || !strings.Contains(err.Error(), "also advertises") {
		t.Fatalf("got %v", err)
	}
}

func TestAnIncompleteDeploymentIsRefused(t *testing.T) {
	a := listen(t, Config{})
	l := twoStages(on(a), on(a, a))
	for want, spoil := range map[string]func(*api.LeaderMessage_Deploy){
		"names no region": func(d *api.LeaderMessage_Deploy) { d.Peers = nil },
		"does not place":  func(d *api.LeaderMessage_Deploy) { d.Peers = d.Peers[1:] },
		"has no task":     func(d *api.LeaderMessage_Deploy) { d.Peers[1].Task.Index = 9 },
		"cannot have":     func(d *api.LeaderMessage_Deploy) { d.Shapes[0].KeyGroups = 0 },
	} {
		d := l.deploy(a)
		spoil(d)
		if _, err := a.Open("c", 1, l.spec, d); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASenderThatIgnoresItsWindowBreaksTheEdge(t *testing.T) {
	w, g := twoStages(on(listen(t, Config{})), on(listen(t, Config{}))).ends(t)
	w[0].channels[0].window.Store(4 * maxWindow)
	for range 4 {
		_ = w[0].Write(t.Context(), "k", make([]byte, maxWindow))
	}
	expectBroken(t, g[0].region, "more than its window")
}

// No bytes from another worker make either end of a stream panic.
func FuzzStream(f *testing.F) {
	f.Add(append(frame{kind: recordsFrame, size: 3}.appendTo(nil), 2, 'h', 'i'))
	f.Add(append(frame{kind: recordsFrame, size: 3}.appendTo(nil), 9, 'h', 'i'))
	f.Add(append(frame{kind: barrierFrame, size: barrierSize}.appendTo(nil), encodeBarrier(barrier(1))...))
	f.Add(frame{kind: creditFrame, route: route{0, 1, 1}, size: 5, window: minWindow}.appendTo(nil))
	f.Add(frame{kind: recordsFrame, route: route{7, 7, 7}, size: 1 << 31}.appendTo(nil))
	here, there := &Network{address: "here"}, &Network{address: "there"}
	l := twoStages(on(there, here), on(here, there))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := newPlan(l.spec, l.deploy(here), here.address)
		must(t, err)
		r := newRegion(here, p)
		for _, read := range []func(*bufio.Reader) error{r.in["there"].read, r.out["there"].readCredits} {
			if err := read(bufio.NewReader(bytes.NewReader(data))); err == nil {
				t.Fatal("the stream ended without an error")
			}
		}
		for it, ok := r.Inbox("to", 0).take(true); ok; it, ok = r.Inbox("to", 0).take(true) {
			for record := range it.Records() {
				_, _ = io.Discard.Write(record)
			}
		}
	})
}
