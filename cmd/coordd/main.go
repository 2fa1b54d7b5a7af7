// Command coordd runs a node of a coordd cluster, steers clusters and jobs, and is a ready-made worker.
package main

import (
	"os"

	"github.com/coordd/coordd/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
