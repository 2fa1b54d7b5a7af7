package table

import (
	"bytes"
	"errors"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/coordd/coordd/internal/files/rows"
)

var (
	errSyntax    = errors.New("the text is not valid JSON")
	errNotUTF8   = errors.New("the text is not UTF-8")
	errSurrogate = errors.New("the string has half of a surrogate pair")
)

// cursor reads JSON without making values of it, which is several times as fast as encoding/json. It also refuses
// text that that package would silently repair.
type cursor struct {
	text []byte
	at   int
	// unescaped holds the last string that had escapes.
	unescaped []byte
}

// peek moves past white space, and returns the next byte, or 0 at the end.
func (c *cursor) peek() byte {
	for ; c.at < len(c.text); c.at++ {
		if b := c.text[c.at]; b > ' ' || b != ' ' && b != '\n' && b != '\t' && b != '\r' {
			return b
		}
	}
	return 0
}

func (c *cursor) skip(b byte) bool {
	found := c.peek() == b
	if found {
		c.at++
	}
	return found
}

func (c *cursor) skipText(text []byte) bool {
	found := bytes.HasPrefix(c.text[c.at:], text)
	if found {
		c.at += len(text)
	}
	return found
}

func (c *cursor) end() error {
	if c.peek(); c.at < len(c.text) {
		return errSyntax
	}
	return nil
}

// more is called after an element, and reports whether another follows.
func (c *cursor) more(closing byte) (bool, error) {
	if b := c.peek(); b == ',' || b == closing {
		c.at++
		return b == ',', nil
	}
	return false, errSyntax
}

// plainInString marks the bytes that stand for themselves and are ASCII.
var plainInString = func() (plain [256]bool) {
	for b := ' '; b < utf8.RuneSelf; b++ {
		plain[b] = b != '"' && b != '\\'
	}
	return plain
}()

// str reads a string. The result is valid until the next call.
func (c *cursor) str() ([]byte, error) {
	if !c.skip('"') {
		return nil, errSyntax
	}
	rest := c.text[c.at:]
	for i, b := range rest {
		if plainInString[b] {
			continue
		}
		if c.at += i; b == '"' {
			c.at++
			return rest[:i], nil
		}
		return c.restOfString(rest[:i])
	}
	return nil, errSyntax
}

func (c *cursor) restOfString(start []byte) ([]byte, error) {
	out := append(c.unescaped[:0], start...)
	for c.at < len(c.text) && c.text[c.at] >= ' ' {
		b := c.text[c.at]
		switch c.at++; b {
		case '"':
			if c.unescaped = out; !utf8.Valid(out) {
				return nil, errNotUTF8
			}
			return out, nil
		case '\\':
			r, err := c.escape()
			if err != nil {
				return nil, err
			}
			out = utf8.AppendRune(out, r)
		default:
			out = append(out, b)
		}
	}
	return nil, errSyntax
}

// escape reads what follows a backslash.
func (c *cursor) escape() (rune, error) {
	if c.at < len(c.text) {
		if i := bytes.IndexByte([]byte(`"\/bfnrt`), c.text[c.at]); i >= 0 {
			c.at++
			return rune("\"\\/\b\f\n\r\t"[i]), nil
		}
	}
	r, err := c.codeUnit("u")
	if err != nil || !utf16.IsSurrogate(r) {
		return r, err
	}
	low, _ := c.codeUnit(`\u`)
	if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
		return 0, errSurrogate
	}
	return r, nil
}

func (c *cursor) codeUnit(prefix string) (rune, error) {
	if !c.skipText([]byte(prefix)) || c.at+4 > len(c.text) {
		return 0, errSyntax
	}
	unit, err := strconv.ParseUint(string(c.text[c.at:c.at+4]), 16, 16)
	if c.at += 4; err != nil {
		return 0, errSyntax
	}
	return rune(unit), nil
}

// key reads a key and its colon.
func (c *cursor) key() ([]byte, error) {
	key, err := c.str()
	if err == nil && !c.skip(':') {
		err = errSyntax
	}
	return key, err
}

// token is a kind of JSON value, as one bit of a set.
type token uint8

const (
	stringToken token = 1 << iota
	numberToken
	booleanToken
)

// scalar reads a string, a number, true or false.
func (c *cursor) scalar() ([]byte, token, error) {
	first, start := c.peek(), c.at
	switch {
	case first == '"':
		text, err := c.str()
		return text, stringToken, err
	case first == 't' && c.skipText([]byte("true")), first == 'f' && c.skipText([]byte("false")):
		return c.text[start:c.at], booleanToken, nil
	}
	if c.at += rows.NumberLength(c.text[start:]); c.at == start {
		return nil, 0, errSyntax
	}
	return c.text[start:c.at], numberToken, nil
}

// whiteSpace is all that JSON allows between values.
const whiteSpace = " \n\t\r"

// raw moves past any value, and returns its text, which it has not checked.
func (c *cursor) raw() []byte {
	c.peek()
	start, depth, inString := c.at, 0, false
	for ; c.at < len(c.text); c.at++ {
		switch b := c.text[c.at]; {
		case inString && b == '\\' && c.at+1 < len(c.text):
			c.at++
		case b == '"':
			inString = !inString
		case inString:
		case depth == 0 && (b == ',' || b == '}' || b == ']'):
			return bytes.TrimRight(c.text[start:c.at], whiteSpace)
		case b == '{' || b == '[':
			depth++
		case b == '}' || b == ']':
			depth--
		}
	}
	return bytes.TrimRight(c.text[start:], whiteSpace)
}

func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errNotUTF8
	} else if !rows.ValidJSON(text) {
		return errSyntax
	}
	return nil
}
