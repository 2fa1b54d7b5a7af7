package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAReservedPortRefusesConnectionsBetweenListeners(t *testing.T) {
	addr, release, err := reservePort()
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	for range 2 {
		if _, err := net.Dial("tcp", addr); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("dial with no listener: %v", err)
		}
		l, err := net.Listen("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		l.Close()
	}
}

func TestAPausedProcessHasStopped(t *testing.T) {
	p := &Process{Name: "sleeper", LogPath: filepath.Join(t.TempDir(), "log"), argv: []string{"sleep", "600"}}
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	defer p.Kill()
	for range 500 {
		p.Pause()
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID())); !strings.Contains(string(stat), ") T ") {
			t.Fatalf("the process runs on: %s, %v", stat, err)
		}
		p.Resume()
	}
	p.Kill()
	p.Pause() // It must not wait for a process that has ended.
}
