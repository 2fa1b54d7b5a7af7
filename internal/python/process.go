package python

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"

	"github.com/coordd/coordd/internal/wait"
	"github.com/coordd/coordd/worker"
)

// request is the head of a call. Op names a method of python/coordd/_task.py, and the other fields are its arguments.
type request struct {
	Op         string     `json:"op"`
	Operator   string     `json:"operator,omitempty"`
	Split      *splitJSON `json:"split,omitempty"`
	Reader     uint32     `json:"reader,omitempty"`
	Task       *taskJSON  `json:"task,omitempty"`
	Batch      uint32     `json:"batch,omitempty"`
	Checkpoint uint64     `json:"checkpoint,omitempty"`
	Sink       string     `json:"sink,omitempty"`
	Attempt    string     `json:"attempt,omitempty"`
}

// reply is the answer to a call.
type reply struct {
	// id is that of the call. Later calls name by it the reader that it started, or the batch that it made.
	id    uint32
	parts [][]byte

	Failure *failure
	// Counts is what the call has added to the job's counters.
	Counts map[string]uint64
	// Sizes has the number of records at each exit.
	Sizes []int

	Splits   []splitJSON
	Position string
	Ended    bool

	// Timers has, by slot, the time until a timer that was set, or nil for one that was cancelled.
	Timers map[uint32]*seconds
	// Want is the best size of the next batch.
	Want int

	Attempts []string
}

// failure is an exception of the user's code.
type failure struct {
	Text           string
	Fatal, Passing bool
	Wait           seconds
}

func (f *failure) err() error {
	err := errors.New(f.Text)
	switch {
	case f.Fatal:
		return worker.Fatal(err)
	case f.Passing:
		return worker.Passing(err, f.Wait.duration())
	}
	return err
}

// process is a Python process that runs the user's code. Its methods may be called from any goroutine.
type process struct {
	conn net.Conn
	// outbox keeps a caller from blocking on a process that has stopped reading.
	outbox *wait.Queue[net.Buffers]
	writer sync.WaitGroup
	// done is closed when the process has ended, and ending then says how.
	done   chan struct{}
	ending error
	// abandoned is set once a caller has stopped waiting for user code, which may so be running still.
	abandoned atomic.Bool

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]chan frame
}

func startProcess(s *spawner) (*process, error) {
	pid, conn, err := s.spawn()
	if err != nil {
		return nil, fmt.Errorf("start a Python process: %w", err)
	}
	p := &process{
		conn: conn, outbox: wait.NewQueue[net.Buffers](), done: make(chan struct{}), waiting: map[uint32]chan frame{},
	}
	p.writer.Go(p.write)
	go func() {
		defer close(p.done)
		err := p.read()
		_ = conn.Close()
		if p.ending = s.end(pid); errors.Is(err, errMalformed) {
			p.ending = err
		}
	}()
	return p, nil
}

// kill ends the process, and waits until it is gone.
func (p *process) kill() {
	_ = p.conn.Close()
	<-p.done
	p.writer.Wait()
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) write() {
	for {
		select {
		case <-p.done:
			return
		case <-p.outbox.Ready():
		}
		for buffers, ok := p.outbox.Pop(); ok; buffers, ok = p.outbox.Pop() {
			_, _ = buffers.WriteTo(p.conn) // If the process is gone, read finds that out.
		}
	}
}

func (p *process) read() error {
	in := bufio.NewReaderSize(p.conn, 64<<10)
	for {
		f, err := readFrame(in)
		if err != nil {
			return err
		}
		p.mu.Lock()
		if caller := p.waiting[f.id]; caller != nil {
			delete(p.waiting, f.id)
			caller <- f
		}
		p.mu.Unlock()
	}
}

// send makes a call. Its reply goes to replies, which must have room for it, or is dropped if that is nil.
func (p *process) send(req request, parts [][]byte, replies chan frame) (id uint32, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastID = max(p.lastID+1, 1)
	buffers, err := encodeFrame(p.lastID, req, parts)
	if err != nil {
		return 0, err
	}
	if replies != nil {
		p.waiting[p.lastID] = replies
	}
	// Each caller has one call open, which bounds the queue.
	p.outbox.Push(buffers, 0, math.MaxInt)
	return p.lastID, nil
}

// call waits for the reply. The parts may be changed again only if it succeeds.
func (p *process) call(ctx context.Context, req request, parts ...[]byte) (*reply, error) {
	replies := make(chan frame, 1)
	id, err := p.send(req, parts, replies)
	if err != nil {
		return nil, err
	}
	select {
	case f := <-replies:
		r := &reply{id: id, parts: f.parts}
		if err := json.Unmarshal(f.head, r); err != nil {
			return nil, fmt.Errorf("%w: %v", errMalformed, err)
		} else if r.Failure != nil {
			return nil, r.Failure.err()
		}
		return r, nil
	case <-p.done:
		return nil, p.ending
	case <-ctx.Done():
		p.mu.Lock()
		delete(p.waiting, id)
		p.mu.Unlock()
		if req.Op != "read" { // which mostly waits for records
			p.abandoned.Store(true)
		}
		return nil, ctx.Err()
	}
}

// part returns the one part that a reply must have.
func (r *reply) part() ([]byte, error) {
	if len(r.parts) != 1 {
		return nil, errMalformed
	}
	return r.parts[0], nil
}

// count passes the reply's counts to add, which ties them to the records of the call.
func (r *reply) count(t *worker.Task, add func(*worker.Counter, uint64)) {
	for name, n := range r.Counts {
		add(t.Counter(name), n)
	}
}
