package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/coordd/coordd/api"
)

// SetList saves a copy of a list. A restored list stays as it is until it is read or set. From then
// on, it is empty in a checkpoint whose snapshot does not set it.
func (s *Snapshot) SetList(op *Operator, name string, elements [][]byte) error {
	if err := s.claim(op, name, op.listKind(name)); err != nil {
		return err
	}
	delete(op.restored, name)
	size := 0
	for _, e := range elements {
		size += binary.MaxVarintLen32 + len(e)
	}
	if size > maxFileSize-headerSize {
		return op.errorf(name, "the list has about %d bytes and the limit is 2 GiB; use a map or raw files", size)
	}
	if err := op.charge(name, int64(size)); err != nil || len(elements) == 0 {
		return err
	}
	data := make([]byte, 0, size)
	for _, e := range elements {
		data = append(binary.AppendUvarint(data, uint64(len(e))), e...)
	}
	s.blobs = append(s.blobs, &blob{
		id:     op.content(name, ""), // Upload hashes the content, outside the synchronous phase
		piece:  &api.Piece{Name: name, End: uint32(len(elements)), Meta: op.listMeta(name)},
		header: listEncoding.header(),
		parts:  [][]byte{data},
	})
	return nil
}

// List returns the restored elements of a list, which the caller may keep and change. Call it once.
func (op *Operator) List(ctx context.Context, name string) ([][]byte, error) {
	pieces, err := op.pieces(name, op.listKind(name))
	if err != nil {
		return nil, err
	}
	contents, err := readAll(ctx, pieces, op.read)
	if err != nil {
		return nil, op.errorf(name, "%w", err)
	}
	var elements [][]byte
	for i, p := range pieces {
		data := contents[i]
		if elements, err = appendElements(elements, data, p.Start, p.End); err != nil {
			return nil, op.errorf(name, "%s: %w", place(p), err)
		}
		if p.File != nil {
			op.keeper.restored(op.content(name, listID(data[headerSize:])), p.File)
		}
	}
	delete(op.restored, name)
	return elements, nil
}

// appendElements copies out the elements [start, end) of a list piece.
func appendElements(elements [][]byte, data []byte, start, end uint32) ([][]byte, error) {
	data, err := listEncoding.body(data)
	if err != nil {
		return nil, err
	}
	for i := range end {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data)-n) {
			return nil, fmt.Errorf("%w: it ends in element %d of %d", ErrFormat, i+1, end)
		}
		if i >= start {
			elements = append(elements, bytes.Clone(data[n:][:size]))
		}
		data = data[n:][size:]
	}
	return elements, nil
}

func listID(body []byte) string {
	sum := sha256.Sum256(body)
	return "l" + string(sum[:])
}
