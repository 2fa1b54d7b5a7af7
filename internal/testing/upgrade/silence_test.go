//go:build upgrade

package upgrade

import (
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/harness"
)

func TestAFrozenLeaderOfEitherVersionIsReplacedInAMixedCluster(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *rig) {
		old, newer := r.Nodes[0], r.Nodes[1:]
		job := r.startCopyJob(r.old)
		for _, n := range newer {
			r.replace(n, r.new)
		}
		for _, leader := range []*harness.Node{old, newer[0]} {
			job.during(func() { r.Coordd("cluster", "transfer", leader.Name) })
			job.during(func() {
				leader.Pause()
				_, err := r.Leader(r.Ctx, leader)
				r.Must(err)
			})
			leader.Resume()
			r.Must(leader.AwaitReady(r.Ctx))
		}
		if strings.Contains(newer[0].Log()+newer[1].Log(), "leader="+old.Name+" silent=true") {
			t.Error("a node that answers no pings was found silent")
		}
		job.finish()
	})
}
