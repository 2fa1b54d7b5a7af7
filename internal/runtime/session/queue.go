package session

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
)

const (
	// maxQueued is where senders start to wait.
	maxQueued = 2 * api.MaxMessageSize
	// frameTarget is where a frame is cut. One message alone may be larger.
	frameTarget = 1 << 20
	// messageOverhead covers a message's tag and length in its frame.
	messageOverhead = 8
)

// sendQueue batches the messages of one stream into frames, in order.
type sendQueue struct {
	// ctx is the stream's.
	ctx      context.Context
	messages *wait.Queue[*api.WorkerMessage]
	room     wait.Signal
}

func newSendQueue(ctx context.Context) *sendQueue {
	return &sendQueue{ctx: ctx, messages: wait.NewQueue[*api.WorkerMessage]()}
}

// send waits for room. After the stream's end it drops the message.
func (q *sendQueue) send(m *api.WorkerMessage) {
	size := proto.Size(m) + messageOverhead
	push := func() bool { return q.messages.Push(m, size, maxQueued+size) }
	if q.ctx.Err() == nil && !push() {
		_ = q.room.Await(q.ctx, push)
	}
}

// offer is send for a message that can be done without. It never waits, and reports whether there was room.
func (q *sendQueue) offer(m *api.WorkerMessage) bool {
	return q.messages.Push(m, proto.Size(m)+messageOverhead, maxQueued)
}

// drain writes frames until the stream ends or a write fails, and an empty one at each heartbeat.
func (q *sendQueue) drain(heartbeat <-chan time.Time, write func(*api.WorkerFrame) error) error {
	for q.ctx.Err() == nil {
		messages := q.messages.PopBatch(frameTarget)
		q.room.Fire()
		if len(messages) == 0 {
			select {
			case <-q.ctx.Done():
				continue
			case <-q.messages.Ready():
				continue
			case <-heartbeat:
			}
		}
		if err := write(&api.WorkerFrame{Messages: messages}); err != nil {
			return err
		}
	}
	return nil
}
