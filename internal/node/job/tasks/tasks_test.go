package tasks

import (
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
)

func TestAWideJobKeepsSmallStateInlineFromFormat2On(t *testing.T) {
	for _, c := range []struct {
		tasks, format uint32
		want          int
	}{
		{4, format.V2, MaxInlineLimit}, {1024, format.V2, 2048}, {32768, format.V2, 256}, {32768, format.V1, 64},
	} {
		spec := &api.JobSpec{Operators: []*api.OperatorSpec{{Name: "op", Parallelism: c.tasks}}}
		if got := NewTable(&api.JobRecord{Spec: spec}, c.format).InlineLimit(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
