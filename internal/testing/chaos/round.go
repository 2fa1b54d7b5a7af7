package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
)

const shortestStorm, longestStorm = 20 * time.Second, time.Minute

// round is the life of some jobs and an election.
type round struct {
	*run
	number int
	dir    string
	// jobs includes pipe and count. words is what count must find.
	jobs        []*job
	pipe, count *job
	words       map[string]int

	electionName string
	election     history[register]
}

// play leaves nothing behind if it succeeds.
func (r *run) play(ctx context.Context, n int, storm time.Duration) (err error) {
	rd := &round{
		run: r, number: n, dir: filepath.Join(r.Dir, fmt.Sprint("round", n)), electionName: fmt.Sprint("election", n),
	}
	if err := errors.Join(r.fleet.resetClocks(), rd.addJobs(ctx)); err != nil {
		return err
	}
	r.report.note("round %d", n)
	if err = rd.work(ctx, storm); err == nil {
		r.report.note("checking")
		err = rd.check(ctx)
	}
	if err != nil || ctx.Err() != nil {
		for _, j := range rd.jobs {
			err = errors.Join(err, os.WriteFile(filepath.Join(j.dir, "history.log"), j.history.text(), 0o644))
		}
		// A panic explains whatever else went wrong.
		return errors.Join(r.fleet.checkLogs(), err, ctx.Err())
	}
	for _, j := range rd.jobs {
		logs, _ := filepath.Glob(filepath.Join(r.Dir, "logs", j.name+"-*"))
		for _, log := range logs {
			err = errors.Join(err, os.Remove(log))
		}
		if r.report.add(j.kind.what, 1); j.tidy != nil {
			err = errors.Join(err, eventually(ctx, "the removal of what "+j.name+" has left", j.tidy))
		}
	}
	return errors.Join(err, os.RemoveAll(rd.dir))
}

// upgrades reports whether the round begins on the old release.
func (r *round) upgrades() bool { return r.number == 1 && r.With.has(withUpgrade) }

func (r *round) addJobs(ctx context.Context) (err error) {
	if r.pipe, err = r.addJob(ctx, kind{name: "pipe", setUp: (*round).setUpPipe}); err != nil {
		return err
	}
	r.count, err = r.addJob(ctx, kind{name: "count", setUp: (*round).setUpWordcount})
	others := otherKindsOf(r.With)
	for i := 0; i < 2 && err == nil && !r.upgrades(); i++ {
		_, err = r.addJob(ctx, others[(2*r.number+i)%len(others)])
	}
	return err
}

// finished reports whether all jobs whose input ends have finished.
func (r *round) finished() bool {
	return !slices.ContainsFunc(r.jobs, func(j *job) bool { return j.feed == nil && !j.finished.Load() })
}

func (r *round) caller(j *job, id int) *caller {
	return &caller{round: r, job: j, id: id, dice: r.fork()}
}

// work takes the jobs through the storm to their end.
func (r *round) work(ctx context.Context, storm time.Duration) error {
	seats := r.fleet.workerSeats
	for _, j := range r.jobs {
		for i := range j.workers {
			name := fmt.Sprintf("%s-w%d", j.name, i+1)
			if _, err := r.fleet.spawn(&proc{seat: seats[0], job: j}, name, j.command...); err != nil {
				return err
			}
			seats = seats[1:]
		}
	}
	var clients sync.WaitGroup
	traffic, stop := context.WithCancel(ctx)
	for _, j := range r.jobs {
		for id, h := range habits {
			c := r.caller(j, id)
			clients.Go(func() { c.keep(traffic, h) })
		}
	}
	r.contend(traffic, &clients)
	repeat := func(every time.Duration, do func(context.Context) error) {
		clients.Go(func() {
			for wait.Sleep(traffic, every) == nil {
				if err := do(ctx); err != nil {
					r.fail(err)
				}
			}
		})
	}
	repeat(100*time.Millisecond, func(context.Context) error { return r.pipe.consume() })
	for _, j := range r.jobs {
		if j.feed != nil {
			repeat(100*time.Millisecond, j.feed)
		}
	}
	if dice := r.fork(); r.upgrades() {
		clients.Go(func() {
			if err := r.upgrade(ctx, dice); err != nil {
				r.fail(err)
			}
		})
	}
	r.storm(ctx, storm)
	stop()
	clients.Wait()

	r.report.note("no more faults")
	return r.end(ctx)
}

