package main

import (
	"context"
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/coordd/coordd/internal/testing/benchconnectors/peer"
	"github.com/coordd/coordd/internal/testing/pgtest"
)

//go:embed debezium/pom.xml debezium/Peer.java
var peerSources embed.FS

// buildPeer gets Debezium from Maven Central and compiles the program around it.
func (b *bench) buildPeer(ctx context.Context) (err error) {
	if err := os.CopyFS(b.dir, peerSources); err != nil {
		return err
	}
	b.classPath, err = peer.Build(ctx, filepath.Join(b.dir, "debezium"))
	return err
}

// peer runs Debezium with schemas left out of its JSON, and with larger batches and shorter pauses than its defaults.
func (b *bench) peer(ctx context.Context, table string, events int, snapshotMode string) *exec.Cmd {
	args := []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", b.classPath}
	if *heap != "" {
		args = append(args, "-Xmx"+*heap)
	}
	return exec.CommandContext(ctx, "java", append(args, "Peer", b.output(), strconv.Itoa(events),
		"name=peer", "topic.prefix=peer", "connector.class=io.debezium.connector.postgresql.PostgresConnector",
		"offset.storage.file.filename="+filepath.Join(b.dir, table+".offsets"), "offset.flush.interval.ms=1000",
		"database.hostname=127.0.0.1", "database.port="+strconv.Itoa(b.server.Port), "database.sslmode=disable",
		"database.user="+pgtest.Superuser, "database.dbname=postgres",
		"plugin.name=pgoutput", "slot.name="+table, "publication.name="+table, "publication.autocreate.mode=filtered",
		"table.include.list=public."+table, "snapshot.mode="+snapshotMode,
		"converter.schemas.enable=false", "decimal.handling.mode=string", "tombstones.on.delete=false",
		"max.batch.size=8192", "max.queue.size=32768", "poll.interval.ms=10",
	)...)
}
