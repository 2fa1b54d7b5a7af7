package workertest

import (
	"context"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/inprocess"
	"github.com/coordd/coordd/internal/runtime/task"
	"github.com/coordd/coordd/worker"
)

// process is one call of Job.Run, which stands for a worker's process.
type process struct {
	cancel context.CancelFunc
	// ended ends when Run has returned. Its error is then in err.
	ended context.Context
	err   error
	// failures holds the first failure of an attempt that the harness has not yet met.
	failures chan error

	mu       sync.Mutex
	attempts map[taskID]*task.Attempt // the latest of each task
}

type taskID struct {
	head  string
	index int
}

func (h *Harness) startProcess() *process {
	p := &process{attempts: map[taskID]*task.Attempt{}, failures: make(chan error, 1)}
	ctx := task.WithRig(context.Background(), &task.Rig{Clock: h.clock, Started: p.started, Failed: p.failed})
	ctx, p.cancel = context.WithCancel(ctx)
	ended, end := context.WithCancel(context.Background())
	p.ended = ended
	log := hclog.New(&hclog.LoggerOptions{
		Level: hclog.Warn, Output: h.t.Output(),
		Exclude: func(hclog.Level, string, ...any) bool { return ctx.Err() != nil }, // a killed process is silent
	})
	go func() {
		defer end()
		p.err = h.job.Run(ctx, worker.Config{
			Addrs: []string{h.addr}, EdgeListen: inprocess.AnyPort, Log: log,
		})
	}()
	return p
}

func (p *process) started(head string, index int, a *task.Attempt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempts[taskID{head, index}] = a
}

func (p *process) failed(err error) {
	select {
	case p.failures <- err:
	default:
	}
}

func (p *process) attempt(id taskID) *task.Attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.attempts[id]
}

// finished reports whether Run has returned because the job has finished.
func (p *process) finished() bool { return p.ended.Err() != nil && p.err == nil }

// failure returns the error of an attempt or of Run, if there is one.
func (p *process) failure() error {
	select {
	case err := <-p.failures:
		return err
	default:
	}
	if p.ended.Err() != nil {
		return p.err
	}
	return nil
}

// kill ends the worker, which in a rig hands nothing over.
func (p *process) kill() {
	p.cancel()
	<-p.ended.Done()
}
