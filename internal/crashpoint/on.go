//go:build crashpoints

package crashpoint

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

// passesLeft is not changed after start-up; only its counters are.
var passesLeft = arm(os.Getenv("COORDD_CRASHPOINT"))

func arm(setting string) map[string]*atomic.Int64 {
	points := map[string]*atomic.Int64{}
	for _, point := range strings.FieldsFunc(setting, func(r rune) bool { return r == ',' }) {
		name, count, counted := strings.Cut(point, ":")
		if !counted {
			count = "1"
		}
		n, err := strconv.ParseInt(count, 10, 64)
		if err != nil || n < 1 {
			panic(fmt.Sprintf("COORDD_CRASHPOINT: %q is not NAME or NAME:N with N above 0", point))
		}
		points[name] = new(atomic.Int64)
		points[name].Store(n)
	}
	return points
}

// At marks a named point, and kills the process if this is the pass that was armed.
func At(name string) {
	if left := passesLeft[name]; (left == nil || left.Add(-1) != 0) && !claim(name) {
		return
	}
	fmt.Fprintln(os.Stderr, "crashpoint:", name)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {} // The signal may take a moment, and the next step must not run.
}
