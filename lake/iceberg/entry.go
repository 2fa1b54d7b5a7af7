package iceberg

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

// An entry is what a record does to the table. Checkpoints and batches store entries, so their encoding must stay
// readable: the kind, and then the names and the row, each after its length as a big-endian uint32.
type entry struct {
	kind byte
	// names is an entryNames in JSON, for an upsert or a delete.
	names []byte
	// row is a JSON object. That of a delete has only the key.
	row []byte
}

const (
	kindAppend   = 'a'
	kindUpsert   = 'u'
	kindDelete   = 'd'
	kindTruncate = 't'
)

type entryNames struct {
	Key []string `json:"key"`
	// Unchanged are the columns that keep the values of the row that is replaced.
	Unchanged []string `json:"unchanged,omitempty"`
}

func (n entryNames) encode() []byte {
	text, _ := json.Marshal(n) // Strings always encode.
	return text
}

func (e entry) appendTo(b []byte) []byte {
	b = append(binary.BigEndian.AppendUint32(append(b, e.kind), uint32(len(e.names))), e.names...)
	return append(binary.BigEndian.AppendUint32(b, uint32(len(e.row))), e.row...)
}

// eachEntry decodes entries, which point into b.
func eachEntry(b []byte, visit func(entry) error) error {
	for len(b) > 0 {
		kind := b[0]
		b = b[1:]
		var parts [2][]byte
		for i := range parts {
			if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
				return errors.New("stored records are cut short")
			}
			end := 4 + binary.BigEndian.Uint32(b)
			parts[i], b = b[4:end], b[end:]
		}
		if err := visit(entry{kind, parts[0], parts[1]}); err != nil {
			return err
		}
	}
	return nil
}

func decodeEntries(b []byte) (entries []entry, err error) {
	err = eachEntry(b, func(e entry) error {
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

// object is a JSON object whose values keep their text, so that no number is rounded.
type object map[string]json.RawMessage

func parseObject(text []byte) (o object, _ error) {
	if json.Unmarshal(text, &o) != nil || o == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return o, nil
}

func (o object) names() []string { return slices.Sorted(maps.Keys(o)) }

func (o object) encode() []byte {
	b := []byte{'{'}
	for i, name := range o.names() {
		if i > 0 {
			b = append(b, ',')
		}
		quoted, _ := json.Marshal(name) // Strings always encode.
		b = append(append(append(b, quoted...), ':'), o[name]...)
	}
	return append(b, '}')
}

// pick returns those of the named fields that o has.
func (o object) pick(names []string) object {
	picked := make(object, len(names))
	for _, name := range names {
		if value, found := o[name]; found {
			picked[name] = value
		}
	}
	return picked
}

func isNull(value []byte) bool { return len(value) == 0 || bytes.Equal(value, []byte("null")) }
