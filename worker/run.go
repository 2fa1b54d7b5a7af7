package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/runtime/session"
	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/state"
)

// The errors of [Job.Run] wrap these. Test for them with errors.Is.
var (
	// ErrStopped means that the job is stopped, and [Config.ReturnWhenStopped] is set.
	ErrStopped = session.ErrStopped
	// ErrFailed means that the job has failed. The error's text holds the cause.
	ErrFailed = session.ErrFailed
	// ErrRefused means that the cluster does not accept this worker, as when its job differs from
	// the running one of the same revision. The error's text says why. The job is not affected.
	ErrRefused = session.ErrRefused
	// ErrGone means that the job was deleted, or that another cluster now answers.
	ErrGone = session.ErrGone
)

// Config says how one worker runs. An empty field takes the variable named beside it, if set.
type Config struct {
	// Addrs are any nodes of the cluster, as HOST:PORT (COORDD_ADDR, separated by commas). The
	// default is 127.0.0.1:7400.
	Addrs []string
	// TLSDir holds ca.crt, tls.crt and tls.key (COORDD_TLS_DIR).
	TLSDir string
	// Insecure lets edges listen beyond loopback without TLS (COORDD_INSECURE).
	Insecure bool
	// Name is shown to people, with a suffix that makes it unique (COORDD_WORKER_NAME). The
	// default is the host's name and the process id.
	Name string

	// EdgeListen is where keyed edges arrive, as HOST:PORT (COORDD_EDGE_LISTEN). The default, a
	// free port on loopback, suits workers on one machine. A job with no keyed edge opens no port.
	EdgeListen string
	// EdgeAdvertise is how other workers reach that port, as HOST or HOST:PORT
	// (COORDD_EDGE_ADVERTISE). It is required if EdgeListen is a wildcard address.
	EdgeAdvertise string

	// Log defaults to standard error, at the level in COORDD_LOG_LEVEL, or info.
	Log hclog.Logger
	// OnStatus is called for every change of the job's status, in order. The first call comes before
	// any other callback. It must not block.
	OnStatus func(Status)
	// ReturnWhenStopped makes Run return [ErrStopped] instead of waiting for a resume.
	ReturnWhenStopped bool
	// HandOverTimeout is how long Run may take to hand its work over. The default is 20 s.
	HandOverTimeout time.Duration
	// StateBudget is the most bytes of memory that this worker's maps, timers and lists may take
	// (COORDD_STATE_BUDGET, such as 2GiB). Past it the job fails, and names the largest states. The
	// default is no limit. Go's collector lets a process grow to twice what it holds, so set it to
	// about a third of the process's memory.
	StateBudget int64
}

// State is where a job is in its life.
type State string

// The states of a job.
const (
	StateWaiting   State = "waiting"
	StateRunning   State = "running"
	StateRestoring State = "restoring"
	StateStopping  State = "stopping"
	StateStopped   State = "stopped"
	StateFinished  State = "finished"
	StateFailed    State = "failed"
)

// Status is what the leader tells a worker about its job.
type Status struct {
	ClusterID string
	JobID     uint64
	State     State
	// Cause says why the job failed.
	Cause string
	// Revision is the one in force. A worker with a lower one idles.
	Revision uint64
	// OwnTasks of the job's AllTasks are placed on this worker. A task is one subtask of each
	// operator of a chain.
	OwnTasks, AllTasks int
}

