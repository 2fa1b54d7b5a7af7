package python

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
)

// spawner is the client of python/coordd/_spawner.py, which starts and ends the tasks' processes.
type spawner struct {
	conn    *net.UnixConn
	asking  sync.Mutex
	replies chan frame
	// living has the ids of the processes that are not yet ended. Each leads a process group.
	living sync.Map
}

type spawnerReply struct {
	PID uint32
	// Ending says how a process has ended, and in which function.
	Ending string
	Error  string
}

func newSpawner(conn *net.UnixConn, died func()) *spawner {
	s := &spawner{conn: conn, replies: make(chan frame)}
	go func() {
		defer close(s.replies)
		for reply, err := readFrame(conn); err == nil; reply, err = readFrame(conn) {
			s.replies <- reply
		}
		s.killAll()
		died()
	}()
	return s
}

// spawn starts a process, and returns its id and its socket.
func (s *spawner) spawn() (uint32, net.Conn, error) {
	// The lock keeps a command that starts meanwhile from inheriting the sockets.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		syscall.ForkLock.RUnlock()
		return 0, nil, err
	}
	defer syscall.ForkLock.RUnlock()
	defer syscall.Close(fds[1])
	conn, err := Socket(fds[0])
	if err != nil {
		return 0, nil, err
	}
	reply, err := s.ask(0, syscall.UnixRights(fds[1]))
	if err != nil {
		_ = conn.Close()
		return 0, nil, err
	}
	s.living.Store(reply.PID, nil)
	return reply.PID, conn, nil
}

// killAll does the spawner's last duty, for when that may have been killed itself.
func (s *spawner) killAll() {
	for pid := range s.living.Range {
		_ = syscall.Kill(-int(pid.(uint32)), syscall.SIGKILL)
	}
}

// end kills a process unless it has died, and says what became of it.
func (s *spawner) end(pid uint32) error {
	reply, err := s.ask(pid, nil)
	if err != nil {
		return err
	}
	s.living.Delete(pid)
	return errors.New(reply.Ending)
}

func (s *spawner) ask(pid uint32, rights []byte) (reply spawnerReply, err error) {
	s.asking.Lock()
	defer s.asking.Unlock()
	if _, _, err := s.conn.WriteMsgUnix(le.AppendUint32(nil, pid), rights, nil); err != nil {
		return reply, err
	}
	if err := json.Unmarshal((<-s.replies).head, &reply); err != nil {
		return reply, fmt.Errorf("read the spawner's reply: %w", err)
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// Socket takes over a file descriptor that is a Unix socket.
func Socket(fd int) (*net.UnixConn, error) {
	f := os.NewFile(uintptr(fd), "socket")
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	unix, ok := conn.(*net.UnixConn)
	if !ok {
		_ = conn.Close()
		return nil, fmt.Errorf("file descriptor %d is not a Unix socket", fd)
	}
	return unix, nil
}
