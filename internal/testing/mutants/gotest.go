package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// failedSeed matches the simulator's report of a seed that broke a promise.
var failedSeed = regexp.MustCompile(`sim_test\.go:\d+: seed \d+`)

// module is where tests are run, and for how long at most.
type module struct {
	root    string
	timeout time.Duration
}

// moduleOf splits a path under the root into the directory of its Go module, and the rest.
func moduleOf(name string) (dir, rest string) {
	if rest, ok := strings.CutPrefix(path.Clean(name), "lake/"); ok {
		return "lake", rest
	}
	return ".", path.Clean(name)
}

// result is a run of go test that reached a verdict.
type result struct {
	// failed holds the top-level tests that failed.
	failed []string
	output string
}

// test returns an error for a run that proves nothing either way.
func (mod module) test(ctx context.Context, overlay, pkg, pattern string) (result, error) {
	dir, inModule := moduleOf(pkg)
	cmd := exec.CommandContext(ctx, "go", "test", "-json", "-count=1", "-vet=off",
		"-timeout="+mod.timeout.String(), "-overlay="+overlay, "-run="+pattern, "./"+inModule)
	cmd.Dir = filepath.Join(mod.root, dir)
	cmd.Env = append(cmd.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	events, runErr := cmd.Output()

	var r result
	var output strings.Builder
	var passed, unbuilt, timedOut bool
	for decoder := json.NewDecoder(bytes.NewReader(events)); decoder.More() && !timedOut; {
		var e struct{ Action, Test, Output string }
		if err := decoder.Decode(&e); err != nil {
			return r, fmt.Errorf("read the output of go test: %w", err)
		}
		output.WriteString(e.Output)
		topLevel := e.Test != "" && !strings.Contains(e.Test, "/")
		switch {
		case e.Action == "build-fail":
			unbuilt = true
		case strings.HasPrefix(e.Output, "panic: test timed out"):
			timedOut = true
		case e.Action == "pass" && topLevel:
			passed = true
		case e.Action == "fail" && topLevel:
			r.failed = append(r.failed, e.Test)
		}
	}
	r.output = output.String() + stderr.String()
	switch {
	case unbuilt:
		return r, fmt.Errorf("it does not compile:\n%s", r.output)
	case r.failed != nil:
		return r, nil
	case timedOut:
		return r, errors.New("the tests only timed out")
	case runErr != nil:
		return r, fmt.Errorf("go test ended with no failed test: %w\n%s", runErr, r.output)
	case !passed:
		return r, fmt.Errorf("no test of %s matches %q", pkg, pattern)
	}
	return r, nil
}
