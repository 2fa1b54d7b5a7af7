package chaos

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/wait"
)

// linkToOld returns a link to the old release's form of a program. Replacing the link upgrades a process at its next
// start, as installing a package does. The caller holds f.mu.
func (f *fleet) linkToOld(p *proc, name, program string) (string, error) {
	p.link, p.program = f.control(name+".link"), program
	return p.link, os.Symlink(f.programs.oldPath(filepath.Base(program)), p.link)
}

// replaceProgram gives one process that runs the old release the new one, and returns nil if there is none left.
// From its first call on, processes that are added run the new one.
func (f *fleet) replaceProgram(dice *rand.Rand) (*proc, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.old = false
	for _, i := range dice.Perm(len(f.procs)) {
		if p := f.procs[i]; p.link != "" {
			link := p.link
			p.link = ""
			if err := os.Remove(link); err != nil {
				return nil, err
			}
			return p, os.Symlink(p.program, link)
		}
	}
	return nil, nil
}

// upgrade replaces the nodes and workers in any order, while the storm goes on, and then raises the format.
func (r *round) upgrade(ctx context.Context, dice *rand.Rand) error {
	r.awaitProgress(ctx, shortestStorm)
	for {
		p, err := r.fleet.replaceProgram(dice)
		if err != nil {
			return err
		}
		if p == nil {
			break
		}
		r.report.note("upgrade %s", p.Name)
		ended := p.Done()
		p.Signal(pick(dice, []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}))
		select {
		case <-ended:
		case <-time.After(2 * time.Second):
			p.Kill()
		}
		_ = wait.Sleep(ctx, between(dice, 0, 1500*time.Millisecond))
	}
	err := eventually(ctx, "the raise of the format", func(ctx context.Context) error {
		_, err := r.fleet.client.Cluster().Upgrade(ctx, &api.ClusterUpgradeRequest{})
		return err
	})
	r.report.note("raised the format: %v", err)
	r.report.add(upgrades, 1)
	return err
}
