// Package peer builds the Java programs beside which the connectors are measured, and reads a process's memory.
package peer

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

// Build gets the libraries of a directory's pom.xml from Maven Central, and compiles its Peer.java.
func Build(ctx context.Context, dir string) (classPath string, _ error) {
	run := func(program string, args ...string) error {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", program, err, out)
		}
		return nil
	}
	const listJars = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
	if err := run("mvn", "-B", "-q", listJars, "-Dmdep.outputFile=jars"); err != nil {
		return "", err
	}
	jars, err := os.ReadFile(filepath.Join(dir, "jars"))
	if err != nil {
		return "", err
	}
	classPath = dir + ":" + string(jars)
	return classPath, run("javac", "-Xlint", "-Werror", "-cp", classPath, "Peer.java")
}

// PeakMebibytes returns the largest resident set of a process that has ended. Linux counts that of the parent at the
// start too, so a benchmark must stay smaller than what it measures.
func PeakMebibytes(p *os.ProcessState) float64 {
	peak := float64(p.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	if runtime.GOOS == "darwin" {
		peak /= 1024 // It counts bytes, where Linux counts KiB.
	}
	return peak
}
