package sink

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/table"
)

// Packed records are the columns that Admit has filled anyway, so that staging need not parse the text again. They
// are lots, each of which is its size in lotHeader bytes, and then what table.Batch.Pack writes.
const lotHeader = 8

// Pack is Admit under Config.Packed. It returns the bytes to add in place of the records, which are valid until the
// next call. Records that are unchecked may be refused for just that, with a *rows.RecordError.
func (w *Writer) Pack(ctx context.Context, records rows.Batch) ([]byte, error) {
	p := w.parquet
	packs := p != nil && p.packs
	if records.Unchecked && (!packs || p.checked == nil) {
		// Such text must not be kept, and no schema must be inferred from it.
		return nil, &rows.RecordError{Err: rows.ErrUnchecked}
	} else if !packs {
		return records.Data, w.Admit(ctx, records)
	}
	p.packed = p.packed[:0]
	err := p.fill(ctx, records, func(lot *table.Batch) error {
		start := len(p.packed)
		p.packed = lot.Pack(append(p.packed, make([]byte, lotHeader)...))
		binary.LittleEndian.PutUint64(p.packed[start:], uint64(len(p.packed)-start-lotHeader))
		return nil
	})
	return p.packed, err
}

// unpack adds lots to a batch, and writes it out whenever it has the size of a row group.
func unpack(lots io.Reader, batch *table.Batch, file table.FileWriter) error {
	var header [lotHeader]byte
	var lot []byte
	for {
		if _, err := io.ReadFull(lots, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := int(binary.LittleEndian.Uint64(header[:]))
		lot = slices.Grow(lot[:0], size)[:size]
		if _, err := io.ReadFull(lots, lot); err != nil {
			return err
		}
		if batch.Unpack(lot); batch.Size() >= rowGroupSize {
			if err := file.WriteGroup(batch); err != nil {
				return err
			}
			batch.Reset()
		}
	}
}
