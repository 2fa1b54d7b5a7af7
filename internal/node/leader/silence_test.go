package leader_test

import (
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/coordd/coordd/api"
)

func TestTheJobSetsHowLongAWorkerMayBeSilent(t *testing.T) {
	c := startCluster(t, 1, nil)
	for _, want := range []struct {
		job                string
		timeout            time.Duration
		heartbeat, silence uint32
	}{{"default", 0, 1000, 5000}, {"long", 15 * time.Second, 1000, 15000}, {"short", 200 * time.Millisecond, 40, 5000}} {
		stream := c.attach(hello(func(h *api.WorkerMessage_Hello) {
			h.Spec.Name, h.Spec.WorkerTimeout = want.job, durationpb.New(want.timeout)
		}))
		frame, err := stream.Receive()
		for err == nil && len(frame.Messages) == 0 {
			frame, err = stream.Receive()
		}
		c.must(err)
		if w := frame.Messages[0].GetWelcome(); w.HeartbeatMillis != want.heartbeat || w.SilenceMillis != want.silence {
			t.Errorf("a timeout of %v gave the welcome %v", want.timeout, w)
		}
		if want.job != "short" {
			continue
		}
		for err == nil {
			_, err = stream.Receive()
		}
		if connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "silent for 200ms") {
			t.Errorf("the silent worker's stream ended with %v", err)
		}
	}
}
