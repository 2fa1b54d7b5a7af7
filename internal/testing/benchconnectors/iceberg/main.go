// Command iceberg measures `coordd pipe` from Kafka to Iceberg beside Flink's Iceberg sink. Each copies one topic of
// JSON on a real broker to a new table of Parquet with zstd, exactly once, and PyIceberg checks both tables.
//
// Flink runs whole in one JVM, and its time is that of its job, without the start of the JVM and the cluster. coordd's
// is that of its whole process, which includes a node. Memory is each process's peak resident set. Run it from the
// repository's root on an idle machine, through `make bench-connectors`. It needs Java 17, Maven and Python.
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/internal/testing/benchconnectors/peer"
	"github.com/coordd/coordd/internal/testing/kafkatest"
)

const (
	topic      = "events"
	partitions = 6
	// schema is also in Peer.java.
	schema = "id int64 not null, at timestamptz, session string, page string, agent string, millis int32, ok boolean"
	// interval is the time between checkpoints on both sides. Each checkpoint commits.
	interval = "10s"
	venv     = "bin/iceberg-venv"
)

var (
	coordd  = flag.String("coordd", "bin/coordd-lake", "the binary to measure")
	records = flag.Int("records", 6_000_000, "how many records, of about 230 bytes, are copied")
	heap    = flag.String("heap", "512m", "Flink's -Xmx; the default is about that of one TaskManager as Flink ships")
)

//go:embed count.py flink/pom.xml flink/Peer.java
var sources embed.FS

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	err := compare(ctx)
	cancel()
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

type bench struct {
	dir, broker, classPath string
	// millis is the sum of that field over the topic.
	millis int
}

type result struct {
	took      time.Duration
	mebibytes float64
}

func compare(ctx context.Context) (err error) {
	b := &bench{}
	if b.dir, err = os.MkdirTemp("", "coordd-bench-iceberg-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.install(ctx); err != nil {
		return err
	}
	broker, err := kafkatest.Start(ctx, filepath.Join(b.dir, "kafka"), 2)
	if err != nil {
		return err
	}
	defer broker.Close()
	b.broker = broker.Addr
	if err := b.fill(ctx); err != nil {
		return err
	}
	fmt.Printf("%-7s %10s %8s %10s %6s\n", "side", "records", "seconds", "records/s", "MiB")
	// coordd goes first, so that it is Flink that meets a broker whose JVM is warm.
	ours, err := b.measure(ctx, "coordd", b.copyWithPipe)
	if err != nil {
		return err
	}
	theirs, err := b.measure(ctx, "Flink", b.copyWithFlink)
	if err != nil {
		return err
	}
	fmt.Printf("%.2f times Flink's rate, in %.2f of its memory (target: at least 1, in at most 0.2)\n",
		theirs.took.Seconds()/ours.took.Seconds(), ours.mebibytes/theirs.mebibytes)
	return nil
}

// output runs a program, and returns what it prints.
func output(cmd *exec.Cmd) (string, error) {
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd.Path, err, &log)
	}
	return strings.TrimSpace(string(out)), nil
}

// install gets Flink and PyIceberg.
func (b *bench) install(ctx context.Context) (err error) {
	if err := os.CopyFS(b.dir, sources); err != nil {
		return err
	}
	if b.classPath, err = peer.Build(ctx, filepath.Join(b.dir, "flink")); err != nil {
		return err
	}
	if _, err := os.Stat(venv); err != nil {
		if _, err := output(exec.CommandContext(ctx, "python3", "-m", "venv", venv)); err != nil {
			return err
		}
	}
	_, err = output(exec.CommandContext(ctx, venv+"/bin/python", "-m", "pip", "install",
		"--disable-pip-version-check", "-r", "lake/iceberg/testdata/requirements.txt"))
	return err
}

func (b *bench) fill(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.broker), kgo.DefaultProduceTopic(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, partitions, 1, nil, topic); err != nil {
		return err
	}
	written, start := kgo.AbortingFirstErrPromise(client), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for id := range *records {
		at, millis := start.Add(time.Duration(id)*time.Millisecond), rand.IntN(5000)
		b.millis += millis
		value := fmt.Appendf(make([]byte, 0, 256), `{"id":%d,"at":"%s","session":"%016x%016x",`+
			`"page":"/products/%d/reviews","agent":"Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/%d.0",`+
			`"millis":%d,"ok":%t}`, id, at.Format(time.RFC3339Nano), rand.Uint64(), rand.Uint64(),
			rand.IntN(1e6), 100+rand.IntN(40), millis, id%50 > 0)
		client.Produce(ctx, &kgo.Record{Key: strconv.AppendInt(nil, int64(id), 10), Value: value}, written.Promise())
	}
	return written.Err()
}

// measure has one side copy the topic into a directory, and requires that its table has each record once.
func (b *bench) measure(
	ctx context.Context, side string, copyTo func(context.Context, string) (result, error),
) (result, error) {
	dir := filepath.Join(b.dir, side+"-table")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return result{}, err
	}
	r, err := copyTo(ctx, dir)
	if err != nil {
		return r, err
	}
	got, err := output(exec.CommandContext(ctx, venv+"/bin/python", filepath.Join(b.dir, "count.py"), dir))
	if err != nil {
		return r, err
	} else if want := fmt.Sprint(*records, *records, b.millis); got != want {
		return r, fmt.Errorf("the rows, the ids and the sum in %s's table are %s, and should be %s", side, got, want)
	}
	seconds := r.took.Seconds()
	fmt.Printf("%-7s %10d %8.2f %10.0f %6.0f\n", side, *records, seconds, float64(*records)/seconds, r.mebibytes)
	return r, nil
}

func (b *bench) copyWithPipe(ctx context.Context, dir string) (result, error) {
	cmd := exec.CommandContext(ctx, *coordd, "pipe", "--standalone", filepath.Join(dir, "state"),
		"--interval", interval, "--from", "kafka://"+b.broker+"/"+topic+"?until=end",
		"--to", "iceberg://bench/web.events?create=true&commit_interval=0s&schema="+url.QueryEscape(schema))
	cmd.Env = append(os.Environ(), "PYICEBERG_CATALOG__BENCH__URI=sqlite:///"+filepath.Join(dir, "catalog.db"),
		"PYICEBERG_CATALOG__BENCH__WAREHOUSE=file://"+dir)
	began := time.Now()
	if _, err := output(cmd); err != nil {
		return result{}, err
	}
	return result{time.Since(began), peer.PeakMebibytes(cmd.ProcessState)}, nil
}

// copyWithFlink has as many subtasks as pipe has by default.
func (b *bench) copyWithFlink(ctx context.Context, dir string) (result, error) {
	cmd := exec.CommandContext(ctx, "java", "-Xmx"+*heap, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Djava.io.tmpdir="+dir, "-cp", b.classPath, "Peer", b.broker, dir, strconv.Itoa(runtime.NumCPU()), interval)
	millis, err := output(cmd)
	if err != nil {
		return result{}, err
	}
	took, err := time.ParseDuration(millis + "ms")
	return result{took, peer.PeakMebibytes(cmd.ProcessState)}, err
}
