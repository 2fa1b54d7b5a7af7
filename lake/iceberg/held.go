package iceberg

import (
	"bytes"
	"io"

	"github.com/klauspost/compress/s2"
)

// chunkSize is about how many bytes of entries are compressed together.
const chunkSize = 256 << 10

// held is the entries of a subtask that are in no batch yet. They would be most of its memory, so they are compressed.
type held struct {
	sealed chunks
	// open has the entries that are in no chunk yet, and scratch is where they are compressed.
	open, scratch []byte
	// size counts the bytes before compression. changes is set if some entry does more than append.
	size    int
	changes bool
}

// add copies encoded entries.
func (h *held) add(encoded []byte) error {
	h.open, h.size = append(h.open, encoded...), h.size+len(encoded)
	if len(h.open) >= chunkSize {
		h.seal()
	}
	return eachEntry(encoded, func(e entry) error {
		h.changes = h.changes || e.kind != kindAppend
		return nil
	})
}

// seal returns all the entries.
func (h *held) seal() chunks {
	if len(h.open) > 0 {
		h.scratch = s2.Encode(h.scratch[:cap(h.scratch)], h.open)
		h.sealed, h.open = append(h.sealed, bytes.Clone(h.scratch)), h.open[:0]
	}
	return h.sealed
}

// chunks have whole entries each. They never change, so an upload can read them while records flow.
type chunks [][]byte

// each passes on the encoded entries of one chunk after the other. They are valid until visit returns.
func (c chunks) each(visit func(encoded []byte) error) (err error) {
	var encoded []byte
	for i := 0; i < len(c) && err == nil; i++ {
		if encoded, err = s2.Decode(encoded, c[i]); err == nil {
			err = visit(encoded)
		}
	}
	return err
}

func (c chunks) writeTo(dst io.Writer) error {
	return c.each(func(encoded []byte) error {
		_, err := dst.Write(encoded)
		return err
	})
}

// eachRow is a rowSource.
func (c chunks) eachRow(visit func(row []byte) error) error {
	return c.each(func(encoded []byte) error {
		return eachEntry(encoded, func(e entry) error { return visit(e.row) })
	})
}
