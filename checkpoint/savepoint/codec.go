package savepoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

var errTooManyElements = errors.New("its lists have too many elements")

// layout is one version of the payload.
type layout struct {
	number uint32
	// fields lists the payload's fields in order, and serves for both reading and writing.
	fields func(*codec, *api.Savepoint)
	// maxElements bounds the elements of all lists together: a byte in the file can become a hundred in memory.
	maxElements uint64
	// maxCommittables, if set, bounds the committables apart from the other elements. They take far less memory.
	maxCommittables uint64
}

func (l layout) encode(sp *api.Savepoint) ([]byte, error) {
	c := &codec{layout: l}
	// A copy, because the functions that both read and write assign to the fields.
	l.fields(c, proto.CloneOf(sp))
	return c.data, c.err
}

func (l layout) decode(payload []byte) (*api.Savepoint, error) {
	c, sp := &codec{layout: l, reading: true, data: payload}, &api.Savepoint{}
	if l.fields(c, sp); len(c.data) > 0 {
		c.fail(errors.New("bytes follow its last field"))
	}
	return sp, c.err
}

// codec moves values between fields and bytes, in one direction. After its first error it reads zeros.
type codec struct {
	layout  layout
	reading bool
	// data is what has been written, or what is left to read.
	data []byte
	// elements and items count toward the layout's maxElements and maxCommittables.
	elements, items uint64
	err             error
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

// list moves a list's length and elements. It adds the length to total, and fails if that passes limit.
func list[T any](c *codec, v *[]T, total *uint64, limit uint64, element func(*codec, *T)) {
	n := c.count(len(*v))
	if *total += n; *total > limit {
		c.fail(fmt.Errorf("%w: the limit is %d", errTooManyElements, limit))
	}
	if c.reading && c.err == nil && n > 0 {
		*v = make([]T, n)
	}
	for i := uint64(0); i < n && c.err == nil; i++ {
		element(c, &(*v)[i])
	}
	if c.err != nil {
		*v = nil // Later fields may walk the list, and its rest was never filled.
	}
}

func (c *codec) committables(v *[][]byte) {
	if limit := c.layout.maxCommittables; limit > 0 {
		list(c, v, &c.items, limit, (*codec).bytes)
	} else {
		list(c, v, &c.elements, c.layout.maxElements, (*codec).bytes)
	}
}

func records[T any](c *codec, v *[]*T, fields func(*codec, *T)) {
	list(c, v, &c.elements, c.layout.maxElements, func(c *codec, record **T) {
		if *record == nil {
			*record = new(T)
		}
		fields(c, *record)
	})
}
