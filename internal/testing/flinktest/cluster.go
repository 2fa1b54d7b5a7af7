package flinktest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/wait"
)

// Settings are entries of Flink's config.yaml.
type Settings map[string]string

// OnCoordd is all that a user sets to run on the nodes at addrs.
func OnCoordd(addrs string) Settings {
	return Settings{
		"high-availability.type":        "io.coordd.flink.CoorddHaServicesFactory",
		"high-availability.coordd.addr": addrs,
	}
}

// Impatient cuts Flink's own waits after a failure.
var Impatient = Settings{
	"cluster.registration.error-delay":                "100 ms",
	"cluster.registration.refused-registration-delay": "100 ms",
	"restart-strategy.type":                           "fixed-delay",
	"restart-strategy.fixed-delay.attempts":           "1000000",
	"restart-strategy.fixed-delay.delay":              "0 ms",
}

// QuickStart is options for a JVM that should start soon and stay small, rather than run fast.
var QuickStart = []string{"-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto",
	"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"}

// Cluster is the processes of one Flink cluster. It is for one goroutine.
type Cluster struct {
	History
	JobManagers []*harness.Process

	owner *harness.Cluster
	jars  Jars
	jvm   []string
	name  string
}

// New writes the configuration of a Flink cluster, in which later settings win. The processes' names start with name,
// and owner ends them.
func New(owner *harness.Cluster, name string, jars Jars, jvm []string, settings ...Settings) (*Cluster, error) {
	c := &Cluster{owner: owner, jars: jars, jvm: jvm, name: name}
	all := Settings{
		"high-availability.storageDir":     "file://" + c.Path("ha"),
		"execution.checkpointing.dir":      "file://" + c.Path("checkpoints"),
		"execution.checkpointing.interval": "100 ms",
		"io.tmp.dirs":                      c.Path("tmp"),
		"web.tmpdir":                       c.Path("tmp"),
		"parallelism.default":              "2",
		"jobmanager.rpc.port":              "0",
		"rest.bind-port":                   "0",

		// Flink's start scripts would work these out.
		"jobmanager.memory.heap.size":                "1g",
		"taskmanager.numberOfTaskSlots":              "4",
		"taskmanager.cpu.cores":                      "2",
		"taskmanager.memory.task.heap.size":          "896m",
		"taskmanager.memory.task.off-heap.size":      "0b",
		"taskmanager.memory.framework.heap.size":     "128m",
		"taskmanager.memory.framework.off-heap.size": "128m",
		"taskmanager.memory.network.min":             "32m",
		"taskmanager.memory.network.max":             "32m",
		"taskmanager.memory.managed.size":            "128m",
		"taskmanager.memory.jvm-metaspace.size":      "256m",
		"taskmanager.memory.jvm-overhead.min":        "192m",
		"taskmanager.memory.jvm-overhead.max":        "192m",
	}
	for _, key := range []string{"jobmanager.rpc.address", "jobmanager.bind-host", "rest.address", "rest.bind-address",
		"taskmanager.host", "taskmanager.bind-host"} {
		all[key] = "127.0.0.1"
	}
	for _, s := range settings {
		maps.Copy(all, s)
	}
	var config strings.Builder
	for key, value := range all {
		fmt.Fprintf(&config, "%s: %q\n", key, value)
	}
	for _, dir := range []string{c.Path("tmp"), filepath.Join(owner.Config.Dir, "logs")} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(c.Path("log4j.properties"), []byte(logSettings), 0o644); err != nil {
		return nil, err
	}
	return c, os.WriteFile(c.Path("config.yaml"), []byte(config.String()), 0o644)
}

// Path returns a path in the Flink cluster's directory.
func (c *Cluster) Path(name string) string { return filepath.Join(c.owner.Config.Dir, c.name, name) }

func (c *Cluster) java(role string, moreJars []string, main string, args ...string) (*harness.Process, error) {
	classPath := append([]string{c.jars.Coordd, filepath.Join(c.jars.Lib, "*")}, moreJars...)
	argv := slices.Concat([]string{"env", "FLINK_CONF_DIR=" + c.Path(""), "java"}, c.jvm, []string{
		"-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=" + c.Path("tmp"), "-XX:MaxDirectMemorySize=1g",
		"-Dlog4j.configurationFile=file:" + c.Path("log4j.properties"), "-cp", strings.Join(classPath, ":")})
	for _, pkg := range []string{"lang", "net", "io", "nio", "util", "util.concurrent", "util.concurrent.atomic"} {
		argv = append(argv, "--add-opens=java.base/java."+pkg+"=ALL-UNNAMED")
	}
	name := fmt.Sprintf("%s-%s-%d", c.name, role, len(c.owner.Processes()))
	return c.owner.Spawn(name, slices.Concat(argv, []string{"org.apache.flink." + main}, args)...)
}

// AddJobManager starts a JobManager: in session mode, or in application mode if given a job's class and arguments.
func (c *Cluster) AddJobManager(job ...string) (p *harness.Process, err error) {
	if len(job) == 0 {
		p, err = c.java("jobmanager", nil, "runtime.entrypoint.StandaloneSessionClusterEntrypoint",
			"--configDir", c.Path(""))
	} else {
		p, err = c.java(
			"jobmanager",
			[]string{c.jars.Jobs},
			"container.entrypoint.StandaloneApplicationClusterEntryPoint",
			append([]string{"--configDir", c.Path(""), "--job-classname"}, job...)...)
	}
	if err == nil {
		c.JobManagers = append(c.JobManagers, p)
		c.follow(p)
	}
	return p, err
}

// Start starts a TaskManager, which it returns, and JobManagers as AddJobManager does. It does not wait for them.
func (c *Cluster) Start(jobManagers int, job ...string) (*harness.Process, error) {
	for range jobManagers {
		if _, err := c.AddJobManager(job...); err != nil {
			return nil, err
		}
	}
	var application []string
	if len(job) > 0 {
		application = []string{c.jars.Jobs}
	}
	return c.java("taskmanager", application, "runtime.taskexecutor.TaskManagerRunner", "--configDir", c.Path(""))
}

// Flink runs the program behind bin/flink, and returns all that it printed.
func (c *Cluster) Flink(ctx context.Context, args ...string) (string, error) {
	p, err := c.java("client", nil, "client.cli.CliFrontend", args...)
	if err != nil {
		return "", err
	}
	err = p.Wait(ctx)
	return p.Log(), err
}

// Until is harness.Until at a pace that leaves the processors to the JVMs.
func Until(ctx context.Context, what string, done func() (bool, error)) error {
	return harness.Until(ctx, what, func() (bool, error) {
		ok, err := done()
		if !ok && err == nil {
			_ = wait.Sleep(ctx, 50*time.Millisecond) // harness.Until sees the end of ctx.
		}
		return ok, err
	})
}
