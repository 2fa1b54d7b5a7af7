package harness

import (
	"errors"
	"net"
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
