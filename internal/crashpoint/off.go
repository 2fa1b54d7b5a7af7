//go:build !crashpoints

package crashpoint

import (
	"io"
	"net"
)

// At marks a named point. In this build it does nothing.
func At(string) {}

// Steered reports whether a test steers this process. In this build none does.
func Steered() bool { return false }

// Trouble marks a site. In this build it returns nil.
func Trouble(string) error { return nil }

// Source returns the address to dial from. In this build it is nil, which means any.
func Source() net.Addr { return nil }

// Hash records a replica's state. In this build it does nothing.
func Hash(uint64, func(io.Writer) error) {}
