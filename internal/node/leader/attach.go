package leader

import (
	"context"
	"errors"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/job"
)

var errStreamBroke = errors.New("its stream broke")

// features are the optional parts of the worker protocol that this leader speaks.
var features = []string{api.FeatureNotices, api.FeatureForget, api.FeatureSpecCheck, api.FeatureFigures}

type workerStream = connect.BidiStream[api.WorkerFrame, api.LeaderFrame]

// Attach serves one worker's stream.
func (s *Service) Attach(ctx context.Context, wire *workerStream) error {
	out := newStream(ctx)
	defer out.end(errStreamBroke)
	// Only the handler's return ends a Receive, so this goroutine cannot be waited for. It holds nothing.
	frames := make(chan *api.WorkerFrame)
	go receive(wire, out, frames)

	var first *api.WorkerFrame
	select {
	case first = <-frames:
	case <-out.ctx.Done():
		return coded(context.Cause(out.ctx))
	}
	if len(first.Messages) == 0 || first.Messages[0].GetHello() == nil {
		return coded(refusal.New(refusal.Invalid, "a worker's first message must be a hello"))
	}

	// The worker is admitted and listened to on a goroutine of its own, while this one sends. So heartbeats go out
	// while a savepoint is checked, and the job learns that a worker is lost even while a send to it is blocked.
	var listener sync.WaitGroup
	listener.Go(func() { out.end(s.admit(out, first.Messages, frames)) })
	err := out.pump(wire.Send)
	listener.Wait()
	return coded(err)
}

// admit joins a worker to the job that its hello names, and listens to it until its stream ends.
func (s *Service) admit(out *stream, first []*api.WorkerMessage, frames <-chan *api.WorkerFrame) error {
	hello := first[0].GetHello()
	if err := checkHello(hello); err != nil {
		return err
	}
	r, err := serve(out.ctx, s, func(ctx context.Context, t *term) (*runner, error) { return t.jobFor(ctx, hello) })
	if err != nil {
		return err
	}
	out.checksMark = r.term.checksMark(hello)
	id, err := r.attach(out, hello)
	if err == nil {
		r.listen(id, out, first[1:], frames)
	}
	return err
}

// receive passes on the worker's frames, and ends the stream if the worker is silent for too long. Time spent
// waiting for the job to take a frame does not count as silence.
func receive(wire *workerStream, out *stream, frames chan<- *api.WorkerFrame) {
	defer out.watchdog.stop()
	for {
		frame, err := wire.Receive()
		if err != nil {
			out.end(receiveError(err))
			return
		}
		out.watchdog.stop()
		select {
		case frames <- frame:
		case <-out.ctx.Done():
			return
		}
		out.watchdog.start()
	}
}

// receiveError tells a frame that is too large or cannot be decoded from a connection that broke. The worker gives
// up after the first, since it would only send the same frame again. After any other error it attaches again.
func receiveError(err error) error {
	refused, ok := errors.AsType[*connect.Error](err)
	if ok && (refused.Code() == connect.CodeResourceExhausted || errors.Is(err, proto.Error)) {
		return refusal.New(refusal.Invalid, "the worker sent a frame that cannot be read: %s", refused.Message())
	}
	return errStreamBroke
}

// attach welcomes a worker and tells the machine of it, which may still refuse it.
func (r *runner) attach(out *stream, hello *api.WorkerMessage_Hello) (id job.WorkerID, err error) {
	// The worker's own spec counts, since it may be about to take the job over. Those of one revision agree on it.
	timeout := graph.WorkerTimeout(hello.Spec)
	err = r.read(func(*job.Job) {
		out.watchdog.setTimeout(timeout)
		r.lastID++
		id = job.WorkerID(r.lastID)
		r.streams[id] = out
		out.queue(&api.LeaderMessage{Body: &api.LeaderMessage_Welcome_{Welcome: &api.LeaderMessage_Welcome{
			ClusterId: r.term.raft.ClusterID(), JobId: r.id, Storage: []byte(r.term.raft.Storage()),
			HeartbeatMillis: uint32(min(heartbeat, timeout/waitsPerTimeout).Milliseconds()),
			SilenceMillis:   uint32(max(silence, timeout).Milliseconds()),
			Features:        features, FormatVersion: r.term.raft.Format(),
		}}})
		r.step(job.WorkerJoined{Worker: id, Hello: hello})
	})
	return id, err
}

// listen passes a worker's messages to the machine, and then its loss.
func (r *runner) listen(id job.WorkerID, out *stream, messages []*api.WorkerMessage, frames <-chan *api.WorkerFrame) {
	for open := true; open; {
		if err := checkStored(messages); err != nil {
			out.end(err)
			break
		}
		if !out.checksMark {
			r.declineUnstored(out.ctx, messages)
		}
		if len(messages) > 0 {
			r.deliver(job.WorkerSaid{Worker: id, Messages: messages})
		}
		select {
		case frame := <-frames:
			messages = frame.Messages
		case <-out.ctx.Done():
			open = false
		}
	}
	cause := context.Cause(out.ctx)
	if errors.Is(cause, context.Canceled) {
		cause = errStreamBroke
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.streams, id)
	r.step(job.WorkerLost{Worker: id, Cause: cause.Error()})
}
