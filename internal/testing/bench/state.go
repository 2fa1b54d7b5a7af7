package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/harness"
)

// withState is onStage with one worker process, whose job has completed a checkpoint.
func (b *bench) withState(j stateJob, measure func(*stage) error) error {
	return b.onStage(func(st *stage) error {
		w, err := st.Spawn("w1", append([]string{st.self}, j.args()...)...)
		if err != nil {
			return err
		}
		st.workers = append(st.workers, w)
		if err := st.awaitJobs(1, func(j *api.JobSummary) bool { return j.LastCheckpoint != nil }); err != nil {
			return err
		}
		return measure(st)
	})
}

// awaitChanges waits until every subtask has changed its state after so many checkpoints, and returns the last one.
func (st *stage) awaitChanges(checkpoints int) (*api.CheckpointSummary, error) {
	err := harness.Until(st.ctx, "the state has changed", func() (bool, error) {
		return strings.Count(st.workers[0].Log(), changedLine) >= checkpoints*stateParallelism, nil
	})
	if err != nil {
		return nil, err
	}
	jobs, err := st.jobs()
	if err != nil {
		return nil, err
	}
	return jobs[0].LastCheckpoint, nil
}

func tookOf(c *api.CheckpointSummary) time.Duration {
	return time.Duration(c.DurationMicros) * time.Microsecond
}

func (b *bench) measureTimers() error {
	return b.withState(stateJob{"timers", b.stateKeys}, func(st *stage) error {
		full, err := st.awaitChanges(1)
		if err != nil {
			return err
		}
		var took []time.Duration
		var uploaded float64
		for round := range b.rounds {
			c, err := st.Client.Jobs().TriggerCheckpoint(st.ctx, &api.TriggerCheckpointRequest{Job: "job-0"})
			if err != nil {
				return err
			}
			took, uploaded = append(took, tookOf(c)), uploaded+float64(c.NewBytes)/float64(b.rounds)
			if _, err := st.awaitChanges(round + 2); err != nil {
				return err
			}
		}
		peak, err := memory(st.workers[0].PID(), "VmHWM")
		row(humanize.Comma(int64(b.stateKeys))+" pending timers: the worker's peak memory", mebibytes(peak))
		row("  their first checkpoint", ms(tookOf(full))+", "+humanize.IBytes(full.NewBytes))
		row("  a checkpoint after 1% have moved", spread(took), atMost(median(took), tookOf(full), "the first", 0.2))
		row("  its mean upload", humanize.IBytes(uint64(uploaded)),
			atMost(uploaded, float64(full.NewBytes), "the first", 0.03))
		return err
	})
}

// measureDedup compares the peaks of five lifetimes with those of the five before, once the map is full.
func (b *bench) measureDedup() error {
	const lifetimes, samplesEach = 10, 30
	j := stateJob{"dedup", b.stateKeys / 20}
	return b.withState(j, func(st *stage) error {
		if err := st.pause(3 * dedupLifetime); err != nil {
			return err
		}
		var resident, stored []float64
		for range lifetimes * samplesEach {
			mib, err := memory(st.workers[0].PID(), "VmRSS")
			if err := errors.Join(err, st.pause(dedupLifetime/samplesEach)); err != nil {
				return err
			}
			resident, stored = append(resident, mib), append(stored, mebibytesUnder(st.Config.Storage))
		}
		row("dedup of "+humanize.Comma(int64(j.keys))+" new keys a lifetime", "peaks in lifetimes 6 to 10")
		for i, samples := range [][]float64{resident, stored} {
			early, late := slices.Max(samples[:len(samples)/2]), slices.Max(samples[len(samples)/2:])
			row([]string{"  the worker's memory", "  the storage"}[i], mebibytes(late),
				atMost(late, early, "lifetimes 1 to 5", plateau))
		}
		return nil
	})
}

// mebibytesUnder adds up the files under a directory. One that is deleted meanwhile does not count.
func mebibytesUnder(dir string) float64 {
	var size int64
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return float64(size) / (1 << 20)
}

func (b *bench) measureStateFailover() error {
	none, err := b.killLeaderUnder(0)
	if err != nil {
		return err
	}
	large, err := b.killLeaderUnder(b.stateKeys)
	if err != nil {
		return err
	}
	row("leader killed under no state", spread(none))
	row(fmt.Sprintf("leader killed under %s of state, 1%% changed", humanize.Bytes(uint64(b.stateKeys)*entrySize)),
		spread(large), atMost(median(large), median(none), "no state", 3))
	return nil
}

// killLeaderUnder times kills until the next checkpoint. Before each, a hundredth of the keys has changed since the
// last checkpoint.
func (b *bench) killLeaderUnder(keys int) (samples []time.Duration, err error) {
	err = b.withState(stateJob{"map", keys}, func(st *stage) error {
		seen, stop := st.watch()
		defer stop()
		for round := range b.rounds {
			before, err := st.awaitChanges(round + 1)
			if err != nil {
				return err
			}
			leader, err := st.steady()
			if err != nil {
				return err
			}
			began := time.Now()
			leader.Signal(syscall.SIGKILL)
			after, err := first(seen, func(s sighting) bool { return s.Epoch > before.Epoch })
			if err != nil {
				return err
			}
			if after.SizeBytes > before.SizeBytes+before.SizeBytes/200+1000 ||
				after.SizeBytes < uint64(keys*entrySize) {
				return fmt.Errorf("a checkpoint of %d bytes was restored as %d", before.SizeBytes, after.SizeBytes)
			}
			samples = append(samples, after.at.Sub(began))
			<-leader.Done()
			if err := leader.Start(); err != nil {
				return err
			}
		}
		return nil
	})
	return samples, err
}
