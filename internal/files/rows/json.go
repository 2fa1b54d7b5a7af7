package rows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// member is a key of a JSON object and its value, both as JSON text.
type member struct{ key, value []byte }

// splitObject appends the members of a clean JSON record. Decoding it into a map would lose the order of
// its keys, and all but one value of a repeated key.
func splitObject(members []member, record []byte) ([]member, error) {
	rest := bytes.TrimSpace(record)
	if len(rest) < 2 || rest[0] != '{' {
		return members, fmt.Errorf("%w: %s is not a JSON object, so it has no fields", ErrRecord, excerpt(record))
	}
	for rest = bytes.TrimSpace(rest[1 : len(rest)-1]); len(rest) > 0; {
		var m member
		m.key, rest = cutJSON(rest, ':')
		m.value, rest = cutJSON(rest, ',')
		if len(m.key) == 0 || len(m.value) == 0 {
			return members, fmt.Errorf("%w: %s is not JSON", ErrRecord, excerpt(record))
		}
		members = append(members, m)
	}
	return members, nil
}

// cutJSON cuts text at the first delimiter that is outside all strings, arrays and objects.
func cutJSON(text []byte, delimiter byte) (before, after []byte) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == delimiter && depth == 0:
			return bytes.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return bytes.TrimSpace(text), nil
}

// textOf returns what a JSON string holds, nothing for null, and any other value as it is written.
func textOf(value []byte) ([]byte, error) {
	switch {
	case isNull(value):
		return nil, nil
	case len(value) < 2 || value[0] != '"':
		return value, nil
	case bytes.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1], nil
	}
	var text string
	if err := json.Unmarshal(value, &text); err != nil {
		return nil, fmt.Errorf("%w: %v", ErrRecord, err)
	}
	// The decoder puts U+FFFD in place of half a surrogate pair, which would change the value silently.
	replacement := []byte(string(utf8.RuneError))
	if got := bytes.Count([]byte(text), replacement); got > 0 {
		// What follows an escaped backslash is no escape.
		escapes := bytes.ToLower(bytes.ReplaceAll(value, []byte(`\\`), []byte("  ")))
		if got > bytes.Count(value, replacement)+bytes.Count(escapes, []byte(`\ufffd`)) {
			return nil, fmt.Errorf("%w: the string %s has half of a surrogate pair", ErrRecord, excerpt(value))
		}
	}
	return []byte(text), nil
}

func isNull(value []byte) bool { return string(value) == "null" }

func jsonField(name string) func(record []byte) (string, bool, error) {
	var members []member
	return func(record []byte) (_ string, _ bool, err error) {
		if members, err = splitObject(members[:0], record); err != nil {
			return "", false, err
		}
		// Of a repeated key the last value counts, as in most JSON readers.
		for i := len(members) - 1; i >= 0; i-- {
			if key, _ := textOf(members[i].key); string(key) == name {
				text, err := textOf(members[i].value)
				return string(text), err == nil && !isNull(members[i].value), err
			}
		}
		return "", false, nil
	}
}

// appendJSONString appends UTF-8 text as a JSON string.
func appendJSONString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	done := 0
	for i, c := range text {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, done = append(dst, text[done:i]...), i+1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, `\n`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, text[done:]...), '"')
}

// isJSONNumber reports whether text is a number as JSON writes it. 007, +1 and 1. are not.
func isJSONNumber(text []byte) bool { return len(text) > 0 && NumberLength(text) == len(text) }
