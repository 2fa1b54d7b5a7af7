package chaos

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/coordd/coordd/internal/wait"
)

// A process cannot be given a wall clock of its own, so the programs are built with a changed time.Now. It adds the
// seconds in a file, which the process has mapped into its memory. The monotonic clock is left alone, as by NTP.
const (
	readsClock = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	addsOffset = readsClock + "\tif offset != nil {\n\t\tsec += offset.Load()\n\t}\n"
	mapsOffset = `package time

import (
	"sync/atomic"
	"syscall"
	"unsafe"
)

var offset = func() *atomic.Int64 {
	path, _ := syscall.Getenv("COORDD_CHAOS_CLOCK")
	if path == "" {
		return nil
	}
	fd, _ := syscall.Open(path, syscall.O_RDONLY, 0)
	defer syscall.Close(fd)
	mapped, err := syscall.Mmap(fd, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	return (*atomic.Int64)(unsafe.Pointer(&mapped[0]))
}()
`
)

// longestJump keeps a round's jumps within the hour by which Kafka lets a record's time be ahead.
const longestJump = 10 * time.Minute

// writeClockOverlay returns a value for -overlay that makes those changes.
func writeClockOverlay(ctx context.Context, dir string) (string, error) {
	std, err := output(ctx, "go", "list", "-f", "{{.Dir}}", "time")
	if err != nil {
		return "", err
	}
	source, err := os.ReadFile(filepath.Join(std, "time.go"))
	if err != nil {
		return "", err
	}
	if !bytes.Contains(source, []byte(readsClock)) {
		return "", errors.New("this Go's time.Now is not the one that clocks.go changes")
	}
	replace, err := map[string]string{}, os.Mkdir(dir, 0o755)
	for name, content := range map[string][]byte{
		"time.go":   bytes.Replace(source, []byte(readsClock), []byte(addsOffset), 1),
		"offset.go": []byte(mapsOffset),
	} {
		replace[filepath.Join(std, name)] = filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace}) // Strings always have an encoding.
	path := filepath.Join(dir, "overlay.json")
	return path, errors.Join(err, os.WriteFile(path, overlay, 0o644))
}

// clocks sets the wall clock of each seat. Between jumps they all agree.
type clocks struct {
	// jumping is held through a jump.
	jumping sync.Mutex
	// ahead is how far the agreed time is ahead of the machine's.
	ahead time.Duration
}

func setClocks(seats []*seat, ahead time.Duration) (err error) {
	for _, s := range seats {
		f, openErr := os.OpenFile(s.clock, os.O_WRONLY|os.O_CREATE, 0o600)
		if openErr != nil {
			return openErr
		}
		_, writeErr := f.Write(binary.NativeEndian.AppendUint64(nil, uint64(ahead/time.Second)))
		err = errors.Join(err, writeErr, f.Close())
	}
	return err
}

// resetClocks sets all clocks back to the machine's. It is for the time between rounds.
func (f *fleet) resetClocks() error {
	f.clocks.ahead = 0
	return setClocks(f.seats(), 0)
}

// jump sets the victims' clocks forward or back. Afterwards the clocks that are behind jump forward, so that no timer
// is left far in the future.
func jump(direction int64) func(*strike) bool {
	return func(s *strike) bool {
		c := &s.fleet.clocks
		if !c.jumping.TryLock() {
			return false
		}
		defer c.jumping.Unlock()
		var seats []*seat
		for _, p := range s.victims {
			seats = append(seats, p.seat)
		}
		longest := pick(s.dice, []time.Duration{30 * time.Second, longestJump})
		by := time.Duration(direction) * between(s.dice, 2*time.Second, longest)
		err := setClocks(seats, c.ahead+by)
		_ = wait.Sleep(s.ctx, s.lasts)
		c.ahead += max(by, 0)
		if err = errors.Join(err, setClocks(s.fleet.seats(), c.ahead)); err != nil {
			s.fail(err)
		}
		return true
	}
}
