package leader

import (
	"fmt"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
)

// maxSubtasksV1 is the limit that replicas apply to a command of format 1.
const maxSubtasksV1 = 65536

// checkWidth refuses a normalized spec that has more subtasks than the cluster's format allows. The log would reject
// it too, but could not say that an upgrade helps.
func checkWidth(clusterFormat uint32, spec *api.JobSpec) error {
	subtasks := 0
	for _, op := range spec.GetOperators() {
		subtasks += int(op.Parallelism)
	}
	if clusterFormat >= format.V2 || subtasks <= maxSubtasksV1 {
		return nil
	}
	return format.TooOld(clusterFormat, format.V2,
		fmt.Sprintf("job %q has more than %d subtasks (%d)", spec.Name, maxSubtasksV1, subtasks))
}
