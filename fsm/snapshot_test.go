package fsm

import (
	"bytes"
	"testing"

	"github.com/coordd/coordd/api"
)

// The defaults that a spec is given count toward its size when a snapshot is loaded.
func TestASpecNearTheSizeLimitIsRefusedOrCanBeLoaded(t *testing.T) {
	const limit, steps = 2 << 20, 20
	accepted := 0
	for step := range steps {
		s, cmd := New(), create()
		cmd.GetCreate().Spec.Properties = []*api.Property{{Name: "p", Value: make([]byte, limit-5*step)}}
		if try(t, s, cmd).Err == nil {
			accepted++
		}
		if err := New().Restore(bytes.NewReader(image(t, s))); err != nil {
			t.Fatal(err)
		}
	}
	if accepted == 0 || accepted == steps {
		t.Fatalf("%d of %d specs were accepted, so they do not span the limit", accepted, steps)
	}
}
