package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/transport"
)

const (
	workerSeats  = 9
	restartDelay = 300 * time.Millisecond
)

// seat is a place in the network, which one process after another may take.
type seat struct {
	ip, listen, advertise string
	// clock is the file with the offset of its wall clock.
	clock string
}

// proc is a node or a worker. The fleet starts it again whenever it ends.
type proc struct {
	*harness.Process
	*seat
	// job is a worker's, and api is a node's own port, which no cut affects.
	job       *job
	api       apiconnect.JobServiceClient
	elections apiconnect.ElectionServiceClient

	// Guarded by the fleet.
	log       tail
	downUntil time.Time
	judged    bool // its latest exit has been looked at
	joining   bool // it may not know its cluster yet
	leaving   bool // it is being removed from the cluster
	// link is set while it runs the old release, through that link. program is what it will run afterwards.
	link, program string
}

// fleet is the processes, and the network between them.
type fleet struct {
	cfg       Config
	programs  programs
	voters    int
	bucket    *bucket // nil in a run without S3
	clocks    clocks
	processes *harness.Cluster
	network   *network
	dialer    *transport.Dialer
	// client follows the leader, and no cut affects it.
	client *client.Client
	// There is one seat more than there are voters, for the next node to join.
	nodeSeats, workerSeats []*seat
	reshaping              sync.Mutex
	stop                   context.CancelFunc
	keeper                 sync.WaitGroup

	mu     sync.Mutex
	procs  []*proc
	serial int
	old    bool // new processes run the old release
}

func startFleet(ctx context.Context, cfg Config, programs programs, fail func(error)) (*fleet, error) {
	f := &fleet{
		cfg:       cfg,
		programs:  programs,
		voters:    3,
		old:       cfg.With.has(withUpgrade),
		network:   newNetwork(),
		processes: &harness.Cluster{Config: harness.Config{Dir: cfg.Dir}},
	}
	if cfg.With.has(withFive) {
		f.voters = 5
	}
	ctx, f.stop = context.WithCancel(ctx)
	if err := f.form(ctx); err != nil {
		f.close()
		return nil, fmt.Errorf("form the cluster: %w", err)
	}
	f.keeper.Go(func() {
		for wait.Sleep(ctx, 50*time.Millisecond) == nil {
			if err := f.revive(); err != nil {
				fail(err)
			}
		}
	})
	return f, nil
}

func (f *fleet) form(ctx context.Context) (err error) {
	for _, dir := range []string{f.control(""), filepath.Join(f.cfg.Dir, "logs")} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if f.cfg.With.has(withS3) {
		if f.bucket, err = startBucket(ctx); err != nil {
			return err
		}
	}
	var addrs []string
	for i := range f.voters + 1 + workerSeats {
		s := &seat{ip: fmt.Sprintf("127.0.0.%d", 10+i), clock: f.control(fmt.Sprint("clock", i))}
		if s.listen, err = f.processes.FreeAddr(); err != nil {
			return err
		}
		if s.advertise, err = f.network.front(s.ip, s.listen); err != nil {
			return err
		}
		if i <= f.voters {
			f.nodeSeats, addrs = append(f.nodeSeats, s), append(addrs, s.advertise)
		} else {
			f.workerSeats = append(f.workerSeats, s)
		}
	}
	f.processes.Config.Env = []string{"COORDD_ADDR=" + strings.Join(addrs, ","), "COORDD_CHAOS_DIR=" + f.control("")}
	if err := errors.Join(f.resetClocks(), f.issueCertificates(ctx)); err != nil {
		return err
	}
	if f.cfg.With.has(withTLS) {
		f.processes.Config.Env = append(f.processes.Config.Env, "COORDD_TLS_DIR="+f.tlsDir(transport.RoleWorker))
	}
	if f.dialer, err = transport.NewDialer(f.tlsDir(transport.RoleAdmin)); err != nil {
		return err
	}
	if f.client, err = client.New(client.Config{Addrs: addrs, TLSDir: f.tlsDir(transport.RoleAdmin)}); err != nil {
		return err
	}
	if _, err := f.startNode(); err != nil {
		return err
	}
	err = eventually(ctx, "the first node", func(ctx context.Context) error {
		_, err := f.client.Cluster().Init(ctx, &api.ClusterInitRequest{Storage: f.storage()})
		return err
	})
	for i := 1; i < f.voters && err == nil; i++ {
		err = f.grow(ctx)
	}
	return err
}

func (f *fleet) close() {
	f.stop()
	f.keeper.Wait()
	if f.client != nil {
		f.client.Close()
	}
	if f.dialer != nil {
		f.dialer.Close()
	}
	f.processes.Close()
	f.network.close()
	if f.bucket != nil {
		f.bucket.server.Close()
	}
}

// control is a file in the directory through which the processes are steered.
func (f *fleet) control(name string) string { return filepath.Join(f.cfg.Dir, "control", name) }

