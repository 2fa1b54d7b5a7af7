// Command steps passes one crash point four times.
package main

import (
	"fmt"

	"github.com/coordd/coordd/internal/crashpoint"
)

func main() {
	for i := 1; i <= 4; i++ {
		crashpoint.At("step")
		fmt.Print(i)
	}
}
