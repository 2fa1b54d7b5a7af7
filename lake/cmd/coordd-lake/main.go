// Command coordd-lake is coordd with the formats of data lakes linked in. coordd pipe runs it in its own place for a
// job that needs them, so that nodes and other workers do not carry their libraries.
package main

import (
	"os"
	"runtime/debug"

	"github.com/coordd/coordd/internal/cli"
	_ "github.com/coordd/coordd/lake/iceberg"
	_ "github.com/coordd/coordd/lake/parquet"
)

// gcPercent lets the heap grow by half between collections, where Go would let it double. Most of it is buffers without
// pointers, so collecting more often costs little.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	os.Exit(cli.Main(os.Args[1:]))
}
