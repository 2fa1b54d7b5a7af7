package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/coordd/coordd/internal/files/rows"
)

// opener opens a file's bytes, or its text, at an offset. Reading will stop at about end.
type opener func(offset, end int64) io.ReadCloser

// isSequential reports whether a file's text can only be reached by reading the file from its start.
func (in *Input) isSequential(f File) bool {
	return in.packing(f) != nil || in.encoding != nil && !isSingleByte(in.encoding)
}

// textOf returns an opener of the file's text, in which all offsets count. The text is unpacked, and
// decoded unless its encoding lets that wait until it is cut into records.
func (in *Input) textOf(f File, raw opener) opener {
	if !in.isSequential(f) {
		return raw
	}
	return func(offset, _ int64) io.ReadCloser {
		file := raw(0, noEnd)
		if packing := in.packing(f); packing != nil {
			file = packing.unpack(file)
		}
		text := &skipper{Reader: file, Closer: file, skip: offset}
		if in.encoding != nil && !isSingleByte(in.encoding) {
			text.Reader = transform.NewReader(file, unicode.BOMOverride(in.encoding.NewDecoder()))
		}
		return text
	}
}

// skipper drops the first bytes of a reader.
type skipper struct {
	io.Reader
	io.Closer
	skip int64
}

func (s *skipper) Read(p []byte) (int, error) {
	n, err := io.CopyN(io.Discard, s.Reader, s.skip)
	if s.skip -= n; err != nil {
		return 0, err
	}
	return s.Reader.Read(p)
}

// readRange returns up to n bytes from offset, also along with an error.
func (open opener) readRange(offset, n int64) ([]byte, error) {
	r := open(offset, offset+n)
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, n))
}

// preamble is what comes before a file's records.
type preamble struct {
	rows.Layout
	// start is where the records begin in the text.
	start int64
}

// readPreamble reads past the byte-order mark, the skipped lines and the header. For a growing file that
// does not have all of them yet, it returns rows.ErrShort.
func (in *Input) readPreamble(text opener, growing bool) (preamble, error) {
	if in.passesBytes() && in.config.SkipLines == 0 {
		return preamble{}, nil
	}
	for size := int64(min(64<<10, in.maxRecord)); ; size *= 4 {
		head, readErr := text.readRange(0, size)
		atEnd := int64(len(head)) < size
		whole := atEnd && (readErr == nil && !growing || errors.Is(readErr, errTrailing))
		if readErr != nil && !leavesTextIntact(readErr) {
			return preamble{}, readErr
		}
		p, err := in.parsePreamble(head, whole)
		switch {
		case !errors.Is(err, rows.ErrShort):
			return p, err
		case readErr != nil:
			return p, readErr
		case atEnd:
			return p, err
		case size >= int64(in.maxRecord):
			return p, fmt.Errorf("the header, with what is above it, is %w of %d MiB", ErrTooLong, in.maxRecord>>20)
		}
	}
}

func (in *Input) parsePreamble(head []byte, whole bool) (p preamble, err error) {
	c, rest := in.config, head
	if !in.passesBytes() {
		rest = bytes.TrimPrefix(head, []byte(rows.BOM))
	}
	switch {
	case len(rest) < len(head) && isSingleByte(in.encoding):
		return p, fmt.Errorf("%w: it starts with the mark of UTF-8, so it is not %s", ErrEncoding, c.Encoding)
	case hasUTF16Mark(head) && !in.passesBytes():
		return p, fmt.Errorf("%w: it starts with the mark of UTF-16", ErrEncoding)
	}
	for range c.SkipLines {
		var found bool
		if _, rest, found = bytes.Cut(rest, []byte{'\n'}); !found && !whole {
			return p, rows.ErrShort
		} else if !found {
			break
		}
	}
	if p.start = int64(len(head) - len(rest)); !c.Format.HasColumns() {
		return p, nil
	}
	if isSingleByte(in.encoding) {
		if rest, err = in.encoding.NewDecoder().Bytes(rest); err != nil {
			return p, err
		}
	}
	if p.Layout, err = c.Format.ReadLayout(rest, whole, c.separator(), !c.NoHeader); err != nil {
		return p, err
	}
	header := rest[:p.Start]
	if isSingleByte(in.encoding) {
		p.start += int64(utf8.RuneCount(header))
	} else {
		p.start += int64(len(header))
	}
	return p, in.checkDecoded(header)
}

func hasUTF16Mark(head []byte) bool {
	return bytes.HasPrefix(head, []byte{0xff, 0xfe}) || bytes.HasPrefix(head, []byte{0xfe, 0xff})
}

// passesBytes reports whether records are passed on just as the file has them.
func (in *Input) passesBytes() bool { return in.config.Format.IsLines() && in.config.Encoding == "" }