// end lets the jobs finish, or stops those that cannot, and ends their workers.
func (r *round) end(ctx context.Context) error {
	if err := eventually(ctx, "a healthy cluster", r.fleet.healthy); err != nil {
		return err
	}
	for _, j := range r.jobs {
		if j.feed == nil && !j.finished.Load() {
			r.caller(j, len(habits)).rescaleTo(ctx, rescaled{0, mostParallelism})
		}
	}
	for _, j := range r.jobs {
		c := r.caller(j, len(habits)+1)
		if err := eventually(ctx, "job "+j.name+" to come to its end", c.atEnd); err != nil {
			return err
		}
	}
	for _, p := range r.fleet.workers() {
		if p.job.feed == nil && !within(ctx, hangTimeout, func() bool { return p.ExitCode() == 0 }) {
			return fmt.Errorf("%s does not exit although its job has finished", p.Name)
		}
		if err := r.fleet.retire(p); err != nil {
			return err
		}
	}
	return nil
}

// atEnd returns nil if the job has finished and no operation is under way. It undoes a stop that a client left.
// A job that is fed is stopped once its output is complete, which publishes whatever it would still have repeated.
func (c *caller) atEnd(ctx context.Context) error {
	status, err := c.read(ctx)
	switch {
	case err != nil:
		return err
	case status.Summary.State == api.JobState_JOB_STATE_FINISHED && len(status.Operations) == 0:
		return nil
	case status.Summary.State == api.JobState_JOB_STATE_STOPPED:
		err = c.resume(ctx)
	case status.Summary.State == api.JobState_JOB_STATE_RUNNING && c.job.feed != nil && len(status.Operations) == 0:
		if err = c.job.checkOutput(ctx); err == nil {
			_, err = c.operate(ctx, &api.OperateRequest{Kind: api.OperationKind_OPERATION_KIND_STOP})
			return err
		}
	}
	_ = wait.Sleep(ctx, 200*time.Millisecond)
	status.History, status.Spec = nil, nil
	return errors.Join(err, fmt.Errorf("its status is %v", status))
}

func (r *round) check(ctx context.Context) error {
	for _, j := range r.jobs {
		if err := j.checkOutput(ctx); err != nil {
			return fmt.Errorf("the output of job %s is wrong: %w", j.name, err)
		}
		if err := checkSavepoints(ctx, j.savepoints(), j.promised); err != nil {
			return err
		}
		for _, incremental := range j.completed {
			if r.report.add(checkpoints, 1); incremental {
				r.report.add(incrementals, 1)
			}
		}
	}
	for _, check := range []func(context.Context) error{r.audit, r.restoreSavepoint, r.deleteSavepoints, r.deleteJobs, r.audit} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	empty := func(ctx context.Context) error { return checkEmpty(ctx, r.fleet.storage()) }
	if err := eventually(ctx, "the files of deleted jobs to go", empty); err != nil {
		return err
	}
	for _, j := range r.jobs {
		if err := j.history.check(firstView, filepath.Join(j.dir, "history.html")); err != nil {
			return err
		}
	}
	if err := r.election.check(register{}, filepath.Join(r.dir, "election.html")); err != nil {
		return err
	}
	compared, err := r.hashes.check()
	r.report.add(comparisons, compared)
	return errors.Join(err, r.fleet.checkLogs())
}

func (r *round) audit(ctx context.Context) error {
	var found *api.AuditStorageResponse
	err := eventually(ctx, "an audit", func(ctx context.Context) (err error) {
		found, err = r.fleet.client.Jobs().AuditStorage(ctx, &api.AuditStorageRequest{Sweep: true})
		return err
	})
	if err != nil {
		return err
	}
	return checkAudit(found)
}

func (r *round) deleteJob(ctx context.Context, name string) error {
	return eventually(ctx, "the deletion of job "+name, func(ctx context.Context) error {
		_, err := r.fleet.client.Jobs().DeleteJob(ctx, &api.DeleteJobRequest{Job: name, RequestId: "delete-" + name})
		return err
	})
}

func (r *round) deleteJobs(ctx context.Context) error {
	for _, j := range r.jobs {
		c, began := r.caller(j, len(habits)+1), time.Now()
		if err := r.deleteJob(ctx, j.name); err != nil {
			return err
		}
		j.history.record(c.id, began, false, deleted{})
		within(ctx, hangTimeout, func() bool {
			_, err := c.read(ctx)
			return err == nil || connect.CodeOf(err) == connect.CodeNotFound
		})
	}
	return nil
}

// finish runs a program to its end.
func (r *round) finish(ctx context.Context, name string, argv ...string) error {
	ctx, cancel := context.WithTimeout(ctx, hangTimeout)
	defer cancel()
	p, err := r.fleet.processes.Spawn(name, argv...)
	if err != nil {
		return err
	}
	return errors.Join(p.Wait(ctx), checkLog(&tail{path: p.LogPath}))
}
