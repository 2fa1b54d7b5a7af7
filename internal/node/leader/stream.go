package leader

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// Each side sends a frame at least once in each heartbeat, and ends a stream on which none comes for silence.
	// A job may give its workers another timeout. The leader's is never shorter: the other nodes watch it more closely.
	heartbeat = time.Second
	silence   = 5 * time.Second
	// maxQueued is how far a worker may fall behind before it is dropped.
	maxQueued = 128 << 20
	// frameTarget is the size past which messages go in the next frame.
	frameTarget = 512 << 10
	// messageOverhead is counted for each message, so that empty ones fill the queue too.
	messageOverhead = 16
)

var errSlowReader = errors.New("it does not read its stream fast enough")

// stream queues what goes to one worker, so that a slow one never holds up its job.
type stream struct {
	// ctx ends when the worker is lost or dismissed, with the reason as its cause.
	ctx      context.Context
	end      context.CancelCauseFunc
	queued   *wait.Queue[*api.LeaderMessage]
	watchdog *watchdog
	// checksMark is set if the worker itself refuses a storage that is not the cluster's.
	checksMark bool
}

func newStream(ctx context.Context) *stream {
	s := &stream{queued: wait.NewQueue[*api.LeaderMessage]()}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.watchdog = newWatchdog(silence, s.end)
	return s
}

// queue adds a message, under the runner's lock. If the queue is full it ends the stream and drops all later
// messages too, so the worker never sees a gap.
func (s *stream) queue(message *api.LeaderMessage) {
	if s.ctx.Err() == nil && !s.queued.Push(message, proto.Size(message)+messageOverhead, maxQueued) {
		s.queued.Clear()
		s.end(errSlowReader)
	}
}

func (s *stream) nextFrame() *api.LeaderFrame {
	return &api.LeaderFrame{Messages: s.queued.PopBatch(frameTarget)}
}

// pump sends frames until the stream ends, then what is still queued, and returns why it ended.
func (s *stream) pump(send func(*api.LeaderFrame) error) error {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		beat, ended := false, false
		select {
		case <-s.queued.Ready():
		case <-ticker.C:
			beat = true
		case <-s.ctx.Done():
			ended = true
		}
		for frame := s.nextFrame(); len(frame.Messages) > 0 || beat; frame, beat = s.nextFrame(), false {
			if err := send(frame); err != nil {
				s.end(errStreamBroke)
				return context.Cause(s.ctx)
			}
		}
		if ended {
			return context.Cause(s.ctx)
		}
	}
}