func (f *fleet) seats() []*seat { return slices.Concat(f.nodeSeats, f.workerSeats) }

func (f *fleet) storage() string {
	if f.bucket != nil {
		return f.bucket.url + "/storage"
	}
	return filepath.Join(f.cfg.Dir, "storage")
}

// tlsDir is empty in a run without TLS.
func (f *fleet) tlsDir(role transport.Role) string {
	if !f.cfg.With.has(withTLS) {
		return ""
	}
	return filepath.Join(f.cfg.Dir, "tls", string(role))
}

func (f *fleet) issueCertificates(ctx context.Context) error {
	if !f.cfg.With.has(withTLS) {
		return nil
	}
	coordd, authority := f.programs.path("coordd"), filepath.Join(f.cfg.Dir, "authority")
	_, err := output(ctx, coordd, "tls", "init", "--dir", authority)
	for _, role := range []transport.Role{transport.RoleNode, transport.RoleAdmin, transport.RoleWorker} {
		if err == nil {
			_, err = output(ctx, coordd, "tls", "issue", "--dir", authority, "--role", string(role), "--name", "chaos",
				"--out", f.tlsDir(role))
		}
	}
	return err
}

func (f *fleet) spawn(p *proc, name string, argv ...string) (_ *proc, err error) {
	env := []string{
		"env",
		"COORDD_CHAOS_IP=" + p.ip,
		"COORDD_CHAOS_CLOCK=" + p.clock,
		"COORDD_WORKER_NAME=" + name,
		"COORDD_EDGE_LISTEN=" + p.listen,
		"COORDD_EDGE_ADVERTISE=" + p.advertise,
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	program := argv[0]
	if f.old {
		if program, err = f.linkToOld(p, name, program); err != nil {
			return nil, err
		}
	}
	if p.Process, err = f.processes.Spawn(name, slices.Concat(env, []string{program}, argv[1:])...); err != nil {
		return nil, err
	}
	p.log.path = p.LogPath
	f.procs = append(f.procs, p)
	return p, nil
}

// retire ends a process for good, and takes a last look at its log.
func (f *fleet) retire(p *proc) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.procs = slices.DeleteFunc(f.procs, func(other *proc) bool { return other == p })
	p.Kill()
	return checkLog(&p.log)
}

// kill keeps a process down for a while, and reports whether it was running.
func (f *fleet) kill(p *proc, down time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	running := p.Running()
	if running {
		p.Kill()
		p.judged, p.downUntil = true, time.Now().Add(down)
	}
	return running
}

// revive starts what has ended, but not a worker that has left a finished job.
func (f *fleet) revive() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.procs {
		switch {
		case p.Running():
		case !p.judged:
			p.judged, p.downUntil = true, time.Now().Add(restartDelay)
			if last := p.Tail(4); !excused(p.ExitCode(), last, p.job != nil, p.leaving) {
				return fmt.Errorf("%s exited by itself; its log ends with:\n%s", p.Name, last)
			}
		case time.Now().After(p.downUntil) && (p.job == nil || !p.job.finished.Load() || p.ExitCode() != 0):
			p.judged = false
			if err := p.Start(); err != nil {
				return err
			}
		}
	}
	return nil
}

// injected matches the last words of a worker that a fault has ended.
var injected = regexp.MustCompile(`(?m)` + strings.Join([]string{
	// It met a fault of the storage or of a server as it started or tidied up.
	`^(coordd|.*open the file \w+): .*(input/output error|no space left on device|storage does not answer)`,
	`^coordd: --(from|to): .*(reach Kafka|connect to)`,
	// It gave up waiting for a troubled worker to create the staging. Were that really lost, the job would not finish.
	`^coordd: .*does not see the job's staging`,
	// It is in Python, and a part of it was killed.
	`^coordd.Error: .*(was killed by signal 9|has died)`,
}, "|"))

// excused reports whether a process had a reason to exit with the code, which is -1 after a signal.
func excused(code int, lastLines string, worker, leaving bool) bool {
	return code <= 0 ||
		code == 1 &&
			(worker && injected.MatchString(lastLines) || leaving && strings.Contains(lastLines, "was removed"))
}

func (f *fleet) checkLogs() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.procs {
		if err := checkLog(&p.log); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) where(match func(*proc) bool) []*proc {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.procs), func(p *proc) bool { return !match(p) })
}

func (f *fleet) all() []*proc     { return f.where(func(*proc) bool { return true }) }
func (f *fleet) nodes() []*proc   { return f.where(func(p *proc) bool { return p.job == nil }) }
func (f *fleet) workers() []*proc { return f.where(func(p *proc) bool { return p.job != nil }) }

// leader returns the node that was last known to lead, or nil.
func (f *fleet) leader(ctx context.Context) *proc {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if l, err := f.client.Leader(ctx); err == nil {
		for _, p := range f.nodes() {
			if p.Name == l.ID {
				return p
			}
		}
	}
	return nil
}
