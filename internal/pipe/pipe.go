// Package pipe is the worker behind coordd pipe: source -> command -> sink. It publishes the output of each record
// exactly once, and uses the SDK as any other program would.
//
// The job has two chained operators. The first, named "pipe", reads a block and runs the command on it, and emits only
// after a good run, so a checkpoint never waits for a command. The second, "output", is the sink.
//
// ends.go says what a source and a sink must do, and filesource.go and filesink.go do it for files. recordsource.go and
// recordsink.go do it for the outside systems that connectors.go lists. Package step is the middle. Start reading at
// subtask.go, which joins the three.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/coordd/coordd/internal/resume"
	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

// Operator is the name to give to job rescale.
const Operator = "pipe"

const (
	outputOperator = "output"
	// maxParallelism is declared as the key groups, which cost nothing without keyed state.
	maxParallelism = 4096
	progressEvery  = 250 * time.Millisecond
	cleanupTimeout = time.Minute
)

// Pipe is one worker of a pipe.
type Pipe struct {
	Config
	source source
	sink   sink
	// leave makes this worker give up with a cause, while the job goes on.
	leave context.CancelCauseFunc

	mu       sync.Mutex
	status   worker.Status
	subtasks map[string]*subtask // by attempt
	// ownCauses are the latest for which this worker's subtasks have failed the job.
	ownCauses []string
}

// Outcome is how a worker has ended.
type Outcome struct {
	// State is the job's last, or empty if the worker never reached a cluster.
	State worker.State
	// Counts is nil if the cluster does not tell them.
	Counts *Counts
}

// Node runs a job on a node inside this process.
type Node interface {
	Run(context.Context, *worker.Job, worker.Config) error
}

// unfit is the cause for which a worker leaves its job.
type unfit struct{ error }

// Prepare opens both ends of a checked Config, and so refuses what cannot work before a job is created for it.
func Prepare(ctx context.Context, cfg Config) (*Pipe, error) {
	p := &Pipe{Config: cfg, subtasks: map[string]*subtask{}}
	taken := &takenRecord{job: p.job}
	if err := p.openSource(ctx, taken); err != nil {
		return nil, err
	}
	if err := p.checkPlaces(); err != nil {
		return nil, err
	}
	if len(p.Command) > 0 {
		if _, err := exec.LookPath(p.Command[0]); err != nil {
			const advice = "no shell reads it, so for a pipeline write -- sh -c '...'"
			return nil, fmt.Errorf("cannot run the command: %w; %s", err, advice)
		}
	}
	if err := p.openSink(ctx, taken); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Pipe) openSource(ctx context.Context, taken *takenRecord) (err error) {
	if systemOf(p.From) != nil {
		p.source, err = openRecordSource(ctx, &p.Config)
	} else {
		p.source, err = openFileSource(ctx, &p.Config, taken)
	}
	return err
}

// openSink also gives the record of taken files its place.
func (p *Pipe) openSink(ctx context.Context, taken *takenRecord) error {
	if systemOf(p.To) == nil {
		files, err := openFileSink(ctx, p)
		if err == nil {
			p.sink, taken.dir = files, files.files.Dir()
		}
		return err
	}
	records, err := openRecordSink(ctx, p)
	if err == nil && records.rejects != nil {
		taken.dir = records.rejects.files.Dir()
	}
	if p.OverwritesByKey() && p.Parallelism > 1 {
		p.Log.Warn("subtasks read files side by side, so if a key repeats, its older row may win; " +
			"--parallelism 1 keeps the order")
	}
	p.sink, p.OnProgress = records, nil
	return err
}

// Run works for the job on the node, or if that is nil on the cluster that Config.Worker names. It returns when the job
// has finished or stopped, or when ctx has ended and the work is handed over.
func (p *Pipe) Run(ctx context.Context, node Node) (Outcome, error) {
	running, leave := context.WithCancelCause(ctx)
	p.leave = leave
	var reporter sync.WaitGroup
	if p.OnProgress != nil {
		reporter.Go(func() { p.reportProgress(running) })
	}
	err := p.work(running, node)
	leave(nil)
	reporter.Wait()

	// What is left is quick, and is also due after Ctrl-C.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	outcome := Outcome{State: p.lastStatus().State}
	if outcome.State == worker.StateFinished && err == nil {
		if total := p.source.size(); p.OnProgress != nil {
			p.OnProgress(total, total)
		}
		// Every worker does this, so running the command again makes up for one that died just then.
		err = p.sink.finish(ctx)
	} else if cause, ok := errors.AsType[unfit](context.Cause(running)); ok {
		err = cause.error
	} else if errors.Is(err, worker.ErrStopped) {
		err = nil
	} else if errors.Is(err, worker.ErrFailed) {
		err = p.plainFailure(err)
	}
	if err == nil && outcome.State != "" {
		outcome.Counts = p.fetchCounts(ctx)
	}
	return outcome, err
}

func (p *Pipe) work(ctx context.Context, node Node) error {
	cfg := p.Worker
	cfg.ReturnWhenStopped = true
	cfg.OnStatus = func(s worker.Status) {
		p.mu.Lock()
		p.status = s
		p.mu.Unlock()
		if p.Worker.OnStatus != nil {
			p.Worker.OnStatus(s)
		}
	}
	switch job := p.declare(); {
	case node != nil:
		return node.Run(ctx, job, cfg)
	case len(p.Input.GiveUp) > 0:
		return resume.Run(ctx, job, cfg, worker.StateFailed)
	default:
		return job.Run(ctx, cfg)
	}
}

func (p *Pipe) declare() *worker.Job {
	job := worker.NewJob(p.spec())
	if p.untouched && p.Rejects == "" {
		p.declareUntouched(job, p.source.(*recordSource), p.sink.(*recordSink))
		return job
	}
	source := p.source.operator(p.handle)
	source.Parallelism, source.KeyGroups = p.parallelism(), maxParallelism
	deliveries := worker.AddSource(job, Operator, source)
	sink := worker.Sink[delivery]{KeyGroups: maxParallelism, Open: p.openSubtask, Commit: p.sink.commit}
	worker.Add(deliveries, outputOperator, sink)
	if records, ok := p.sink.(*recordSink); ok && records.rejects != nil {
		worker.Add(deliveries, "rejects", records.rejectsOperator())
	}
	return job
}

func (c *Config) parallelism() int {
	if !c.Scales() {
		return 1
	}
	return c.Parallelism
}

// lastStatus is known before the SDK calls anything else.
func (p *Pipe) lastStatus() worker.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

func (p *Pipe) reportProgress(ctx context.Context) {
	for wait.Sleep(ctx, progressEvery) == nil {
		if p.lastStatus().State != worker.StateRunning {
			continue
		}
		if done, err := p.sink.progress(ctx); err == nil {
			p.OnProgress(done, p.source.size())
		}
	}
}
