package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// Process is a child that can be killed, paused and started again. All its runs append their output
// to one log. Its methods are safe for concurrent use.
type Process struct {
	Name    string
	LogPath string

	mu   sync.Mutex
	argv []string
	env  []string
	run  *run
}

// run is one life of a process. code is set before done is closed.
type run struct {
	proc *os.Process
	done chan struct{}
	code int
}

// Start runs the same command again, with any more NAME=VALUE variables for this run alone.
func (p *Process) Start(env ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != nil && !closed(p.run.done) {
		return fmt.Errorf("start %s: it is running", p.Name)
	}
	log, err := os.OpenFile(p.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Env = append(append(environment(), p.env...), env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttr()

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(r.done)
		defer log.Close()
		// The kernel ties a child's life to the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState has all that the error would say.
			r.code = cmd.ProcessState.ExitCode()
			fmt.Fprintf(log, "--- %s ended: %s\n", p.Name, cmd.ProcessState)
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	r.proc, p.run = cmd.Process, r
	return nil
}

// environment is this process's, without the settings that would point a child at another cluster.
func environment() []string {
	var env []string
	for _, v := range os.Environ() {
		if !strings.HasPrefix(v, "COORDD_") {
			env = append(env, v)
		}
	}
	return append(env, "AWS_EC2_METADATA_DISABLED=true", "GORACE=atexit_sleep_ms=0")
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.current().proc.Signal(sig) }

// Kill sends SIGKILL, and returns when the process is gone.
func (p *Process) Kill() {
	r := p.current()
	_ = r.proc.Kill() // It fails only if the process has ended.
	<-r.done
}

// Restart kills the process and starts it again.
func (p *Process) Restart(env ...string) error {
	p.Kill()
	return p.Start(env...)
}

// Pause freezes the process. Its connections stay open. On Linux it returns when every thread has stopped.
func (p *Process) Pause() {
	if proc := p.current().proc; proc.Signal(syscall.SIGSTOP) == nil {
		awaitStop(proc.Pid)
	}
}

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Stop sends SIGTERM and waits.
func (p *Process) Stop(ctx context.Context) error {
	p.Signal(syscall.SIGTERM)
	return p.Wait(ctx)
}

// Wait returns when the process has ended, with an error that quotes its log unless it exited 0.
func (p *Process) Wait(ctx context.Context) error {
	r := p.current()
	select {
	case <-r.done:
	case <-ctx.Done():
		return fmt.Errorf("wait for %s to exit: %w", p.Name, context.Cause(ctx))
	}
	if r.code != 0 {
		return p.ended()
	}
	return nil
}

func (p *Process) ended() error {
	return fmt.Errorf("%s has ended; its log ends with:\n%s", p.Name, p.Tail(8))
}

// Done is closed when the present run ends.
func (p *Process) Done() <-chan struct{} { return p.current().done }

// Running reports whether the process is alive, paused or not.
func (p *Process) Running() bool { return !closed(p.Done()) }

// ExitCode is that of the latest run, or -1 while it runs or if a signal ended it.
func (p *Process) ExitCode() int {
	if r := p.current(); closed(r.done) {
		return r.code
	}
	return -1
}

// PID is that of the latest run.
func (p *Process) PID() int { return p.current().proc.Pid }

// Log returns all that the process has printed, in all its runs.
func (p *Process) Log() string {
	b, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(b)
}

// Tail returns the last n lines of Log.
func (p *Process) Tail(n int) string {
	lines := strings.Split(strings.TrimRight(p.Log(), "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
