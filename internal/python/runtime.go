// Package python is the binary's side of the Python package: it runs a job whose functions are in Python.
//
// It declares an ordinary job of package worker, so sessions, barriers, edges, state files and connectors have one
// implementation. Each source and keyed step of the job is a stage, whose records go to a Python process in batches.
// Every callback waits for its batch's reply, so nothing is in flight at a barrier.
//
// Start reading at [Run]. python/coordd/__init__.py lists the other side's files.
package python

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/setting"
	"github.com/coordd/coordd/standalone"
	"github.com/coordd/coordd/worker"
)

// standaloneFailures makes a faulty program end, where nobody may be there to watch it restart for ever.
const standaloneFailures = 3

// Config is what the Python process that starts the runtime hands it.
type Config struct {
	// Control leads to that process. It sends the plan and perhaps a request to leave, and is told the outcome.
	Control net.Conn
	// Spawner leads to the process that forks the tasks' processes.
	Spawner *net.UnixConn
	// Log takes the log.
	Log io.Writer
	// Orphaned is called if either process has died. It must end this one at once.
	Orphaned func()
}

// event is a message to the Python process. The last one has an Outcome or an Error.
type event struct {
	Listening string `json:"listening,omitempty"`
	Holding   bool   `json:"holding,omitempty"`
	Outcome   string `json:"outcome,omitempty"`
	Error     string `json:"error,omitempty"`
	Kind      string `json:"kind,omitempty"`
}

type runtime struct {
	Config
	plan    *plan
	telling sync.Mutex
}

// Run is a worker of the job that the Python process describes, until the job is over, ctx ends or that process asks
// it to leave. The outcome goes to that process, so an error means only that it could not be told.
func Run(ctx context.Context, cfg Config) error {
	r := &runtime{Config: cfg}
	outcome, err := r.run(ctx)
	if err == nil {
		return r.tell(event{Outcome: outcome})
	}
	last := event{Error: setting.Respell(err.Error(), err, spellInPython), Kind: "other"}
	if errors.Is(err, worker.ErrFailed) {
		last.Kind = "failed"
	} else if errors.Is(err, worker.ErrRefused) {
		last.Kind = "refused"
	}
	return r.tell(last)
}

func spellInPython(name setting.Name) string {
	names := map[setting.Name]string{
		setting.Addrs: "addr", setting.Data: "standalone", setting.Listen: "listen", setting.TLSDir: "COORDD_TLS_DIR",
	}
	return cmp.Or(names[name], string(name))
}

func (r *runtime) tell(e event) error {
	r.telling.Lock()
	defer r.telling.Unlock()
	return writeFrame(r.Control, 0, e)
}

func (r *runtime) run(ctx context.Context) (outcome string, err error) {
	first, err := readFrame(r.Control)
	if err == nil {
		r.plan, err = parsePlan(first.head)
	}
	if err != nil {
		return "", err
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	spawner := newSpawner(r.Spawner, func() {
		_ = r.tell(event{Error: "the process that starts the job's tasks has died", Kind: "other"})
		r.Orphaned()
	})
	var held *hold
	if r.plan.Hold {
		held = &hold{holding: func() { _ = r.tell(event{Holding: true}) }}
	}
	// This goroutine and the spawner's live as long as the process, which they are there to end.
	go func() {
		for f, err := readFrame(r.Control); err == nil; f, err = readFrame(r.Control) {
			var order struct{ Allow int64 }
			if json.Unmarshal(f.head, &order) == nil && order.Allow > 0 && held != nil {
				held.allow(order.Allow)
			} else {
				leave()
			}
		}
		spawner.killAll()
		r.Orphaned()
	}()

	log, err := r.newLog()
	if err != nil {
		return "", err
	}
	job, err := build(ctx, r.plan, spawner, held)
	if err != nil && ctx.Err() != nil {
		return "left", nil
	} else if err != nil {
		return "", err
	}
	var last atomic.Pointer[worker.Status]
	last.Store(&worker.Status{})
	err = r.work(ctx, job.Job, worker.Config{Log: log, OnStatus: func(s worker.Status) { last.Store(&s) }})
	switch {
	case errors.Is(err, worker.ErrStopped):
		return "stopped", nil
	case errors.Is(err, worker.ErrRefused) && r.plan.Standalone != "":
		return "", fmt.Errorf("%w\nThe job is kept in %s. To start anew, remove that, and empty the job's output",
			err, r.plan.Standalone)
	case err != nil:
		return "", err
	case last.Load().State != worker.StateFinished:
		return "left", nil
	}
	return "finished", job.finish(context.WithoutCancel(ctx), *last.Load())
}

func (r *runtime) work(ctx context.Context, job *worker.Job, cfg worker.Config) error {
	if r.plan.Standalone == "" {
		if r.plan.Addr != "" {
			cfg.Addrs = []string{r.plan.Addr}
		}
		return job.Run(ctx, cfg)
	}
	node, err := standalone.Start(standalone.Config{
		Dir: r.plan.Standalone, Listen: r.plan.Listen, Log: cfg.Log.ResetNamed("node"),
	})
	if err != nil {
		return err
	}
	if r.plan.Listen != "" {
		fmt.Fprintf(r.Log, "The dashboard is at http://%s/\n", node.Addr())
		_ = r.tell(event{Listening: node.Addr()})
	}
	err = node.Run(ctx, job, cfg)
	return cmp.Or(err, node.Close())
}

// newLog leaves out, unless a level is asked for, what means nothing to a user who has no cluster.
func (r *runtime) newLog() (hclog.Logger, error) {
	options := &hclog.LoggerOptions{Name: "worker", Level: hclog.Info, Output: r.Log}
	if name := os.Getenv("COORDD_LOG_LEVEL"); name != "" {
		if options.Level = hclog.LevelFromString(name); options.Level == hclog.NoLevel {
			return nil, fmt.Errorf("COORDD_LOG_LEVEL is %q; set it to trace, debug, info, warn, error or off", name)
		}
	} else if r.plan.Standalone != "" {
		// The node would repeat each traceback that the worker beside it reports.
		var repeats hclog.ExcludeByMessage
		repeats.Add("task failure")
		repeats.Add("job failed")
		options.Level, options.Exclude = hclog.Warn, repeats.Exclude
	}
	return hclog.New(options), nil
}
