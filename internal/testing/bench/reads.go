package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/coordd/coordd/api"
)

// measureReads counts what reads cost the disks of a cluster whose one job takes no checkpoints.
func (b *bench) measureReads() error {
	const reads = 500
	return b.onStage(func(st *stage) error {
		idle := shape{parallelism: 1, interval: time.Hour}
		if _, err := st.Spawn("w1", append([]string{st.self}, idle.args()...)...); err != nil {
			return err
		}
		running := func(s *api.JobStatus) bool { return s.Summary.State == api.JobState_JOB_STATE_RUNNING }
		if _, err := st.AwaitJob(st.ctx, "job-0", running); err != nil {
			return err
		}
		leader, err := st.steady()
		if err != nil {
			return err
		}
		before, err := st.written()
		if err != nil {
			return err
		}
		var samples []time.Duration
		for range reads {
			began := time.Now()
			_, readErr := st.Client.Jobs().GetJob(st.ctx, &api.GetJobRequest{Job: "job-0"})
			samples = append(samples, time.Since(began))
			status, page, err := leader.Get(st.ctx, "/metrics")
			if err := errors.Join(readErr, err); err != nil {
				return err
			}
			if status != http.StatusOK || !strings.Contains(page, "job-0") {
				return fmt.Errorf("the scrape has status %d, or lacks the job", status)
			}
		}
		after, err := st.written()
		if err != nil {
			return err
		}
		outcome := "(none: met)"
		if after > before {
			outcome = "(none: MISSED)"
		}
		row(fmt.Sprintf("%d reads of a job and %d scrapes, when idle", reads, reads),
			fmt.Sprintf("%d bytes written to disk", after-before), outcome)
		row("one such read", spread(samples))
		return nil
	})
}

var writeBytes = regexp.MustCompile(`(?m)^write_bytes: (\d+)`)

// written returns how many bytes the nodes have sent to disks, by the kernel's count.
func (st *stage) written() (total int64, err error) {
	for _, n := range st.Nodes {
		counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", n.PID()))
		match := writeBytes.FindSubmatch(counts)
		if match == nil {
			return 0, errors.Join(errors.New("disk writes are read from Linux's /proc"), err)
		}
		bytes, _ := strconv.ParseInt(string(match[1]), 10, 64)
		total += bytes
	}
	if total == 0 {
		return 0, errors.New("the kernel counts no writes even for forming the cluster: set TMPDIR to a disk")
	}
	return total, nil
}
