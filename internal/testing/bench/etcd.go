package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/wait"
)

const (
	loadClients = 256
	loadTime    = 8 * time.Second
)

// etcdNode is spoken to over gRPC with no client library, so that etcd is no dependency.
type etcdNode struct {
	*harness.Process
	url  string
	http *http.Client
	kv   *connect.Client[emptypb.Empty, emptypb.Empty]
}

// put sends an etcdserverpb.PutRequest, whose key and value are fields 1 and 2.
func (n *etcdNode) put(ctx context.Context, key string) error {
	body := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), key)
	body = protowire.AppendBytes(protowire.AppendTag(body, 2, protowire.BytesType), make([]byte, valueSize))
	request := &emptypb.Empty{}
	request.ProtoReflect().SetUnknown(body)
	_, err := n.kv.CallUnary(ctx, connect.NewRequest(request))
	return err
}

func (n *etcdNode) leads(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.url+"/v3/maintenance/status",
		strings.NewReader("{}"))
	if err != nil {
		return false
	}
	response, err := n.http.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	var status struct {
		Header struct {
			Member string `json:"member_id"`
		}
		Leader string
	}
	return json.NewDecoder(response.Body).Decode(&status) == nil && status.Leader != "" &&
		status.Leader == status.Header.Member
}

type etcdCluster []*etcdNode

// startEtcd takes three addresses for clients and then three for peers, and the start of each member's command.
func startEtcd(c *harness.Cluster, addrs []string, program func(member int) []string) (etcdCluster, error) {
	members := fmt.Sprintf("e0=http://%s,e1=http://%s,e2=http://%s", addrs[3], addrs[4], addrs[5])
	var nodes etcdCluster
	for i := range 3 {
		name, client, peer := fmt.Sprint("e", i), "http://"+addrs[i], "http://"+addrs[3+i]
		p, err := c.Spawn(name, append(program(i), "--name", name, "--data-dir", filepath.Join(c.Config.Dir, name),
			"--initial-cluster", members, "--listen-client-urls", client, "--advertise-client-urls", client,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer)...)
		if err != nil {
			return nil, err
		}
		h2 := &http.Transport{Protocols: &http.Protocols{}}
		h2.Protocols.SetUnencryptedHTTP2(true)
		nodes = append(
			nodes,
			&etcdNode{
				Process: p,
				url:     client,
				http:    &http.Client{Transport: &http.Transport{}, Timeout: time.Second},
				kv: connect.NewClient[emptypb.Empty, emptypb.Empty](&http.Client{Transport: h2},
					client+"/etcdserverpb.KV/Put", connect.WithGRPC()),
			},
		)
	}
	return nodes, nil
}

// steady waits until every member takes a put, and returns the leader and a follower.
func (e etcdCluster) steady(ctx context.Context) (leader, follower *etcdNode, err error) {
	for _, n := range e {
		nextPut(ctx, n)
	}
	for err == nil {
		err = wait.Sleep(ctx, restTime())
		for i, n := range e {
			if n.leads(ctx) {
				return n, e[(i+1)%len(e)], err
			}
		}
	}
	return nil, nil, err
}

// nextPut returns when a put has succeeded. It starts one every 10 ms, as a put that a follower has
// passed to a dead leader is lost and would only time out.
func nextPut(ctx context.Context, n *etcdNode) {
	ctx, succeeded := context.WithCancel(ctx)
	defer succeeded()
	var tries sync.WaitGroup
	for ok := true; ok; ok = wait.Sleep(ctx, 10*time.Millisecond) == nil {
		tries.Go(func() {
			if n.put(ctx, "probe") == nil {
				succeeded()
			}
		})
	}
	tries.Wait()
}

func (b *bench) measureEtcd() error {
	ctx, cancel := context.WithTimeout(b.ctx, limit)
	defer cancel()
	version, err := exec.CommandContext(ctx, b.etcd, "--version").Output()
	if err != nil {
		return fmt.Errorf("install etcd (Debian's etcd-server), or name its binary with ETCD=: %w", err)
	}
	name, _, _ := strings.Cut(strings.Replace(string(version), " Version:", "", 1), "\n")
	c, err := b.peers("etcd")
	if err != nil {
		return err
	}
	defer c.Close()
	addrs, err := freeAddrs(c, 6)
	if err != nil {
		return err
	}
	nodes, err := startEtcd(c, addrs, func(int) []string { return []string{b.etcd} })
	if err != nil {
		return err
	}
	killed, err := nodes.failovers(ctx, b.rounds,
		func(n *etcdNode) error { n.Signal(syscall.SIGKILL); return nil },
		func(n *etcdNode) error { return n.Restart() })
	if err != nil {
		return err
	}
	frozen, err := nodes.failovers(ctx, b.rounds,
		func(n *etcdNode) error { n.Pause(); return nil },
		func(n *etcdNode) error { n.Resume(); return nil })
	if err != nil {
		return err
	}
	b.etcdKill, b.etcdFrozen = median(killed), median(frozen)
	row(name+", leader killed, to the next put", spread(killed))
	row(name+", leader frozen", spread(frozen))
	if b.etcdPuts, err = nodes.rate(ctx); err == nil {
		row(fmt.Sprintf("%s, puts a second, %d clients", name, loadClients), fmt.Sprintf("%.0f", b.etcdPuts))
	}
	return err
}

func (e etcdCluster) failovers(
	ctx context.Context,
	rounds int,
	cause, mend func(*etcdNode) error,
) (samples []time.Duration, err error) {
	for range rounds {
		leader, follower, err := e.steady(ctx)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		if err := cause(leader); err != nil {
			return nil, err
		}
		// A signal is not yet sure to have struck, and the wait is far below any failover.
		err = wait.Sleep(ctx, 20*time.Millisecond)
		nextPut(ctx, follower)
		samples = append(samples, time.Since(began))
		if err := errors.Join(err, mend(leader)); err != nil {
			return nil, err
		}
	}
	return samples, ctx.Err()
}

func (e etcdCluster) rate(ctx context.Context) (float64, error) {
	leader, _, err := e.steady(ctx)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, loadTime)
	defer cancel()
	var puts atomic.Int64
	var clients sync.WaitGroup
	for i := range loadClients {
		clients.Go(func() {
			for ctx.Err() == nil {
				if leader.put(ctx, fmt.Sprint("key-", i)) == nil {
					puts.Add(1)
				}
			}
		})
	}
	clients.Wait()
	return float64(puts.Load()) / loadTime.Seconds(), nil
}
