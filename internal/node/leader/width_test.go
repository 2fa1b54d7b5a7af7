package leader

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
)

func TestAJobTooWideForFormat1IsToldToUpgrade(t *testing.T) {
	for _, subtasks := range []uint32{maxSubtasksV1, maxSubtasksV1 + 1} {
		spec := &api.JobSpec{Name: "j", Operators: []*api.OperatorSpec{
			{Name: "a", Parallelism: 30_000}, {Name: "b", Parallelism: 30_000},
			{Name: "c", Parallelism: subtasks - 60_000},
		}}
		_, rejected := graph.V1().Normalize(spec)
		refused := checkWidth(format.V1, spec)
		if told := strings.Contains(fmt.Sprint(refused), "cluster upgrade"); told != (rejected != nil) {
			t.Errorf("for %d subtasks the leader says %v, and the log %v", subtasks, refused, rejected)
		}
		if err := checkWidth(format.V2, spec); err != nil {
			t.Error(err)
		}
	}
}
