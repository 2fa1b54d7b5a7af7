//go:build crashpoints

package crashpoint

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"
)

var dir, self = os.Getenv("COORDD_CHAOS_DIR"), os.Getenv("COORDD_CHAOS_IP")

// Steered reports whether a test steers this process.
func Steered() bool { return dir != "" }

// claim succeeds in only one of the processes that share the directory.
func claim(name string) bool { return Steered() && syscall.Unlink(filepath.Join(dir, name)) == nil }

// Trouble marks a site, at which it fails or blocks if the test says so.
func Trouble(site string) error {
	mode := modeAt(site)
	if mode == "" || mode == Flaky && rand.N(3) > 0 {
		return nil
	}
	_ = os.WriteFile(filepath.Join(dir, site+".struck"), nil, 0o600) // Without it, the test counts a miss.
	switch mode {
	case Flaky:
		return syscall.EIO
	case Full:
		return syscall.ENOSPC
	}
	for modeAt(site) == Stall {
		time.Sleep(20 * time.Millisecond)
	}
	return nil
}

func modeAt(site string) string {
	if !Steered() {
		return ""
	}
	order, _ := os.ReadFile(filepath.Join(dir, site))
	if words := strings.Fields(string(order)); slices.Contains(words, self) {
		return words[0]
	}
	return ""
}

// Source returns the address to dial from, or nil for any.
func Source() net.Addr {
	if self == "" {
		return nil
	}
	return &net.TCPAddr{IP: net.ParseIP(self)}
}

// Hash records a hash of what state writes, as this replica's state at a log index.
func Hash(index uint64, state func(io.Writer) error) {
	if !Steered() {
		return
	}
	sum := xxhash.New()
	f, err := os.OpenFile(filepath.Join(dir, "hashes"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer f.Close()
		err = state(sum)
	}
	if err == nil {
		_, err = fmt.Fprintf(f, "%d %016x %s\n", index, sum.Sum64(), self)
	}
	if err != nil {
		panic(fmt.Sprintf("record the state's hash: %v", err))
	}
}
