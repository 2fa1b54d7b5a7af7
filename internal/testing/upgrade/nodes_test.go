//go:build upgrade

package upgrade

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/model/format"
)

const v1, highest = format.V1, format.Highest

var upgrade = []string{"cluster", "upgrade"}

func TestARollingUpgradeUnderAJob(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *rig) {
		n1, n2, n3 := r.Nodes[0], r.Nodes[1], r.Nodes[2]
		job := r.startCopyJob(r.old)
		r.shows(v1, v1, v1, v1)
		r.refuses(upgrade, "n1 reads only up to format 1", "n2 reads only", "n3 reads only")

		// One new node: first it follows an old leader, and then old nodes follow it.
		job.during(func() { r.replace(n2, r.new) })
		for _, leader := range []string{"n1", "n2"} {
			job.during(func() { r.Coordd("cluster", "transfer", leader) })
			r.shows(v1, v1, highest, v1)
			if refusal := r.refuses(upgrade, "n1 reads only", "n3 reads only"); strings.Contains(refusal, "n2") {
				t.Errorf("under leader %s, the new node is blamed: %s", leader, refusal)
			}
			r.callsThroughEveryNode()
		}

		job.addWorker(r.new)
		job.during(func() { r.replace(n1, r.new) })
		job.during(func() { r.replace(n3, r.new) })
		r.shows(v1, highest, highest, highest)

		// All the way back, over logs that new leaders wrote, and forward again.
		job.during(func() { r.replaceAll(r.old) })
		r.shows(v1, v1, v1, v1)
		job.during(func() { r.replaceAll(r.new) })

		term, epoch := r.termAndEpoch()
		job.during(func() { r.says(r.Coordd(upgrade...), "Raised the cluster from format 1") })
		// A busy machine can cause an election, which does restore the job.
		if termAfter, epochAfter := r.termAndEpoch(); termAfter == term && epochAfter != epoch {
			t.Errorf("the raise took the job from epoch %d to %d", epoch, epochAfter)
		}
		r.showsRaised()
		r.says(r.Coordd(upgrade...), "already")
		for _, n := range r.Nodes {
			job.during(func() { r.locksOutOldProgram(n) })
		}
		job.finish()
	})
}

// termAndEpoch returns the leader's term, and the epoch of the copy job's latest checkpoint.
func (r *rig) termAndEpoch() (term, epoch uint64) {
	status, err := r.Client.Cluster().Status(r.Ctx, &api.ClusterStatusRequest{})
	r.Must(err)
	checkpoint, err := r.Client.Jobs().TriggerCheckpoint(r.Ctx, &api.TriggerCheckpointRequest{Job: "copy"})
	r.Must(err)
	return status.GetTerm(), checkpoint.GetEpoch()
}

// callsThroughEveryNode sends calls that a follower must pass on to the leader, whatever their versions.
func (r *rig) callsThroughEveryNode() {
	r.t.Helper()
	for _, n := range r.Nodes {
		status, body := r.post(n, "ClusterService/Status")
		r.says(body, `"leader"`)
		if strings.Contains(body, "ownView") || status != 200 {
			r.t.Errorf("%s gave the status %d: %s", n.Name, status, body)
		}
		_, body = r.post(n, "JobService/ListJobs")
		r.says(body, `"copy"`)
		// An old node lacks the call. A new one names the old ones, even if one of them leads.
		if status, body := r.post(n, "ClusterService/Upgrade"); n.Name == "n2" {
			r.says(body, "failed_precondition", "n1 reads only", "n3 reads only")
		} else if status != 404 {
			r.t.Errorf("%s answered an upgrade with %d: %s", n.Name, status, body)
		}
	}
}

func TestTheOldProgramReadsSnapshotsThatTheNewOneWroteBeforeTheRaise(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *rig) {
		job := r.startCopyJob(r.new)
		// A steered node takes a snapshot after a few hundred entries, and every checkpoint adds one.
		r.replaceAll(r.new, "COORDD_CHAOS_DIR="+t.TempDir(), "COORDD_CHAOS_IP=127.0.0.1")
		r.Must(harness.Until(r.Ctx, "a snapshot on every node", func() (bool, error) {
			// It is refused until the worker is back.
			_, _ = r.Client.Jobs().TriggerCheckpoint(r.Ctx, &api.TriggerCheckpointRequest{Job: "copy"})
			return !slices.ContainsFunc(r.Nodes, lacksSnapshot), nil
		}))
		job.during(func() { r.replaceAll(r.old) })

		// A new member is sent one, since the log no longer starts at its first entry.
		joiner, err := r.AddNode()
		r.Must(err)
		r.Coordd("cluster", "join", joiner.Addr)
		job.during(func() { r.Coordd("cluster", "transfer", joiner.Name) })
		if lacksSnapshot(joiner) {
			t.Error("the joiner needed no snapshot")
		}
		job.finish()
	})
}

