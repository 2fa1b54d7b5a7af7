// Package exampletest has what the examples' failover tests share: their input and output are directories of lines.
package exampletest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coordd/coordd/internal/wait"
)

// Append adds lines to a file.
func Append(t *testing.T, path string, lines ...string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		_, err = f.WriteString(strings.Join(lines, "\n") + "\n")
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Lines returns the lines that a file sink has published in a directory, sorted.
func Lines(t *testing.T, dir string) (lines []string) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "[^._]*"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(data)) {
			lines = append(lines, strings.TrimSuffix(line, "\n"))
		}
	}
	slices.Sort(lines)
	return lines
}

// Await calls checkpoint until enough is true of the directory's Lines, and returns them.
func Await(t *testing.T, dir string, checkpoint func(), enough func(lines []string) bool) []string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for {
		checkpoint()
		lines := Lines(t, dir)
		if enough(lines) {
			return lines
		}
		if wait.Sleep(ctx, 20*time.Millisecond) != nil {
			t.Fatalf("the output is still %q", lines)
		}
	}
}

// AtLeast is a condition for Await.
func AtLeast(n int) func([]string) bool { return func(lines []string) bool { return len(lines) >= n } }