// Run makes this process a worker of the job, and creates the job if there is none. It waits for a
// cluster that is down, follows the leader, and restores in place after every failure.
//
// It returns nil when the job has finished. It also returns nil after ctx ends, once its work has
// moved to other workers at a checkpoint. While the job is stopped, it idles. Other outcomes are
// errors that wrap [ErrFailed], [ErrRefused], [ErrGone] or [ErrStopped], and mistakes in the job or
// in cfg.
//
// Each call is a worker of its own, and calls may run at the same time.
func (j *Job) Run(ctx context.Context, cfg Config) error {
	declared, err := j.declare()
	if err != nil {
		return err
	}
	if _, err := graph.Normalize(declared); err != nil {
		return err
	}
	if err := cfg.fill(); err != nil {
		return err
	}
	rig := task.RigOf(ctx)
	if rig != nil {
		// In package workertest the test takes the checkpoints, and the environment's cluster plays no part.
		declared.Checkpoints.Interval, declared.Checkpoints.MinPause = durationpb.New(365*24*time.Hour), nil
		cfg.TLSDir, cfg.EdgeAdvertise = "", ""
	}
	hello := &api.WorkerMessage_Hello{
		Name:                strings.ToValidUTF8(cfg.Name, "?") + "-" + strings.ToLower(rand.Text()[:6]),
		Spec:                declared,
		AllowUnmatchedState: j.spec.AllowUnmatchedState,
	}
	if j.spec.FromSavepoint != "" {
		url, err := storage.Resolve(j.spec.FromSavepoint)
		if err != nil {
			return fmt.Errorf("the savepoint to start from: %w", err)
		}
		hello.FromSavepoint = []byte(url)
	}
	return session.Run(ctx, session.Config{
		Hello: hello, Operators: j.operators, Rig: rig,
		Addrs: cfg.Addrs, TLSDir: cfg.TLSDir, Insecure: cfg.Insecure,
		EdgeListen: cfg.EdgeListen, EdgeAdvertise: cfg.EdgeAdvertise,
		Log: cfg.Log, OnStatus: cfg.tell,
		ReturnWhenStopped: cfg.ReturnWhenStopped, HandOverTimeout: cfg.HandOverTimeout,
		Budget: state.NewBudget(cfg.StateBudget),
	})
}

// fill sets every empty field from the environment or to its default.
func (c *Config) fill() error {
	if len(c.Addrs) == 0 {
		c.Addrs = []string{os.Getenv("COORDD_ADDR")}
	}
	c.TLSDir = cmp.Or(c.TLSDir, os.Getenv("COORDD_TLS_DIR"))
	if text := os.Getenv("COORDD_INSECURE"); text != "" && !c.Insecure {
		var err error
		if c.Insecure, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("COORDD_INSECURE is %q; set it to true or false", text)
		}
	}
	host, _ := os.Hostname()
	c.Name = cmp.Or(c.Name, os.Getenv("COORDD_WORKER_NAME"), cmp.Or(host, "worker")+"-"+strconv.Itoa(os.Getpid()))
	c.EdgeListen = cmp.Or(c.EdgeListen, os.Getenv("COORDD_EDGE_LISTEN"), "127.0.0.1:0")
	c.EdgeAdvertise = cmp.Or(c.EdgeAdvertise, os.Getenv("COORDD_EDGE_ADVERTISE"))
	if c.HandOverTimeout <= 0 {
		c.HandOverTimeout = 20 * time.Second
	}
	if err := c.fillStateBudget(); err != nil {
		return err
	}
	if c.Log == nil {
		text := cmp.Or(os.Getenv("COORDD_LOG_LEVEL"), "info")
		level := hclog.LevelFromString(text)
		if level == hclog.NoLevel {
			return fmt.Errorf("COORDD_LOG_LEVEL is %q; set it to trace, debug, info, warn, error or off", text)
		}
		c.Log = hclog.New(&hclog.LoggerOptions{Name: "worker", Level: level})
	}
	return nil
}

func (c *Config) fillStateBudget() error {
	if c.StateBudget < 0 {
		return fmt.Errorf("StateBudget is %d; set it to a number of bytes, or to 0 for no limit", c.StateBudget)
	}
	if text := os.Getenv("COORDD_STATE_BUDGET"); text != "" && c.StateBudget == 0 {
		size, err := humanize.ParseBytes(text)
		if err != nil || size > math.MaxInt64 {
			return fmt.Errorf("COORDD_STATE_BUDGET is %q; set it to a size such as 2GiB, or to 0 for no limit", text)
		}
		c.StateBudget = int64(size)
	}
	return nil
}

func (c *Config) tell(w *api.LeaderMessage_Welcome, s *api.LeaderMessage_Status) {
	if c.OnStatus != nil {
		c.OnStatus(Status{
			ClusterID: w.ClusterId, JobID: w.JobId,
			State: State(strings.ToLower(strings.TrimPrefix(s.State.String(), "JOB_STATE_"))),
			Cause: string(s.Cause), Revision: s.Revision, OwnTasks: int(s.OwnTasks), AllTasks: int(s.AllTasks),
		})
	}
}