func lacksSnapshot(n *harness.Node) bool {
	// The name of an unfinished one ends in letters.
	finished, _ := filepath.Glob(filepath.Join(n.DataDir, "snapshots", "*[0-9]"))
	return len(finished) == 0
}

func TestALeaderIsKilledInTheMiddleOfTheRaise(t *testing.T) {
	eachRelease(t, func(_ *testing.T, r *rig) {
		job := r.startCopyJob(r.old, r.new)

		// The storage is prepared, and nothing is proposed: the way back is still open.
		r.replaceAll(r.new, "COORDD_CRASHPOINT=before-raise")
		job.during(func() {
			r.refuses(upgrade, "stays at format 1", "does not answer")
			r.start(r.crashed(), r.old)
		})

		// The raise is committed, and the leader has told nobody.
		r.replaceAll(r.new, "COORDD_CRASHPOINT=after-raise")
		job.during(func() {
			output := r.Coordd(upgrade...)
			dead := r.crashed()
			r.says(output, dead.Name+" has not confirmed it")
			r.start(dead, r.new)
			r.Coordd(upgrade...)
			r.showsRaised()
			r.locksOutOldProgram(dead)
		})
		job.finish()
	})
}

// crashed returns the one node that has died.
func (r *rig) crashed() (dead *harness.Node) {
	r.t.Helper()
	r.Must(harness.Until(r.Ctx, "a node to die", func() (bool, error) {
		for _, n := range r.Nodes {
			if !n.Running() {
				dead = n
			}
		}
		return dead != nil, nil
	}))
	return dead
}

// A member can go back in the moment between its answer and the raise. Here it gets a copy of its directory from
// that moment, and the others are restarted, so that they forget how far its log had come.
func TestAnOldProgramThatMissedTheRaiseStopsAtIt(t *testing.T) {
	eachRelease(t, func(_ *testing.T, r *rig) {
		r.replaceAll(r.new)
		r.Coordd("cluster", "transfer", "n1")
		n3 := r.Nodes[2]
		n3.Pause()
		r.Must(os.CopyFS(r.Path("before"), os.DirFS(n3.DataDir)))
		n3.Resume()
		r.Must(n3.AwaitReady(r.Ctx))
		r.Coordd(upgrade...)
		for _, n := range r.Nodes {
			n.Kill()
		}
		r.Must(os.RemoveAll(n3.DataDir))
		r.Must(os.Rename(r.Path("before"), n3.DataDir))
		r.Must(r.Nodes[0].Start())
		r.start(r.Nodes[1], r.new)

		r.choose(r.old)
		r.Must(n3.Start())
		if err := n3.Wait(r.Ctx); err == nil || n3.ExitCode() != 1 {
			r.t.Fatalf("the old program exited with %d: %v", n3.ExitCode(), err)
		}
		r.says(n3.Tail(3), "cannot read log entry", "run a newer coordd")
		r.start(n3, r.new)
		r.Coordd(upgrade...)
		r.locksOutOldProgram(n3)
	})
}

func TestAnOldProgramJoinsOnlyBeforeTheRaise(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *rig) {
		addOld := func(flags ...string) *harness.Node {
			r.choose(r.old)
			n, err := r.AddNode(flags...)
			r.Must(err)
			r.Must(n.AwaitLive(r.Ctx))
			return n
		}
		r.replaceAll(r.new)
		r.Coordd("cluster", "join", addOld().Addr)
		r.refuses(upgrade, "n4 reads only up to format 1")
		r.Coordd("cluster", "remove", "n4")
		r.Coordd(upgrade...)

		late := addOld("--join", r.Nodes[0].Addr)
		const refusal = "reads only up to format 1"
		r.refuses([]string{"cluster", "join", late.Addr}, "n5", refusal, "newer coordd")
		r.Must(harness.Until(r.Ctx, "the old node to say why it waits", func() (bool, error) {
			_, body, err := late.Get(r.Ctx, "/readyz")
			return strings.Contains(body, refusal), err
		}))
		r.showsRaised()

		r.replace(late, r.new)
		version, err := os.ReadFile(filepath.Join(late.DataDir, "VERSION"))
		if r.Must(err); string(version) == "1\n" {
			t.Error("a node that joined after the raise is open to the old program")
		}
	})
}
