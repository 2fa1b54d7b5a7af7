package rows

import (
	"fmt"
	"slices"
	"strconv"
)

// Converter rewrites batches in another format. It copies numbers as text, so they keep their digits, and
// it refuses a record rather than drop one of its values. It is for one goroutine.
type Converter struct {
	To Format

	out            []byte
	fields, values [][]byte
	members        []member
	// columns are the JSON keys seen so far, in order, and index gives their places.
	columns []string
	index   map[string]int
}

// maxColumns bounds a table made from JSON, where each new key widens every row.
const maxColumns = 1 << 14

// Convert returns the batch in the converter's format. The result is valid until the next call. A record
// that the format cannot hold is a *RecordError.
//
// From JSON, the header has every key that the converter has seen, so a later batch's may be longer.
func (c *Converter) Convert(b Batch) (Batch, error) {
	known := len(c.columns)
	var header []byte
	var convert func(record []byte) error
	var err error
	switch {
	case b.Format == c.To:
		return b, nil
	case c.To.IsLines():
		return Batch{Format: c.To, Data: b.Data}, nil
	case b.Format.IsLines():
		return Batch{}, fmt.Errorf("lines have no fields, so they cannot become %s", c.To)
	case b.Format == JSONL:
		if err = c.addColumns(b); len(c.columns) > 0 {
			header = c.To.header(c.columns)
		}
		convert = c.objectToRow
	case c.To == JSONL:
		convert, err = c.rowToObject(b)
	default:
		if b.Header != nil {
			header = c.To.header(b.Columns())
		}
		convert = func(record []byte) error { return c.rowToRow(record, b.Format.Separator()) }
	}
	if c.out = c.out[:0]; err == nil {
		err = b.each(convert)
	}
	if err != nil {
		// A record that is refused must not leave its keys in the header.
		for _, name := range c.columns[known:] {
			delete(c.index, name)
		}
		c.columns = c.columns[:known]
		return Batch{}, err
	}
	return Batch{Format: c.To, Header: header, Data: c.out}, nil
}

// each calls visit for every record, without its LF, until that fails.
func (b Batch) each(visit func(record []byte) error) error {
	index := 0
	for record := range b.Records() {
		if err := visit(trimLF(record)); err != nil {
			return &RecordError{Index: index, Err: err}
		}
		index++
	}
	return nil
}

func (c *Converter) rowToRow(record []byte, separator byte) (err error) {
	if c.fields, err = splitFields(c.fields[:0], record, separator); err != nil {
		return err
	}
	for i, field := range c.fields {
		c.fields[i] = unquote(field)
	}
	c.out = appendRecord(c.out, c.fields, c.To.Separator())
	return nil
}

func (c *Converter) rowToObject(b Batch) (func(record []byte) error, error) {
	var keys [][]byte // each with what comes before and after it
	addKey := func(name string) {
		opening := byte(',')
		if len(keys) == 0 {
			opening = '{'
		}
		keys = append(keys, append(appendJSONString([]byte{opening}, []byte(name)), ':'))
	}
	seen := map[string]bool{}
	for _, name := range b.Columns() {
		if seen[name] {
			return nil, fmt.Errorf("two columns are named %q, and a JSON object can hold only one of them", name)
		}
		seen[name] = true
		addKey(name)
	}
	separator := b.Format.Separator()
	return func(record []byte) (err error) {
		if c.fields, err = splitFields(c.fields[:0], record, separator); err != nil {
			return err
		}
		if b.Header != nil && len(c.fields) != len(keys) {
			return fmt.Errorf("%w: the header has %d fields, and it has %d", ErrRecord, len(keys), len(c.fields))
		}
		for len(keys) < len(c.fields) {
			addKey(strconv.Itoa(len(keys) + 1))
		}
		out := c.out
		for i, field := range c.fields {
			out = append(out, keys[i]...)
			if value := unquote(field); isJSONNumber(value) {
				out = append(out, value...)
			} else {
				out = appendJSONString(out, value)
			}
		}
		c.out = append(out, '}', '\n')
		return nil
	}, nil
}

// addColumns gives each new key of the batch a column.
func (c *Converter) addColumns(b Batch) error {
	if c.index == nil {
		c.index = map[string]int{}
	}
	return b.each(func(record []byte) (err error) {
		if c.members, err = splitObject(c.members[:0], record); err != nil {
			return err
		}
		for _, m := range c.members {
			key, err := textOf(m.key)
			if err != nil {
				return err
			}
			if _, known := c.index[string(key)]; known {
				continue
			}
			if len(c.columns) == maxColumns {
				return fmt.Errorf("%w: the key %s is beyond the limit of %d columns", ErrRecord, excerpt(key),
					maxColumns)
			}
			c.index[string(key)], c.columns = len(c.columns), append(c.columns, string(key))
		}
		return nil
	})
}

func (c *Converter) objectToRow(record []byte) (err error) {
	if len(c.columns) == 0 {
		return fmt.Errorf("%w: an object without keys cannot be the first row of a table", ErrRecord)
	}
	c.members, _ = splitObject(c.members[:0], record) // addColumns has checked the record and its keys.
	c.values = slices.Grow(c.values[:0], len(c.columns))[:len(c.columns)]
	clear(c.values)
	for _, m := range c.members {
		key, _ := textOf(m.key)
		value := &c.values[c.index[string(key)]]
		if *value != nil {
			return fmt.Errorf("%w: it has the key %s twice, and a row can hold only one", ErrRecord, excerpt(key))
		}
		if *value, err = textOf(m.value); err != nil {
			return err
		}
	}
	c.out = appendRecord(c.out, c.values, c.To.Separator())
	return nil
}
