// Package rows knows the text formats of records: lines, CSV, TSV and JSON lines. It does no I/O.
//
// Files spell the same records in many ways, so a [Cleaner] first rewrites each record in one clean
// form: UTF-8 that ends in LF, and for CSV with commas. All else works on a [Batch] of clean records.
// Lines are clean as they are, whatever bytes they hold.
//
// Start with Batch. scan.go finds where records end, clean.go and header.go read what people wrote,
// and convert.go goes from one format to another.
package rows

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strconv"
)

// Format is a kind of record. The zero Format acts as Lines.
type Format string

// The formats. TSV is CSV with tabs, as spreadsheets write it: it has quotes and no backslash escapes.
const (
	Lines Format = "lines"
	CSV   Format = "csv"
	TSV   Format = "tsv"
	JSONL Format = "jsonl"
)

// Parquet is a format of files only. No Batch has it: its rows travel as JSON lines.
const Parquet Format = "parquet"

// What can be wrong with text.
var (
	ErrEncoding  = errors.New("the text is not valid in its encoding")
	ErrRecord    = errors.New("malformed record")
	ErrHeader    = errors.New("the first row is not a header")
	ErrSeparator = errors.New("the separator is unclear")
	ErrColumns   = errors.New("the columns differ")
)

// ParseFormat returns the format of that name.
func ParseFormat(name string) (Format, error) {
	switch f := Format(name); f {
	case Lines, CSV, TSV, JSONL:
		return f, nil
	}
	return "", fmt.Errorf("%q is not a format; use lines, csv, tsv or jsonl", name)
}

// ParseFileFormat is ParseFormat for files, which may also be Parquet.
func ParseFileFormat(name string) (Format, error) {
	if _, err := ParseFormat(name); err != nil && Format(name) != Parquet {
		return "", fmt.Errorf("%q is not a format; use lines, csv, tsv, jsonl or parquet", name)
	}
	return Format(name), nil
}

// OfRecords returns the format of the records that are read from files of this format.
func (f Format) OfRecords() Format {
	if f == Parquet {
		return JSONL
	}
	return f
}

// IsLines reports whether records are lines of any bytes.
func (f Format) IsLines() bool { return f == Lines || f == "" }

// HasColumns reports whether records are rows of a table, which may have a header.
func (f Format) HasColumns() bool { return f == CSV || f == TSV }

// Extension returns the usual ending of a file's name, with its dot. Lines have none.
func (f Format) Extension() string {
	if f.IsLines() {
		return ""
	}
	return "." + string(f)
}

// Separator returns the byte between the fields of a clean record, or 0 if the format has no columns.
func (f Format) Separator() byte {
	switch f {
	case CSV:
		return ','
	case TSV:
		return '\t'
	}
	return 0
}

// Cut returns the first of some clean records, with its LF, and the others.
func (f Format) Cut(data []byte) (record, rest []byte) { return Cut(data, f.Separator()) }

// Batch is clean records of one format.
type Batch struct {
	Format Format
	// Header is the record that names the columns, or nil.
	Header []byte
	// Data is whole records, without the header.
	Data []byte
	// Unchecked marks JSON lines that are as their file has them, so they may be neither clean nor JSON. Whoever
	// parses them anyway is spared a pass. Anyone else, and whoever meets a fault in them, returns ErrUnchecked.
	Unchecked bool
}

// ErrUnchecked asks the source of unchecked records to check them and to pass them on again.
var ErrUnchecked = errors.New("the records have not been checked")

// RecordError says which record of a batch is at fault.
type RecordError struct {
	// Index counts from 0, without the header.
	Index int
	Err   error
}

func (e *RecordError) Error() string { return fmt.Sprintf("record %d: %v", e.Index+1, e.Err) }
func (e *RecordError) Unwrap() error { return e.Err }

// Records yields each record with its LF.
func (b Batch) Records() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for record, rest := b.Format.Cut(b.Data); len(record) > 0; record, rest = b.Format.Cut(rest) {
			if !yield(record) {
				return
			}
		}
	}
}

// Columns returns the names in the header, or nil if there is none.
func (b Batch) Columns() []string { return b.Format.Values(b.Header) }

// Values returns the fields of a clean record without their quotes, or nil if the format has no columns.
func (f Format) Values(record []byte) []string {
	if len(record) == 0 || !f.HasColumns() {
		return nil
	}
	fields, _ := splitFields(nil, trimLF(record), f.Separator()) // A clean record has no fault.
	return valuesOf(fields)
}

// Field returns a function, for one goroutine, that takes the named field from a record of the batch.
// ok is false if the field is missing or null. A JSON value that is not a string comes as its text.
// Without a header, the columns are named "1", "2" and so on.
func (b Batch) Field(name string) (func(record []byte) (value string, ok bool, err error), error) {
	if b.Format == JSONL {
		return jsonField(name), nil
	}
	index, err := b.columnIndex(name)
	if err != nil {
		return nil, err
	}
	var fields [][]byte
	return func(record []byte) (_ string, _ bool, err error) {
		fields, err = splitFields(fields[:0], trimLF(record), b.Format.Separator())
		if err != nil || index >= len(fields) {
			return "", false, err
		}
		return string(unquote(fields[index])), true, nil
	}, nil
}

func (b Batch) columnIndex(name string) (int, error) {
	if !b.Format.HasColumns() {
		return 0, fmt.Errorf("lines have no field %q", name)
	}
	if b.Header == nil {
		if n, err := strconv.Atoi(name); err == nil && n > 0 {
			return n - 1, nil
		}
		return 0, fmt.Errorf("there is no header, so the columns are named 1, 2 and so on, and not %q", name)
	}
	index := -1
	for i, column := range b.Columns() {
		if column == name && index >= 0 {
			return 0, fmt.Errorf("two columns are named %q", name)
		} else if column == name {
			index = i
		}
	}
	if index < 0 {
		return 0, fmt.Errorf("no column is named %q; the header is %s", name, excerpt(b.Header))
	}
	return index, nil
}

// Parse cleans and checks text that should be whole records, such as a command's output. If header is
// set and the format has columns, the first record is the header. A fault is a *RecordError.
func Parse(f Format, header bool, data []byte) (Batch, error) {
	b := Batch{Format: f}
	if f.IsLines() {
		if b.Data = data; len(data) > 0 && data[len(data)-1] != '\n' {
			b.Data = append(data[:len(data):len(data)], '\n')
		}
		return b, nil
	}
	c := Cleaner{Format: f, Separator: f.Separator()}
	b.Data = make([]byte, 0, len(data)+1)
	for index, rest := 0, bytes.TrimPrefix(data, []byte(BOM)); len(rest) > 0; {
		var record []byte
		record, rest = f.Cut(rest)
		clean, err := c.Append(b.Data, record)
		switch {
		case err != nil:
			return Batch{}, &RecordError{Index: index, Err: err}
		case len(clean) == len(b.Data):
		case header && f.HasColumns() && b.Header == nil:
			names := f.Values(clean)
			b.Header, c.Width = f.header(names), len(names)
		default:
			b.Data = clean
			index++
		}
	}
	return b, nil
}

func trimLF(record []byte) []byte { return bytes.TrimSuffix(record, []byte{'\n'}) }

// excerpt quotes the beginning of a record for a message.
func excerpt(record []byte) string {
	const most = 200
	if record = bytes.TrimRight(record, "\r\n"); len(record) > most {
		return strconv.Quote(string(record[:most])) + "..."
	}
	return strconv.Quote(string(record))
}
