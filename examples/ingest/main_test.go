package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/server"
	"github.com/coordd/coordd/worker"
)

func TestEveryRowAppearsOnceThoughWorkersAreCutOff(t *testing.T) {
	*out, *rows = t.TempDir(), 1500
	node, err := server.Start(server.Config{Dev: true, Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	cfg := worker.Config{Addrs: []string{node.Addr()}, Log: hclog.NewNullLogger(), HandOverTimeout: time.Nanosecond}
	for _, lifetime := range []time.Duration{1200 * time.Millisecond, 100 * time.Millisecond, 2 * time.Minute} {
		ctx, cancel := context.WithTimeout(t.Context(), lifetime)
		err := newJob().Run(ctx, cfg)
		cancel()
		if err != nil {
			t.Fatal(err)
		}
	}

	parts, err := filepath.Glob(filepath.Join(*out, "part-*"))
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, part := range parts {
		data, err := os.ReadFile(part)
		if err != nil {
			t.Fatal(err)
		}
		lines = slices.AppendSeq(lines, strings.Lines(string(data)))
	}
	slices.Sort(lines)
	if all, distinct := len(lines), len(slices.Compact(lines)); all != 4**rows || distinct != all {
		t.Fatalf("got %d rows, %d of them distinct; want %d", all, distinct, 4**rows)
	}
}
