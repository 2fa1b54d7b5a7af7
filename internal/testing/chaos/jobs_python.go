package chaos

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const tallyKeys = 50

// setUpPython runs tally.py. Each number must come out once, and so must each count of each key.
func (r *round) setUpPython(_ context.Context, j *job) error {
	j.operators, j.forks = []string{"numbers", "tally"}, true
	j.command = []string{
		"env", "COORDD_BIN=" + r.programs.path("coordd"), "PYTHONPATH=" + filepath.Join(r.programs.source, "python"),
		"python3", "-B", filepath.Join(r.programs.source, "internal/testing/chaos/tally.py"), j.name, j.output(),
		strconv.Itoa(inputFiles), strconv.Itoa(linesPerFile), strconv.Itoa(tallyKeys),
	}
	j.checkOutput = func(context.Context) error {
		got, want := map[string]int{}, map[string]int{}
		note := func(counts map[string]int, number, seen int) {
			counts[fmt.Sprint("number ", number)]++
			counts[fmt.Sprint("count ", seen, " of key ", number%tallyKeys)]++
		}
		for number := range inputFiles * linesPerFile {
			note(want, number, number/tallyKeys+1)
		}
		err := j.eachOutputLine(func(line []byte) error {
			var number, seen int
			_, err := fmt.Sscan(string(line), &number, &seen)
			note(got, number, seen)
			return err
		})
		return errors.Join(err, compareCounts("entry", got, want))
	}
	return nil
}

// descendants returns the processes that a Python worker consists of besides its first. Other workers have none.
func (p *proc) descendants() (pids []int) {
	if p.job == nil || !p.job.forks || !p.Running() {
		return nil
	}
	for parents := []string{strconv.Itoa(p.PID())}; len(parents) > 0; {
		children, _ := exec.Command("pgrep", "-P", strings.Join(parents, ",")).Output() // It fails if there are none.
		parents = strings.Fields(string(children))
		for _, child := range parents {
			if pid, err := strconv.Atoi(child); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func pythonWorker(s *strike) []*proc {
	return s.choose(1, s.fleet.where(func(p *proc) bool { return p.job != nil && p.job.forks && p.Running() }))
}

// killPart kills the runtime, the spawner or a subtask of a Python worker.
func killPart(s *strike) bool {
	pids := s.victims[0].descendants()
	return len(pids) > 0 && syscall.Kill(pick(s.dice, pids), syscall.SIGKILL) == nil
}
