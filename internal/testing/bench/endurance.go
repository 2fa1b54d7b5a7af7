package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/coordd/coordd/api"
)

const (
	soakCheckpoints = 200_000
	soakSteps       = 40
	// plateau is how far the second half's peak may pass the first half's.
	plateau        = 1.25
	saturationTime = 10 * time.Minute
)

// soak fails unless the data directories and the memory of the nodes stop growing.
func (b *bench) soak() error {
	return b.withJobs(1, shape{jobs: 16, parallelism: 8, interval: backToBack}, func(st *stage) error {
		var disk, resident []float64
		for step := 1; step <= soakSteps; {
			n, err := st.completed()
			if err := errors.Join(err, st.pause(100*time.Millisecond)); err != nil {
				return err
			}
			if n < uint64(step*soakCheckpoints/soakSteps) {
				continue
			}
			d, r, err := st.footprint()
			if err != nil {
				return err
			}
			if disk, resident = append(disk, d), append(resident, r); step%(soakSteps/10) == 0 {
				row(fmt.Sprintf("after %d checkpoints: largest data directory, memory", n),
					mebibytes(d)+", "+mebibytes(r))
			}
			step++
		}
		var err error
		for i, samples := range [][]float64{disk, resident} {
			name, early, late := []string{"data directory", "memory"}[i], slices.Max(
				samples[:soakSteps/2]), slices.Max(samples[soakSteps/2:])
			row("peak "+name+" in the second half", mebibytes(late), atMost(late, early, "the first half's", plateau))
			if late > plateau*early {
				err = errors.Join(err, fmt.Errorf("the %s still grows", name))
			}
		}
		return err
	})
}

// footprint is the largest data directory and resident memory among the nodes, in MiB.
func (st *stage) footprint() (disk, resident float64, err error) {
	for _, n := range st.Nodes {
		mib, err := memory(n.PID(), "VmRSS")
		if err != nil {
			return 0, 0, err
		}
		disk, resident = max(disk, mebibytesUnder(n.DataDir)), max(resident, mib)
	}
	return disk, resident, nil
}

// saturate fails if a saturated machine causes an election, which shows as a new epoch.
func (b *bench) saturate() error {
	return b.withJobs(2, counterJob, func(st *stage) error {
		before, err := st.jobs()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(st.ctx, saturationTime)
		defer cancel()
		threads := 4 * runtime.NumCPU()
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
		var burners sync.WaitGroup
		for range threads {
			burners.Go(func() {
				for ctx.Err() == nil { //nolint:revive // Spinning is the point.
				}
			})
		}
		burners.Wait()
		after, err := st.Client.Jobs().GetJob(st.ctx, &api.GetJobRequest{Job: "job-0"})
		if err != nil {
			return err
		}
		restores := after.Summary.Epoch - before[0].Epoch
		row(
			fmt.Sprintf("%v beside %d spinning threads", saturationTime, threads),
			fmt.Sprintf("%d elections, %d checkpoints", restores,
				after.Summary.LastCheckpoint.Id-before[0].LastCheckpoint.Id),
		)
		if restores > 0 {
			return errors.New("the leader did not keep its term")
		}
		return nil
	})
}
