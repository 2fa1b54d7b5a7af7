package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// oldRelease is the commit from which a run with an upgrade starts.
const oldRelease = "d15c1e9"

// programs are a run's own builds, with the tag "crashpoints". No other build replaces them while processes start
// again and again.
type programs struct {
	// source is the checkout, and dir holds the programs.
	source, dir string
}

func (p programs) path(name string) string { return filepath.Join(p.dir, name) }

func (p programs) oldPath(name string) string { return filepath.Join(p.dir, oldRelease, name) }

func build(ctx context.Context, cfg Config) (p programs, err error) {
	p.dir = filepath.Join(cfg.Dir, "bin")
	if p.source, err = output(ctx, "go", "list", "-m", "-f", "{{.Dir}}"); err != nil {
		return p, err
	}
	flags := []string{"build", "-tags", "crashpoints", "-trimpath", "-buildvcs=false"}
	if cfg.With.has(withClocks) {
		overlay, err := writeClockOverlay(ctx, filepath.Join(cfg.Dir, "overlay"))
		if err != nil {
			return p, err
		}
		flags = append(flags, "-overlay", overlay)
	}
	compile := func(module, to string, packages ...string) error {
		argv := append([]string{"env", "CGO_ENABLED=0", "go", "-C", module}, flags...)
		_, err := output(ctx, append(append(argv, "-o", to+"/"), packages...)...)
		return err
	}
	err = compile(p.source, p.dir, "./cmd/coordd", "./examples/wordcount", "./examples/sessions")
	if err == nil && cfg.With.has(withConnectors) {
		err = compile(filepath.Join(p.source, "lake"), p.dir, "./cmd/coordd-lake")
	}
	if err != nil || !cfg.With.has(withUpgrade) {
		return p, err
	}
	old := filepath.Join(cfg.Dir, "old-source")
	defer os.RemoveAll(old)
	if _, err = output(ctx, "git", "clone", "--quiet", "--shared", "--no-checkout", p.source, old); err == nil {
		_, err = output(ctx, "git", "-C", old, "checkout", "--quiet", oldRelease)
	}
	if err == nil {
		err = compile(old, p.oldPath(""), "./cmd/coordd", "./examples/wordcount")
	}
	return p, err
}

// output runs a program to its end, and returns what it has printed.
func output(ctx context.Context, argv ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(argv, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
