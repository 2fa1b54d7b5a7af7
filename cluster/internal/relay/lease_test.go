package relay

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/coordd/coordd/internal/wait"
)

func TestLateHeartbeatsAreExcusedForTwoTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 3 * time.Second
		l := &lease{timeout: timeout, contacts: map[raft.ServerID]*contact{}}
		after := func(delay time.Duration, err error) func() error {
			return func() error { _ = wait.Sleep(t.Context(), delay); return err }
		}
		if _, err := l.heartbeat("a", 1, after(0, io.EOF)); err == nil {
			t.Error("a prompt failure was hidden")
		}
		for range 20 {
			began := time.Now()
			if _, err := l.heartbeat("a", 1, after(timeout, nil)); err != nil || time.Since(began) > timeout/3 {
				t.Fatalf("a slow follower cost %v: %v", time.Since(began), err)
			}
		}

		_ = wait.Sleep(t.Context(), timeout)
		excused := 0
		for ; excused < 100; excused++ {
			if late, _ := l.heartbeat("b", 1, after(time.Hour, io.EOF)); !late {
				break
			}
		}
		if excused != 5 {
			t.Errorf("a silent follower was excused %d times, each for a third of the timeout", excused)
		}
	})
}
