//go:build !linux

package command

import (
	"os"
	"syscall"
)

func attributes(pgid int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: pgid}
}

func widen(*os.File) {}