func (in *Input) offersUnchecked() bool {
	c := &in.config
	return c.Unchecked && c.Format == rows.JSONL && c.Encoding == "" && !c.Follow
}

// checkDecoded finds the U+FFFD that a decoder puts in place of bytes that are not valid.
func (in *Input) checkDecoded(text []byte) error {
	if in.config.Encoding != "" &&
		(!utf8.Valid(text) || in.encoding != nil && bytes.Contains(text, []byte(string(utf8.RuneError)))) {
		return fmt.Errorf("%w, %s", ErrEncoding, in.config.Encoding)
	}
	return nil
}

// blockMaker turns the chunks of one file into blocks.
type blockMaker struct {
	in *Input
	// template has the fields that all blocks of the file share.
	template Block
	cleaner  *rows.Cleaner
	decoder  *encoding.Decoder // for a single-byte encoding
	emit     func(Block) error

	data   []byte
	starts []int64
}

// newBlockMaker fails if the file does not have the job's columns.
func (in *Input) newBlockMaker(f File, p preamble, want columns, emit func(Block) error) (*blockMaker, error) {
	m := &blockMaker{in: in, template: in.newBlock(f), emit: emit}
	var err error
	if m.template.Header, m.cleaner, err = p.Cleaner(in.config.Format, want.Names); err != nil {
		return nil, fmt.Errorf("%w, compared with %s", err, want.From)
	}
	if isSingleByte(in.encoding) {
		m.decoder = in.encoding.NewDecoder()
	}
	return m, nil
}

func (in *Input) newBlock(f File) Block {
	return Block{
		Batch:    rows.Batch{Format: in.config.Format.OfRecords()},
		Name:     in.name(f),
		TextName: in.TextName(f),
		URL:      in.URL(f),
	}
}

// add emits a chunk as one block, unless bad records divide it.
func (m *blockMaker) add(c chunk) error {
	b := m.template
	b.Offset, b.next = c.offset, c.next
	switch {
	case c.data == nil:
		return m.reject(c, m.in.tooLong(c))
	case m.in.passesBytes():
		return m.emit(withLines(b, c))
	case m.in.offersUnchecked():
		offer := withLines(b, c)
		offer.Unchecked = true
		if err := m.emit(offer); !errors.Is(err, rows.ErrUnchecked) {
			return err
		}
	}
	m.data, m.starts = m.data[:0], m.starts[:0]
	record := chunk{next: c.offset}
	for rest := c.data; len(rest) > 0; {
		record.data, rest = rows.Cut(rest, m.cleaner.Separator)
		record.offset, record.next = record.next, record.next+int64(len(record.data))
		if cause := m.appendClean(record); cause != nil {
			if err := m.flush(record.offset); err != nil {
				return err
			}
			if err := m.reject(record, cause); err != nil || len(rest) == 0 {
				return err
			}
		}
	}
	if len(m.starts) == 0 {
		b.Offset = c.next
		return m.emit(b) // Empty rows move the position too.
	}
	return m.flush(c.next)
}

// withLines gives a block the lines of a chunk as they are.
func withLines(b Block, c chunk) Block {
	if b.Data = c.data; c.data[len(c.data)-1] != '\n' {
		b.Data = append(c.data, '\n') // Nothing follows in the cutter's buffer.
	}
	b.Count = bytes.Count(b.Data, []byte{'\n'})
	return b
}

func (m *blockMaker) appendClean(record chunk) (err error) {
	text, before := record.data, len(m.data)
	if m.decoder != nil {
		text, err = m.decoder.Bytes(text)
	}
	if err == nil {
		err = m.in.checkDecoded(text)
	}
	if err == nil {
		m.data, err = m.cleaner.Append(m.data, text)
	}
	if len(m.data) > before {
		m.starts = append(m.starts, record.offset)
	}
	return err
}

// flush emits the clean records that have gathered, if any.
func (m *blockMaker) flush(next int64) error {
	if len(m.starts) == 0 {
		return nil
	}
	b := m.template
	b.Data, b.Count, b.Offset, b.next, b.starts = m.data, len(m.starts), m.starts[0], next, m.starts
	m.data, m.starts = m.data[:0], m.starts[:0]
	return m.emit(b)
}

func (m *blockMaker) reject(record chunk, cause error) error {
	b := m.template
	b.Offset, b.next = record.offset, record.next
	b.Problem = &Problem{URL: b.URL, Offset: record.offset, End: record.next, Record: record.data, Err: cause}
	return m.emit(b)
}

func (in *Input) tooLong(c chunk) error {
	kind, hint := "line", "lines must end in LF"
	if in.config.Format.HasColumns() {
		kind, hint = "record", "a quote may be left open"
	}
	return fmt.Errorf("the %s has %d bytes, and is %w of %d MiB; %s",
		kind, c.next-c.offset, ErrTooLong, in.maxRecord>>20, hint)
}
