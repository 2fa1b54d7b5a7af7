// Package harness runs real nodes and workers on loopback, for the demo, tests and benchmarks.
//
// Close ends every process that a Cluster started. On Linux they also die with their parent, and a
// node's port stays reserved while the node is down. Files stay: Config.Dir is the caller's.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
)

// Config describes a cluster.
type Config struct {
	// Binary is the path of coordd.
	Binary string
	// Dir takes the nodes' data, and each process's log under logs/.
	Dir string
	// Nodes is 3 if zero.
	Nodes int
	// Storage is Dir/storage if empty.
	Storage string
	// Serve is a node's command, before --id, --listen and --data. The default is Binary and "serve".
	Serve []string
	// Env is NAME=VALUE variables for every process.
	Env []string
	// Unformed leaves the nodes waiting for `cluster init` and `cluster join`.
	Unformed bool
}

// Node is a `coordd serve` process. Its name is its id: n1, n2 and so on.
type Node struct {
	*Process
	Addr    string
	DataDir string
}

// Cluster is nodes and the processes that use them. AddNode must not run at the same time as
// anything else; the other methods are safe for concurrent use.
type Cluster struct {
	Config Config // with the defaults filled in
	Nodes  []*Node
	// Client follows the leader.
	Client *client.Client

	mu        sync.Mutex
	processes []*Process
	releases  []func()
}

// Start returns once all nodes vote.
func Start(ctx context.Context, cfg Config) (*Cluster, error) {
	if cfg.Nodes == 0 {
		cfg.Nodes = 3
	}
	if cfg.Storage == "" {
		cfg.Storage = filepath.Join(cfg.Dir, "storage")
	}
	if cfg.Serve == nil {
		cfg.Serve = []string{cfg.Binary, "serve"}
	}
	c := &Cluster{Config: cfg}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if err := os.MkdirAll(filepath.Join(c.Config.Dir, "logs"), 0o755); err != nil {
		return err
	}
	for range c.Config.Nodes {
		if _, err := c.AddNode(); err != nil {
			return err
		}
	}
	for _, n := range c.Nodes {
		if err := n.AwaitLive(ctx); err != nil {
			return err
		}
	}
	if c.Client, err = client.New(client.Config{Addrs: []string{c.Addrs()}}); err != nil || c.Config.Unformed {
		return err
	}
	if _, err := c.Client.Cluster().Init(ctx, &api.ClusterInitRequest{Storage: c.Config.Storage}); err != nil {
		return fmt.Errorf("initialise the cluster: %w", err)
	}
	for _, n := range c.Nodes[1:] {
		if _, err := c.Client.Cluster().Join(ctx, &api.ClusterJoinRequest{Address: n.Addr}); err != nil {
			return fmt.Errorf("join %s: %w", n.Name, err)
		}
	}
	return nil
}

// AddNode starts the next node, with any more flags. It neither waits for it nor joins it.
func (c *Cluster) AddNode(flags ...string) (*Node, error) {
	addr, err := c.FreeAddr()
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("n%d", len(c.Nodes)+1)
	n := &Node{Addr: addr, DataDir: filepath.Join(c.Config.Dir, name)}
	argv := slices.Concat(c.Config.Serve, []string{"--id", name, "--listen", addr, "--data", n.DataDir}, flags)
	if n.Process, err = c.spawn(name, argv, c.Config.Env); err != nil {
		return nil, err
	}
	c.Nodes = append(c.Nodes, n)
	return n, nil
}

// FreeAddr reserves a loopback HOST:PORT until Close.
func (c *Cluster) FreeAddr() (string, error) {
	addr, release, err := reservePort()
	if err != nil {
		return "", fmt.Errorf("find a free port: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releases = append(c.releases, release)
	return addr, nil
}

// Addrs returns all nodes as a value for --addr.
func (c *Cluster) Addrs() string {
	var addrs []string
	for _, n := range c.Nodes {
		addrs = append(addrs, n.Addr)
	}
	return strings.Join(addrs, ",")
}

func (c *Cluster) clientEnv() []string {
	return append([]string{"COORDD_ADDR=" + c.Addrs()}, c.Config.Env...)
}

// Spawn starts a program, such as a worker, with COORDD_ADDR set. Its name must be new.
func (c *Cluster) Spawn(name string, argv ...string) (*Process, error) {
	return c.spawn(name, argv, c.clientEnv())
}

func (c *Cluster) spawn(name string, argv, env []string) (*Process, error) {
	p := &Process{Name: name, LogPath: filepath.Join(c.Config.Dir, "logs", name+".log"), argv: argv, env: env}
	if err := p.Start(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes = append(c.processes, p)
	return p, nil
}

// Processes returns all that were started, nodes included.
func (c *Cluster) Processes() []*Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.processes)
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs coordd with COORDD_ADDR set. An exit code other than 0 is no error.
func (c *Cluster) Run(ctx context.Context, args ...string) (Result, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.Config.Binary, args...)
	cmd.Env = append(environment(), c.clientEnv()...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &stdout, &stderr, childAttr()
	runtime.LockOSThread() // as in Process.Start
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = context.Cause(ctx)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, err
}

// Close kills every process, and returns when they are gone. It may be called again.
func (c *Cluster) Close() {
	if c.Client != nil {
		c.Client.Close()
	}
	for _, p := range slices.Backward(c.Processes()) {
		p.Kill()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, release := range c.releases {
		release()
	}
	c.releases = nil
}
