package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
)

// ledger is a state machine that lists its commands, without their padding.
type ledger struct {
	mu       sync.Mutex
	lines    []string
	restores int
	// unreadable is a command that this ledger cannot read.
	unreadable string
	// gate, if set, holds up Restore until it is closed.
	gate chan struct{}
	// onApply, if set, is called before each command.
	onApply func(line string)
}

func padded(line string, size int) string { return line + strings.Repeat(" ", size-len(line)) }

func (l *ledger) Apply(cmd []byte) (any, error) {
	line := string(bytes.Clone(bytes.TrimRight(cmd, " ")))
	if l.onApply != nil {
		l.onApply(line)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if line == l.unreadable {
		return nil, errors.New("unknown command " + line)
	}
	l.lines = append(l.lines, line)
	return len(l.lines), nil
}

func (l *ledger) Snapshot() io.WriterTo {
	data, _ := json.Marshal(l.read())
	return bytes.NewReader(data)
}

func (l *ledger) Restore(r io.Reader) error {
	l.mu.Lock()
	l.restores++
	l.mu.Unlock()
	if l.gate != nil {
		<-l.gate
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = nil
	return json.NewDecoder(r).Decode(&l.lines)
}

func (l *ledger) read() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *ledger) restored() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.restores
}
