//go:build !linux

package harness

import (
	"net"
	"syscall"
)

// Only Linux can end a child with its parent. Here a parent that is killed leaves its children.
func childAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// awaitStop waits only on Linux.
func awaitStop(int) {}

// reservePort finds a free loopback port. Only Linux can hold it for a child.
func reservePort() (addr string, release func(), err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	return l.Addr().String(), func() {}, l.Close()
}
