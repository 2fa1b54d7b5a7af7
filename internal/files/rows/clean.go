package rows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// BOM is the byte-order mark in UTF-8.
const BOM = "\ufeff"

// Cleaner checks the records of one file, and rewrites them in the clean form. It is for one goroutine.
type Cleaner struct {
	Format Format
	// Separator is the file's own, or 0 if the format has no columns.
	Separator byte
	// Width is how many fields a record must have. Zero allows any number.
	Width int
	// Order, if set, gives for each field of the clean record its index in the file's record.
	Order []int

	// padded and spare are those of the file's Layout.
	padded, spare  bool
	fields, values [][]byte
}

// Append appends the clean form of one record. It appends nothing for an empty row, and after an error.
func (c *Cleaner) Append(dst, record []byte) ([]byte, error) {
	record = trimLF(record)
	if c.Format.IsLines() {
		return append(append(dst, record...), '\n'), nil
	}
	if c.Format == JSONL {
		// Files that were joined with cat have a mark in the middle.
		record = bytes.TrimPrefix(record, []byte(BOM))
	}
	record = bytes.TrimRight(record, "\r")
	switch {
	case isEmptyRow(record, c.Separator):
		return dst, nil
	case !utf8.Valid(record):
		return dst, fmt.Errorf("%w: %s is not UTF-8", ErrEncoding, excerpt(record))
	case c.Format.HasColumns():
		return c.appendRow(dst, record)
	case !ValidJSON(record):
		return dst, fmt.Errorf("%w: the line is not one JSON value: %v", ErrRecord, json.Unmarshal(record, new(any)))
	}
	return append(append(dst, record...), '\n'), nil
}

func (c *Cleaner) appendRow(dst, record []byte) (_ []byte, err error) {
	separator := c.Format.Separator()
	asItIs := c.Separator == separator && c.Order == nil && !c.padded && !c.spare
	var width int
	if asItIs && bytes.IndexByte(record, '"') < 0 {
		width = bytes.Count(record, []byte{separator}) + 1
	} else {
		record = withoutCR(record)
		if c.fields, err = splitFields(c.fields[:0], record, c.Separator); err != nil {
			return dst, err
		}
		for c.spare && len(c.fields) > c.Width && len(unquote(withoutPadding(c.fields[len(c.fields)-1]))) == 0 {
			c.fields = c.fields[:len(c.fields)-1]
		}
		width = len(c.fields)
	}
	if c.Width > 0 && width != c.Width {
		return dst, fmt.Errorf("%w: the header has %d fields, and it has %d", ErrRecord, c.Width, width)
	}
	if asItIs {
		return append(append(dst, record...), '\n'), nil
	}
	c.values = c.values[:0]
	for i := range c.fields {
		if c.Order != nil {
			i = c.Order[i]
		}
		field := c.fields[i]
		if c.padded {
			field = withoutPadding(field)
		}
		c.values = append(c.values, unquote(field))
	}
	return appendRecord(dst, c.values, separator), nil
}

func withoutPadding(field []byte) []byte { return bytes.TrimLeft(field, " ") }

// withoutCR turns the line breaks inside quotes into LF, as a file's other line breaks are.
func withoutCR(record []byte) []byte {
	if bytes.IndexByte(record, '\r') < 0 {
		return record
	}
	var clean []byte
	for line := range bytes.Lines(record) {
		if text, ended := bytes.CutSuffix(line, []byte{'\n'}); ended {
			clean = append(append(clean, bytes.TrimRight(text, "\r")...), '\n')
		} else {
			clean = append(clean, line...)
		}
	}
	return clean
}
