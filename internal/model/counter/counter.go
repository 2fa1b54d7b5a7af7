// Package counter encodes a job's own counters as pieces of state, and sums those of a checkpoint.
//
// A subtask's share of a counter is a list piece of one element that has no content: the value is in the piece's
// meta. That form has three properties.
//
//   - The meta is always in the log, so a leader reads counters without the storage.
//   - A rescale gives each list element to exactly one subtask, so the sum stays the same.
//   - A worker that knows nothing of counters passes on a list that it has not opened, with its meta.
package counter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coordd/coordd/api"
)

const (
	// MaxPerOperator bounds an operator's counters, each of which is in every checkpoint's log entry.
	MaxPerOperator = 64

	namePrefix = "coordd.counter/"
	// metaPrefix is the mark of a list, and then a byte that no other list has. A uvarint follows it.
	metaPrefix = "l#"
)

var namePattern = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// CheckName checks a counter's name.
func CheckName(name string) error { return checkName("counter", name) }

// CheckGaugeName checks the name of one of a job's own gauges, which follows the same rule.
func CheckGaugeName(name string) error { return checkName("gauge", name) }

func checkName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%s name %.80q is invalid: use 1 to 64 of a-z, 0-9 and '_', starting with a letter",
			kind, name)
	}
	return nil
}

// Piece encodes a subtask's share of a counter.
func Piece(name string, value uint64) *api.Piece {
	return &api.Piece{Name: namePrefix + name, End: 1, Meta: binary.AppendUvarint([]byte(metaPrefix), value)}
}

// Is reports whether a piece holds a counter.
func Is(p *api.Piece) bool {
	_, _, ok := decode(p)
	return ok
}

func decode(p *api.Piece) (name string, value uint64, ok bool) {
	name, named := strings.CutPrefix(p.Name, namePrefix)
	encoded, marked := bytes.CutPrefix(p.Meta, []byte(metaPrefix))
	if !named || !marked || !namePattern.MatchString(name) {
		return "", 0, false
	}
	value, n := binary.Uvarint(encoded)
	return name, value, n > 0 && n == len(encoded)
}

// Split separates a subtask's pieces into its counters and its other state. After a rescale a subtask may have
// several shares of one counter, which Split adds up.
func Split(pieces []*api.Piece) (counts map[string]uint64, other []*api.Piece) {
	counts = map[string]uint64{}
	for _, p := range pieces {
		if name, value, ok := decode(p); ok {
			counts[name] += value
		} else {
			other = append(other, p)
		}
	}
	return counts, other
}

// Total is a counter's value over all subtasks of an operator.
type Total struct {
	Operator, Name string
	Value          uint64
}

// Sum returns the counters of a checkpoint, which may be nil, sorted by operator and name.
func Sum(c *api.Checkpoint) []Total {
	var totals []Total
	for _, op := range c.GetOperators() {
		counts := map[string]uint64{}
		for _, subtask := range op.Subtasks {
			for _, p := range subtask.GetPieces() {
				if name, value, ok := decode(p); ok {
					counts[name] += value
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			totals = append(totals, Total{op.Name, name, counts[name]})
		}
	}
	slices.SortStableFunc(totals, func(a, b Total) int { return cmp.Compare(a.Operator, b.Operator) })
	return totals
}
