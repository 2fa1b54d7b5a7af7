// Enumerator is a build of the server with a split enumerator of its own, and a worker for it. The
// enumerator polls a catalog of partitions on the leader, through a client that it must close. The
// workers write each partition's SHA-256 once.
//
//	go build -o enumerator ./examples/enumerator && mkdir parts
//	./enumerator serve -dev -catalog parts &
//	./enumerator work -catalog parts -out sums &
//	cp README.md go.mod parts/             # in earnest, rename whole files in
//	touch parts/SEALED                     # no partition follows, so the job finishes
//	cat sums/* | (cd parts && sha256sum -c)
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/coordinator"
	"github.com/coordd/coordd/server"
)

// kind is the name under which the nodes register the enumerator, and the workers ask for it.
const kind = "partitions"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := errors.New("usage: enumerator serve|work [flags]")
	if len(os.Args) > 1 {
		switch os.Args[1] {
		case "serve":
			err = serve(ctx, os.Args[2:])
		case "work":
			err = work(ctx, os.Args[2:])
		}
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// serve runs a node. The coordd command forms and steers a cluster of these as it does any other.
func serve(ctx context.Context, args []string) error {
	config := server.Config{Log: hclog.Default()}
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	flags.StringVar(&config.ID, "id", "", "the node's name")
	flags.StringVar(&config.Listen, "listen", "", "the node's HOST:PORT (default 127.0.0.1:7400)")
	flags.StringVar(&config.Data, "data", "", "the data directory")
	flags.BoolVar(&config.Dev, "dev", false, "run a cluster of one")
	dir := flags.String("catalog", "parts", "the directory of partitions")
	_ = flags.Parse(args) // It exits on an error.

	config.Coordinators = map[string]coordinator.Factory{
		kind: newFactory(func() (catalog, error) { return openDirectory(*dir) }),
	}
	node, err := server.Start(config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	return node.Close()
}
