package savepoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"
)

// maxElements bounds the elements of all lists together: a byte in the file can become a hundred in memory.
const maxElements = 1 << 21

// codec moves values between fields and bytes, in one direction. After its first error it reads zeros.
type codec struct {
	reading bool
	// data is what has been written, or what is left to read.
	data     []byte
	elements uint64
	err      error
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.data = nil
}

// number is an unsigned varint. A negative value is stored as its 64-bit two's complement.
func number[T ~int32 | ~int64 | ~uint32 | ~uint64](c *codec, v *T) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*v))
		return
	}
	raw, n := binary.Uvarint(c.data)
	if n <= 0 || uint64(T(raw)) != raw {
		c.fail(errors.New("a number is cut short or out of range"))
		return
	}
	*v, c.data = T(raw), c.data[n:]
}

func (c *codec) flag(v *bool) {
	var n uint64
	if *v {
		n = 1
	}
	if number(c, &n); n > 1 {
		c.fail(errors.New("a flag is neither 0 nor 1"))
	}
	*v = n == 1
}

// count is the length of something whose elements take at least a byte each.
func (c *codec) count(length int) uint64 {
	n := uint64(length)
	if number(c, &n); c.reading && n > uint64(len(c.data)) {
		c.fail(errors.New("a length reaches past its end"))
		return 0
	}
	return n
}

func (c *codec) bytes(v *[]byte) {
	if n := c.count(len(*v)); !c.reading {
		c.data = append(c.data, *v...)
	} else if n > 0 {
		*v, c.data = c.data[:n:n], c.data[n:]
	}
}

func (c *codec) text(v *string) {
	b := []byte(*v)
	if c.bytes(&b); !utf8.Valid(b) {
		c.fail(errors.New("a name is not UTF-8"))
	}
	*v = string(b)
}

func optional[T any](c *codec, v **T, fields func(*codec, *T)) {
	present := *v != nil
	if c.flag(&present); !present {
		return
	}
	if c.reading {
		*v = new(T)
	}
	fields(c, *v)
}

func list[T any](c *codec, v *[]T, element func(*codec, *T)) {
	n := c.count(len(*v))
	if c.elements += n; c.elements > maxElements {
		c.fail(fmt.Errorf("its lists have more than %d elements", maxElements))
	}
	for i := uint64(0); i < n && c.err == nil; i++ {
		if c.reading {
			*v = append(*v, *new(T))
		}
		element(c, &(*v)[i])
	}
}

func records[T any](c *codec, v *[]*T, fields func(*codec, *T)) {
	list(c, v, func(c *codec, record **T) {
		if *record == nil {
			*record = new(T)
		}
		fields(c, *record)
	})
}
