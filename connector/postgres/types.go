package postgres

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// valueType says how values of a type map to JSON. Both the snapshot and the stream get values as PostgreSQL's text,
// so a row looks the same whichever of them delivers it.
type valueType struct {
	// base is the type under any domains, or for an array that of its elements.
	base  uint32
	array bool
	// unlimited is the type in SQL without domains, length or precision.
	unlimited string
	// modifier and dimensions are those that a domain gives its type, as a column's are.
	modifier   int32
	dimensions int
}

// typeCache looks types up in the catalog, once each. It is safe for concurrent use.
type typeCache struct{ known sync.Map }

func (c *typeCache) lookUp(ctx context.Context, db querier, oid uint32) (valueType, error) {
	if t, ok := c.known.Load(oid); ok {
		return t.(valueType), nil
	}
	t := valueType{base: oid}
	var under, element uint32
	var modifier int32
	var dimensions int
	// An array whose elements are not separated by commas, as those of box are not, stays text.
	err := db.QueryRow(ctx, `
		SELECT typbasetype, CASE WHEN typinput = 'array_in'::regproc AND typdelim = ',' THEN typelem ELSE 0 END,
			format_type(oid, -1), typtypmod, typndims
		FROM pg_type WHERE oid = $1`, oid).Scan(&under, &element, &t.unlimited, &modifier, &dimensions)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		// The type was dropped after the change was logged. Its values stay text.
		err = nil
	case under != 0:
		t, err = c.lookUp(ctx, db, under)
		t.modifier, t.dimensions = max(t.modifier, modifier), max(t.dimensions, dimensions)
	case element != 0:
		var inner valueType
		inner, err = c.lookUp(ctx, db, element)
		t.array = true
		// Elements of a domain over an array stay text.
		if !inner.array {
			t.base, t.unlimited, t.modifier = inner.base, inner.unlimited+"[]", inner.modifier
		}
	}
	if err == nil {
		c.known.Store(oid, t)
	}
	return t, err
}

// appendJSON adds a value, given as PostgreSQL's text, to dst. A nil value is NULL.
func (t valueType) appendJSON(dst, text []byte) []byte {
	switch {
	case text == nil:
		return append(dst, "null"...)
	case !t.array:
		return appendScalar(dst, t.base, text)
	case text[0] == '{':
		return appendArray(dst, t.base, text)
	default:
		// The array does not start at index 1, which a JSON array cannot say.
		return appendString(dst, text)
	}
}

func appendScalar(dst []byte, oid uint32, text []byte) []byte {
	switch oid {
	case pgtype.BoolOID:
		if text[0] == 't' {
			return append(dst, "true"...)
		}
		return append(dst, "false"...)
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID:
		// NaN and Infinity are no JSON numbers.
		if endsInDigit(text) {
			return append(dst, text...)
		}
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		// Infinity and years BC keep PostgreSQL's spelling.
		if day, clock, ok := bytes.Cut(text, []byte(" ")); ok && endsInDigit(text) {
			clock, utc := bytes.CutSuffix(clock, []byte("+00"))
			dst = append(append(append(append(dst, '"'), day...), 'T'), clock...)
			if utc {
				dst = append(dst, 'Z')
			}
			return append(dst, '"')
		}
	}
	return appendString(dst, text)
}

func endsInDigit(text []byte) bool { return text[len(text)-1]-'0' <= 9 }

// appendArray converts an array as the server writes it, such as {{1,NULL},{"a \"b\"",c}}.
func appendArray(dst []byte, element uint32, text []byte) []byte {
	var unquoted []byte
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '{':
			dst = append(dst, '[')
		case '}':
			dst = append(dst, ']')
		case ',':
			dst = append(dst, ',')
		case '"':
			unquoted = unquoted[:0]
			for i++; text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
				unquoted = append(unquoted, text[i])
			}
			dst = appendScalar(dst, element, unquoted)
		default:
			bare := text[i : i+bytes.IndexAny(text[i:], ",}")]
			if string(bare) == "NULL" {
				dst = append(dst, "null"...)
			} else {
				dst = appendScalar(dst, element, bare)
			}
			i += len(bare) - 1
		}
	}
	return dst
}

// appendString adds a JSON string. The server has checked that text is UTF-8. Unlike encoding/json, this allocates
// nothing, which matters because it runs for most values of most rows.
func appendString[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	copied := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, copied = append(dst, text[copied:i]...), i+1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, `\n`...)
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, text[copied:]...), '"')
}
