// Package pgtest runs a real PostgreSQL server on loopback, for tests and benchmarks.
//
// It takes the programs from the directory in PG_BIN, or else from Debian's place for them. The server asks for a
// password, as real ones do. Start reading at [Start].
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/coordd/coordd/internal/harness"
)

// Superuser is the role that a new server has.
const Superuser = "test"

// Server is a PostgreSQL server with a data directory of its own. Call its methods from one goroutine at a time.
type Server struct {
	Port int
	// Password is that of the Superuser. It is the same for all servers of a process, so one PGPASSWORD serves all.
	Password string

	bin, dir string
	settings []string
	owner    *syscall.Credential
	process  *os.Process
	exited   chan struct{}
}

var password = rand.Text()

// Start creates a server and returns once it takes connections. Each setting is NAME=VALUE. All others keep
// PostgreSQL's defaults.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	s := &Server{Password: password, settings: settings}
	var err error
	if s.bin, err = findPrograms(); err != nil {
		return nil, err
	}
	if s.Port, err = freePort(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "coordd-postgres-"); err != nil {
		return nil, err
	}
	if err = s.create(); err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func findPrograms() (string, error) {
	if dir := os.Getenv("PG_BIN"); dir != "" {
		return dir, nil
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		return "", errors.New("there is no PostgreSQL server; install Debian's postgresql, or set PG_BIN")
	}
	return filepath.Dir(found[len(found)-1]), nil
}

// freePort picks a port below those that the kernel hands out, so that no connection takes it while the server is down.
func freePort() (port int, err error) {
	for range 20 {
		port = 10000 + mathrand.IntN(10000)
		var l net.Listener
		if l, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, err
}

func (s *Server) create() error {
	passwordFile := filepath.Join(s.dir, "password")
	// The directory keeps other users out.
	if err := os.WriteFile(passwordFile, []byte(s.Password), 0o644); err != nil {
		return err
	}
	// PostgreSQL refuses to run as root.
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := os.Chown(s.dir, uid, gid); err != nil {
			return err
		}
	}
	return s.Tool("initdb", "--no-sync", "-E", "UTF8", "-U", Superuser, "-A", "scram-sha-256", "--pwfile", passwordFile)
}

// command prepares one of PostgreSQL's programs, with none of the caller's own PostgreSQL settings.
func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir, cmd.Env = s.dir, []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	dieWithParent(cmd.SysProcAttr)
	return cmd
}

// Tool runs a program that works on the data directory of a server that is down, such as pg_resetwal.
func (s *Server) Tool(program string, args ...string) error {
	if out, err := s.command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}

// URL returns the address of a database for the Superuser, without the password.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://%s@127.0.0.1:%d/%s?sslmode=disable", Superuser, s.Port, database)
}

// Connect opens a session of the Superuser.
func (s *Server) Connect(ctx context.Context, database string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, s.URL(database)+"&password="+s.Password)
}

// Exec runs statements in the database postgres, on a connection of their own.
func (s *Server) Exec(ctx context.Context, statements string) error {
	conn, err := s.Connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statements)
	return err
}

// Restart kills the server if it runs, starts it, and returns once it takes connections.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Kill(); err != nil {
		return err
	}
	args := []string{"-p", strconv.Itoa(s.Port), "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories="}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := s.command("postgres", args...)
	// With the file hidden behind a pipe, Wait returns only when the server's children are gone too.
	cmd.Stderr = struct{ io.Writer }{log}
	if err := cmd.Start(); err != nil {
		return errors.Join(err, log.Close())
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		defer log.Close()
		_ = cmd.Wait() // The log says why it ended.
	}()
	return harness.Until(ctx, "PostgreSQL to take connections", func() (bool, error) {
		select {
		case <-exited:
			text, _ := os.ReadFile(log.Name())
			return false, fmt.Errorf("PostgreSQL has ended: %s", text[max(0, len(text)-2000):])
		default:
		}
		conn, err := s.Connect(ctx, "postgres")
		if err != nil {
			return false, nil
		}
		return true, conn.Close(ctx)
	})
}

// Kill sends SIGKILL to all processes of the server, and returns when they are gone.
func (s *Server) Kill() error {
	// A stopped server starts no more children.
	if s.process == nil || s.process.Signal(syscall.SIGSTOP) != nil {
		return nil
	}
	children, listErr := exec.Command("pgrep", "-P", strconv.Itoa(s.process.Pid)).Output()
	for _, child := range strings.Fields(string(children)) {
		if pid, err := strconv.Atoi(child); err == nil {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended by itself.
		}
	}
	return errors.Join(listErr, s.end(syscall.SIGKILL))
}

// Stop shuts the server down cleanly.
func (s *Server) Stop() error { return s.end(syscall.SIGINT) }

// Close ends the server and removes its files.
func (s *Server) Close() error {
	// Unlike SIGKILL, this signal lets the server free its shared memory.
	return errors.Join(s.end(syscall.SIGQUIT), os.RemoveAll(s.dir))
}

func (s *Server) end(signal syscall.Signal) error {
	if s.process == nil {
		return nil
	}
	if err := s.process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-s.exited
	s.process = nil
	return nil
}
