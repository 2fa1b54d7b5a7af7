// Command coordd runs a node of a coordd cluster, steers clusters and jobs, and is a ready-made worker.
package main

import (
	"os"
	"runtime"

	"github.com/coordd/coordd/internal/cli"
)

func main() {
	runtime.MemProfileRate = 0 // Nothing reads a heap profile, and its samples take memory.
	os.Exit(cli.Main(os.Args[1:]))
}
