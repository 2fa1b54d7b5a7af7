package flinktest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coordd/coordd/internal/harness"
)

// ZooKeeper is three servers.
type ZooKeeper struct {
	Servers []*harness.Process
	// Settings make Flink use them.
	Settings Settings
}

// ZooKeeperJars fetches ZooKeeper, and returns the directory of its jars.
func (j Jars) ZooKeeperJars(ctx context.Context) (string, error) {
	return j.fetchOnce("zookeeper", func(work string) (string, error) {
		dir := filepath.Join(work, "jars")
		return dir, j.Maven(ctx, "internal/testing/flinktest/zookeeper", "dependency:copy-dependencies",
			"-DoutputDirectory="+dir)
	})
}

// StartZooKeeper returns once the servers have a leader. They allow sessions of 2 to 20 ticks. owner ends them.
func (j Jars) StartZooKeeper(ctx context.Context, owner *harness.Cluster, tick time.Duration) (*ZooKeeper, error) {
	jars, err := j.ZooKeeperJars(ctx)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf("tickTime=%d\ninitLimit=%d\nsyncLimit=%d\nadmin.enableServer=false\n",
		tick.Milliseconds(), 20*time.Second/tick, 10*time.Second/tick)
	var clients []string
	for id := 1; id <= 3; id++ {
		var quorum, election, client string
		for _, addr := range []*string{&quorum, &election, &client} {
			if *addr, err = owner.FreeAddr(); err != nil {
				return nil, err
			}
		}
		config += fmt.Sprintf("server.%d=%s%s;%s\n", id, quorum, strings.TrimPrefix(election, "127.0.0.1"), client)
		clients = append(clients, client)
	}
	z := &ZooKeeper{Settings: Settings{
		"high-availability.type":             "zookeeper",
		"high-availability.zookeeper.quorum": strings.Join(clients, ","),
	}}
	for id := 1; id <= 3; id++ {
		server, err := startServer(owner, jars, id, config)
		if err != nil {
			return nil, err
		}
		z.Servers = append(z.Servers, server)
	}
	return z, Until(ctx, "ZooKeeper's leader", func() (bool, error) {
		for _, server := range z.Servers {
			if !server.Running() {
				return false, fmt.Errorf("%s has ended:\n%s", server.Name, server.Tail(10))
			}
			if !strings.Contains(server.Log(), " - broadcast") {
				return false, nil
			}
		}
		return true, nil
	})
}

func startServer(owner *harness.Cluster, jars string, id int, config string) (*harness.Process, error) {
	name := fmt.Sprint("zookeeper-", id)
	dir := filepath.Join(owner.Config.Dir, name)
	err := errors.Join(
		os.MkdirAll(filepath.Join(owner.Config.Dir, "logs"), 0o755),
		os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "myid"), fmt.Append(nil, id), 0o644),
		os.WriteFile(filepath.Join(dir, "zoo.cfg"), []byte(config+"dataDir="+dir+"\n"), 0o644))
	if err != nil {
		return nil, err
	}
	// The heap is that of zkServer.sh.
	return owner.Spawn(name, "java", "-Xmx1000m", "-Djava.net.preferIPv4Stack=true", "-cp", filepath.Join(jars, "*"),
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", filepath.Join(dir, "zoo.cfg"))
}
