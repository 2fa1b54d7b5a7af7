package server_test

import (
	"fmt"
	"log"

	"github.com/coordd/coordd/server"
)

// A cluster of one, inside this process, for workers to attach to at node.Addr().
func ExampleStart() {
	node, err := server.Start(server.Config{Dev: true, Listen: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(node.Close())
	// Output: <nil>
}
