package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
)

func TestOnlyALongCopyShowsProgress(t *testing.T) {
	// copyFor returns what a copy of 1 KiB a second prints.
	copyFor := func(seconds uint64, terminal bool) string {
		var stderr strings.Builder
		cmd := &cobra.Command{}
		cmd.SetErr(&stderr)
		p := newProgress(cmd, "Copying")
		if terminal {
			p.every = progressRefresh
		}
		for done := range seconds {
			time.Sleep(time.Second)
			p.update((done+1)<<10, seconds<<10)
		}
		p.close()
		return stderr.String()
	}
	synctest.Test(t, func(t *testing.T) {
		if got := copyFor(4, false); got != "" {
			t.Errorf("a short copy printed %q", got)
		}
		if got := copyFor(12, false); got != "Copying: 5.0 KiB of 12 KiB\nCopying: 10 KiB of 12 KiB\n" {
			t.Errorf("a long copy printed %q", got)
		}
		if got := copyFor(4, true); !strings.Contains(got, "50%") || strings.Contains(got, "\n") {
			t.Errorf("on a terminal it printed %q", got)
		}
	})
}
