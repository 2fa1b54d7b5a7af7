package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/harness"
)

// settleTime comes before each silent failure. A leader's first second is left to the election timeout.
const settleTime = 1500 * time.Millisecond

// measureFrozen stops the leader, and then a worker, with SIGSTOP.
func (b *bench) measureFrozen() error {
	job := counterJob
	job.workerTimeout = 500 * time.Millisecond
	return b.withJobs(2, job, func(st *stage) error {
		err := st.silenceLeaders("leader frozen", b.rounds, b.etcdFrozen, sending(syscall.SIGSTOP),
			sending(syscall.SIGCONT))
		if err != nil {
			return err
		}
		seen, stop := st.watch()
		defer stop()
		var samples []time.Duration
		for round := range b.rounds {
			w := st.workers[round%2]
			took, err := st.loseWorker(seen, w.Pause)
			if w.Resume(); err != nil {
				return err
			}
			samples = append(samples, took)
		}
		row("worker frozen, with a timeout of 500 ms", spread(samples),
			atMost(median(samples), b.etcdFrozen, "etcd", 0.6))
		return nil
	})
}

// silenceLeaders prints the row of a fault that closes no connection.
func (st *stage) silenceLeaders(
	name string,
	rounds int,
	etcd time.Duration,
	cause, mend func(*harness.Node) error,
) error {
	seen, stop := st.watch()
	defer stop()
	var samples []time.Duration
	for range rounds {
		if err := st.pause(settleTime); err != nil {
			return err
		}
		took, err := st.loseLeader(seen, cause, mend)
		if err != nil {
			return err
		}
		samples = append(samples, took)
	}
	row(name+", to the next checkpoint", spread(samples), atMost(median(samples), etcd, "etcd", 0.25),
		"worst "+atMost(slices.Max(samples), etcd, "etcd", 0.5))
	return nil
}

// measureCutOff unplugs the leaders of etcd and of coordd from a bridge. The clients and workers must be on that
// bridge too, so the bench makes the network, and runs itself again inside.
func (b *bench) measureCutOff() error {
	if name := os.Getenv(networkVariable); name != "" {
		return b.cutOff(network(name))
	}
	if os.Geteuid() != 0 {
		row("leader cut off", "not measured: it needs root, to make network namespaces")
		return nil
	}
	net := network(fmt.Sprint("coordd-bench-", os.Getpid()))
	defer net.remove()
	if err := net.create(b.ctx); err != nil {
		return err
	}
	argv := net.on(hub, b.self, "-coordd", b.coordd, "-etcd", b.etcd, "-rounds", fmt.Sprint(b.rounds), "cut-off")
	inside := exec.CommandContext(b.ctx, argv[0], argv[1:]...)
	inside.Env = append(os.Environ(), networkVariable+"="+string(net))
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	inside.Cancel = func() error { return inside.Process.Signal(syscall.SIGTERM) }
	return inside.Run()
}

func (b *bench) cutOff(net network) error {
	ctx, cancel := context.WithTimeout(b.ctx, limit)
	defer cancel()
	etcd, err := b.cutOffEtcd(ctx, net)
	if err != nil {
		return err
	}
	row("etcd, leader cut off", spread(etcd))

	c, err := b.peers("cut-off")
	if err != nil {
		return err
	}
	defer c.Close()
	if err := b.formOn(ctx, c, net); err != nil {
		return err
	}
	st := &stage{Cluster: c, ctx: ctx, self: b.self}
	if err := st.startJobs(2, counterJob); err != nil {
		return err
	}
	return st.silenceLeaders("leader cut off", b.rounds, median(etcd),
		func(n *harness.Node) error { return net.unplug(ctx, slices.Index(c.Nodes, n)) },
		func(n *harness.Node) error { return net.plug(ctx, slices.Index(c.Nodes, n)) })
}

func (b *bench) cutOffEtcd(ctx context.Context, net network) ([]time.Duration, error) {
	c, err := b.peers("etcd-cut-off")
	if err != nil {
		return nil, err
	}
	defer c.Close()
	var addrs []string
	for i := range 2 * hosts {
		addrs = append(addrs, net.addr(i%hosts, 2379+i/hosts))
	}
	nodes, err := startEtcd(c, addrs, func(host int) []string { return net.on(host, b.etcd) })
	if err != nil {
		return nil, err
	}
	return nodes.failovers(ctx, b.rounds,
		func(n *etcdNode) error { return net.unplug(ctx, slices.Index(nodes, n)) },
		func(n *etcdNode) error { return net.plug(ctx, slices.Index(nodes, n)) })
}

// formOn makes c a cluster with a node on each host.
func (b *bench) formOn(ctx context.Context, c *harness.Cluster, net network) (err error) {
	for host := range hosts {
		name := fmt.Sprint("n", host+1)
		n := &harness.Node{Addr: net.addr(host, 7400), DataDir: filepath.Join(c.Config.Dir, name)}
		argv := net.on(host, b.coordd, "serve", "--insecure", "--id", name, "--listen", n.Addr, "--data", n.DataDir)
		if n.Process, err = c.Spawn(name, argv...); err != nil {
			return err
		}
		if c.Nodes = append(c.Nodes, n); n.AwaitLive(ctx) != nil {
			return fmt.Errorf("%s did not start: %s", name, strings.TrimSpace(n.Tail(3)))
		}
	}
	if c.Client, err = client.New(client.Config{Addrs: []string{c.Addrs()}}); err != nil {
		return err
	}
	_, err = c.Client.Cluster().Init(ctx, &api.ClusterInitRequest{Storage: filepath.Join(c.Config.Dir, "storage")})
	for _, n := range c.Nodes[1:] {
		_, joinErr := c.Client.Cluster().Join(ctx, &api.ClusterJoinRequest{Address: n.Addr})
		err = errors.Join(err, joinErr)
	}
	return err
}
