// Package flinktest runs a real Apache Flink on loopback, for the tests, the demo and the benchmark of flink/. It
// needs Java 17 and Maven, and Python to fetch the lib directory of Flink's own distribution from PyPI into bin/flink.
//
// Start reading at Cluster. What Flink did is read from its JobManagers' logs (History).
package flinktest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The versions of Flink that flink/pom.xml compiles against.
const (
	Flink2 = "2.2.0"
	Flink1 = "1.20.3"
)

// Jars is what a Flink runs from.
type Jars struct {
	// Root is the repository.
	Root string
	// Lib is Flink's lib directory, unchanged.
	Lib string
	// Coordd is the jar that users add to it, and Jobs holds the jobs of io.coordd.flink.jobs.
	Coordd, Jobs string
}

// Build compiles flink/, and fetches Flink 2.
func Build(ctx context.Context) (Jars, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return Jars{}, fmt.Errorf("find the module: %w", err)
	}
	j := Jars{Root: strings.TrimSpace(string(root))}
	j.Coordd = filepath.Join(j.Root, "flink/target/coordd-flink.jar")
	j.Jobs = filepath.Join(j.Root, "flink/target/coordd-flink-jobs.jar")
	if err := j.Maven(ctx, "flink", "package", "-DskipTests"); err != nil {
		return Jars{}, err
	}
	return j.WithFlink(ctx, Flink2)
}

// Maven runs Maven on a directory of the repository.
func (j Jars) Maven(ctx context.Context, dir string, args ...string) error {
	return command(ctx, append([]string{"env", "MAVEN_OPTS=" + os.Getenv("MAVEN_OPTS") + " -XX:TieredStopAtLevel=1",
		"mvn", "-q", "-B", "-f", filepath.Join(j.Root, dir)}, args...)...)
}

// WithFlink fetches a version of Flink, and returns the same jars with its lib directory.
func (j Jars) WithFlink(ctx context.Context, version string) (_ Jars, err error) {
	j.Lib, err = j.fetchOnce(version, func(work string) (string, error) {
		if err := command(ctx, "python3", "-m", "venv", work); err != nil {
			return "", err
		}
		return filepath.Join(work, "pyflink/lib"), command(ctx, filepath.Join(work, "bin/pip"), "install", "-q",
			"--no-deps", "--no-cache-dir", "--target", work, "apache-flink-libraries=="+version)
	})
	return j, err
}

// fetchOnce returns bin/flink/name. If that is missing, it is made from the directory that fetch returns, which is
// moved into place whole, so that an interrupted download is not taken for a complete one.
func (j Jars) fetchOnce(name string, fetch func(work string) (string, error)) (string, error) {
	dir := filepath.Join(j.Root, "bin/flink", name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	work := fmt.Sprint(dir, ".", os.Getpid())
	defer os.RemoveAll(work)
	fetched, err := fetch(work)
	if err != nil {
		return "", err
	}
	if err := os.Rename(fetched, dir); err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
}

func command(ctx context.Context, argv ...string) error {
	if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return nil
}
