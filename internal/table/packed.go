package table

import (
	"encoding/binary"
	"math"
	"slices"
)

// Pack appends the batch's columns to dst, in a form that Unpack reads much faster than the records' text. The form is
// for scratch files of this process: it has no version, and Unpack trusts it.
func (b *Batch) Pack(dst []byte) []byte {
	dst = appendCount(dst, b.records)
	for _, c := range b.Columns {
		dst = appendCount(packLevels(packLevels(dst, c.Def), c.Rep), len(c.Ints))
		for _, value := range c.Ints {
			dst = binary.LittleEndian.AppendUint64(dst, uint64(value))
		}
		dst = appendCount(dst, len(c.Floats))
		for _, value := range c.Floats {
			dst = binary.LittleEndian.AppendUint64(dst, math.Float64bits(value))
		}
		dst = appendCount(dst, len(c.Ends))
		start := 0
		for _, end := range c.Ends {
			dst, start = appendCount(dst, end-start), end
		}
		dst = append(dst, c.Data...)
	}
	return dst
}

func appendCount(dst []byte, n int) []byte { return binary.AppendUvarint(dst, uint64(n)) }

// packLevels writes runs of equal levels, so that a column that few records have takes little room.
func packLevels(dst []byte, levels []int16) []byte {
	dst = appendCount(dst, len(levels))
	for start, end := 0, 0; start < len(levels); start = end {
		for end < len(levels) && levels[end] == levels[start] {
			end++
		}
		dst = appendCount(appendCount(dst, int(levels[start])), end-start)
	}
	return dst
}

// Unpack adds the records that Pack has written for a batch with the same schema.
func (b *Batch) Unpack(packed []byte) {
	in := unpacker{packed}
	records := in.count()
	b.records += records
	for _, c := range b.Columns {
		if c.Def, c.Rep = in.levels(c.Def), in.levels(c.Rep); c.MaxRep > 0 {
			c.records += records
		}
		for words := in.words(); len(words) > 0; words = words[8:] {
			c.Ints = append(withRoom(c.Ints, 1), int64(binary.LittleEndian.Uint64(words)))
		}
		for words := in.words(); len(words) > 0; words = words[8:] {
			c.Floats = append(withRoom(c.Floats, 1), math.Float64frombits(binary.LittleEndian.Uint64(words)))
		}
		values, end := in.count(), len(c.Data)
		for c.Ends = withRoom(c.Ends, values); values > 0; values-- {
			end += in.count()
			c.Ends = append(c.Ends, end)
		}
		size := end - len(c.Data)
		c.Data = append(withRoom(c.Data, size), in.take(size)...)
	}
}

// withRoom makes room for n more. append would grow a large slice by a quarter, and so copy it five times over.
func withRoom[T any](s []T, n int) []T {
	if n > cap(s)-len(s) {
		return slices.Grow(s, 3*len(s)/2+n)
	}
	return s
}

type unpacker struct{ rest []byte }

func (u *unpacker) take(n int) (taken []byte) {
	taken, u.rest = u.rest[:n], u.rest[n:]
	return taken
}

func (u *unpacker) count() int {
	n, size := binary.Uvarint(u.rest)
	u.rest = u.rest[size:]
	return int(n)
}

func (u *unpacker) words() []byte { return u.take(8 * u.count()) }

func (u *unpacker) levels(dst []int16) []int16 {
	count := u.count()
	dst = withRoom(dst, count)
	for end := len(dst) + count; len(dst) < end; {
		level := int16(u.count())
		for range u.count() {
			dst = append(dst, level)
		}
	}
	return dst
}
