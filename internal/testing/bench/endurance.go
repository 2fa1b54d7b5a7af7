package main

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	soakCheckpoints = 200_000
	soakSteps       = 40
	// plateau is how far the second half's peak may pass the first half's.
	plateau = 1.25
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
