// Command coordd-lake is coordd with the formats of data lakes linked in. coordd pipe runs it in its own place for a
// job that needs them, so that nodes and other workers do not carry their libraries.
package main

import (
	"os"

	"github.com/coordd/coordd/internal/cli"
	_ "github.com/coordd/coordd/lake/iceberg"
	_ "github.com/coordd/coordd/lake/parquet"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
