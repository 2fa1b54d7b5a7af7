package leader_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/storage/s3test"
)

func TestWorkersHearHeartbeatsWhileTheirSavepointIsReadForOneAtATime(t *testing.T) {
	var readers atomic.Int32
	var slow atomic.Bool
	stalled := make(chan struct{})
	bucket := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if slow.Load() {
				readers.Add(1)
				<-stalled
			}
			next.ServeHTTP(w, req)
		})
	})
	slow.Store(true)
	answer := sync.OnceFunc(func() { close(stalled) })
	defer answer()

	c := startCluster(t, 1, nil)
	var streams []*connect.BidiStreamForClientSimple[api.WorkerFrame, api.LeaderFrame]
	for range 3 {
		stream := c.attach(hello(func(h *api.WorkerMessage_Hello) { h.FromSavepoint = []byte(bucket) }))
		c.must(stream.Send(&api.WorkerFrame{})) // A heartbeat that waits to be read keeps the stream alive.
		streams = append(streams, stream)
	}
	for _, stream := range streams {
		if frame, err := stream.Receive(); err != nil || len(frame.Messages) > 0 {
			t.Fatalf("got %v and %v, want an empty frame", frame, err)
		}
	}
	if n := readers.Load(); n > 1 {
		t.Errorf("the savepoint is read %d times at once", n)
	}
	answer()
	for _, stream := range streams {
		if err := refusal(stream); connect.CodeOf(err) != connect.CodeFailedPrecondition {
			t.Fatalf("an empty bucket as the savepoint gave %v", err)
		}
	}
}

// A worker that attached again would only send the same frame again.
func TestAFrameThatCannotBeDecodedIsRefusedForGood(t *testing.T) {
	stream := startCluster(t, 1, nil).attach(hello(func(h *api.WorkerMessage_Hello) {
		h.ProtoReflect().SetUnknown([]byte{0xff}) // a tag that is cut short
	}))
	if err := refusal(stream); connect.CodeOf(err) != connect.CodeInvalidArgument ||
		!strings.Contains(err.Error(), "cannot be read") {
		t.Fatalf("got %v", err)
	}
}
