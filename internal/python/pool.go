package python

import (
	"context"
	"sync"
	"time"

	"github.com/coordd/coordd/worker"
)

// busyGrace is how long a process that is still in user code at its attempt's end gets to close its sinks.
const busyGrace = time.Second

// pool gives each attempt of a task one process. A stage shares it with the Python sinks that are chained to it, so
// their records are never encoded.
type pool struct {
	spawner *spawner
	// neverRetry is set for a job that survives no failure, as in a test. A commit would otherwise be tried for ever.
	neverRetry bool

	mu        sync.Mutex
	byAttempt map[string]*sharedProcess
}

type sharedProcess struct {
	*process
	users int
}

// join returns the task's process, and a Close callback. The last of those to be called ends the process.
func (p *pool) join(t *worker.Task) (*process, func(context.Context) error, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	shared := p.byAttempt[t.AttemptID]
	if shared == nil {
		started, err := startProcess(p.spawner)
		if err != nil {
			return nil, nil, err
		}
		shared = &sharedProcess{process: started}
		p.byAttempt[t.AttemptID] = shared
	}
	shared.users++
	return shared.process, func(ctx context.Context) error { return p.leave(ctx, t.AttemptID) }, nil
}

func (p *pool) leave(ctx context.Context, attempt string) error {
	p.mu.Lock()
	shared := p.byAttempt[attempt]
	if shared.users--; shared.users > 0 {
		p.mu.Unlock()
		return nil
	}
	delete(p.byAttempt, attempt)
	p.mu.Unlock()

	defer shared.kill()
	busy := shared.abandoned.Load()
	if busy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, busyGrace)
		defer cancel()
	}
	_, err := shared.call(ctx, request{Op: "close"})
	if shared.ended() || busy && ctx.Err() != nil {
		return nil // The attempt's own failure says more.
	}
	return err
}

// callAlone makes a call that belongs to no attempt, such as a commit, in a process of its own. That waits in idle for
// the next call, if there is room. It is killed after a failure, since it may hang or hold a broken connection.
func (p *pool) callAlone(ctx context.Context, idle chan *process, req request, parts ...[]byte) (_ *reply, err error) {
	var own *process
	select {
	case own = <-idle:
	default:
		if own, err = startProcess(p.spawner); err != nil {
			return nil, err
		}
	}
	r, err := own.call(ctx, req, parts...)
	if err == nil {
		select {
		case idle <- own:
			return r, nil
		default:
		}
	}
	own.kill()
	if p.neverRetry && ctx.Err() == nil {
		err = worker.Fatal(err)
	}
	return r, err
}
