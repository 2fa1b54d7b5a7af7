package python

import "bytes"

// The first byte of a column tells its layout. python/coordd/_columns.py describes them.
const (
	jsonArray  = '['
	lineFeeds  = 'L'
	withSizes  = 'S'
	jsonCodec  = "json"
	emptyState = "{}"
)

// column collects records for Python.
type column struct {
	layout byte
	// data has the layout's byte, and the records with their separators. Under withSizes it has only the records.
	data  []byte
	sizes []byte
	count int
}

// columnFor returns an empty column for records in the codec of that name.
func columnFor(codec string) column {
	if codec == jsonCodec {
		return column{layout: jsonArray}
	}
	return column{layout: withSizes}
}

// add copies a record. Under jsonArray it must be one JSON value, and under lineFeeds it must hold no line feed.
func (c *column) add(record []byte) {
	switch {
	case c.layout == withSizes:
		c.sizes = le.AppendUint32(c.sizes, uint32(len(record)))
	case c.count == 0:
		c.data = append(c.data, c.layout)
	case c.layout == jsonArray:
		c.data = append(c.data, ',')
	default:
		c.data = append(c.data, '\n')
	}
	c.data = append(c.data, record...)
	c.count++
}

// take returns the column's bytes, which are valid until the next add, and empties it.
func (c *column) take() []byte {
	data, count := c.data, c.count
	switch {
	case c.layout == jsonArray && count == 0:
		data = append(data, '[', ']')
	case c.layout == jsonArray:
		data = append(data, ']')
	case c.layout == withSizes || count == 0:
		data = append(append(le.AppendUint32([]byte{withSizes}, uint32(count)), c.sizes...), data...)
	}
	c.data, c.sizes, c.count = data[:0], c.sizes[:0], 0
	return data
}

// cut returns the records of a column that must have so many. They share its memory.
func cut(data []byte, count int) ([][]byte, error) {
	if len(data) == 0 || count < 0 || count > len(data) {
		return nil, errMalformed
	}
	records, whole := make([][]byte, 0, count), true
	switch rest := data[1:]; data[0] {
	case jsonArray:
		records, whole = cutJSON(records, rest)
	case lineFeeds:
		for line := range bytes.SplitSeq(rest, []byte{'\n'}) {
			records = append(records, line)
		}
	case withSizes:
		records, whole = cutSized(records, rest)
	default:
		whole = false
	}
	if !whole || len(records) != count {
		return nil, errMalformed
	}
	return records, nil
}

// cutJSON cuts what follows an array's opening bracket. Python's encoder wrote it, so it only tracks the nesting.
func cutJSON(records [][]byte, text []byte) (_ [][]byte, whole bool) {
	start, depth := 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			depth++
		case ']', '}':
			if depth--; depth < 0 {
				if i > 0 {
					records = append(records, text[start:i:i])
				}
				return records, i == len(text)-1
			}
		case ',':
			if depth == 0 {
				records, start = append(records, text[start:i:i]), i+1
			}
		}
	}
	return nil, false
}

func cutSized(records [][]byte, data []byte) (_ [][]byte, whole bool) {
	if len(data) < 4 || int64(le.Uint32(data)) > int64(len(data)/4-1) {
		return nil, false
	}
	end := 4 + 4*int(le.Uint32(data))
	sizes, data := data[4:end], data[end:]
	for ; len(sizes) > 0; sizes = sizes[4:] {
		size := le.Uint32(sizes)
		if int64(size) > int64(len(data)) {
			return nil, false
		}
		records, data = append(records, data[:size:size]), data[size:]
	}
	return records, len(data) == 0
}
