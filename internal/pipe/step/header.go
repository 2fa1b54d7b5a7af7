package step

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coordd/coordd/internal/files/rows"
)

// HeaderSource says where a command's output gets its header, if its format has columns.
type HeaderSource string

// The sources of a header.
const (
	// HeaderAuto tells from the output's first record, and refuses to guess: see findHeader.
	HeaderAuto HeaderSource = ""
	// HeaderCommand is the output's first record.
	HeaderCommand HeaderSource = "command"
	// HeaderInput is the input's header, for a command that keeps the columns.
	HeaderInput HeaderSource = "input"
	// HeaderNone is for output without a header.
	HeaderNone HeaderSource = "none"
)

// ErrHeaderUnclear means that a command's first record may be a header or may be data.
var ErrHeaderUnclear = errors.New("cannot tell whether the command's output starts with a header")

// findHeader tells from the first record of a command's output where the header is. Data that is taken for a header
// would be lost, and a header that is taken for data would be repeated for each block, so it wants evidence for either.
func findHeader(input rows.Batch, writes rows.Format, first []byte) (HeaderSource, error) {
	values := writes.Values(first)
	switch {
	case slices.Equal(values, input.Columns()): // cat, or grep when the header matches
		return HeaderCommand, nil
	case writes == input.Format && countRecord(input, first) > 0: // grep, sort
		return HeaderInput, nil
	case namesAColumn(input, values): // cut, mlr
		return HeaderCommand, nil
	}
	return "", unclear(first)
}

func unclear(first []byte) error {
	return fmt.Errorf("%w: %.200q is neither a record of its input nor names one of the input's columns\n"+
		"Say which it is: --output-header command if it is a header, input if it is a row with the input's columns, "+
		"or none. If the command writes another format, give --command-format",
		ErrHeaderUnclear, bytes.TrimRight(first, "\r\n"))
}

// countRecord returns how often a batch holds the record.
func countRecord(b rows.Batch, record []byte) (n int) {
	if bytes.Contains(b.Data, record) {
		for other := range b.Records() {
			if bytes.Equal(other, record) {
				n++
			}
		}
	}
	return n
}

// namesAColumn reports whether one of the values is the name of a column of the input, in any letter case, and cannot
// have come from its records.
func namesAColumn(input rows.Batch, values []string) bool {
	columns := map[string]bool{}
	for _, name := range input.Columns() {
		columns[strings.ToLower(name)] = name != ""
	}
	var data []byte
	return slices.ContainsFunc(values, func(value string) bool {
		if value = strings.ToLower(value); !columns[value] {
			return false
		}
		if data == nil {
			data = bytes.ToLower(input.Data)
		}
		// A quote in a value is doubled only if the field is in quotes.
		separator, doubled := input.Format.Separator(), strings.ReplaceAll(value, `"`, `""`)
		return !holdsField(data, separator, value) && (doubled == value || !holdsField(data, separator, doubled))
	})
}

// holdsField reports whether the value stands in data between two separators, quotes or line breaks.
func holdsField(data []byte, separator byte, value string) bool {
	field := []byte(value)
	bounds := func(at int) bool {
		return at < 0 || at >= len(data) || data[at] == separator || data[at] == '"' || data[at] == '\n'
	}
	for from := 0; ; from++ {
		i := bytes.Index(data[from:], field)
		if i < 0 {
			return false
		}
		if from += i; bounds(from-1) && bounds(from+len(field)) {
			return true
		}
	}
}
