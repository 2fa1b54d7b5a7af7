package input

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/coordd/coordd/internal/files/rows"
)

// packing is a kind of compression.
type packing struct {
	tool string
	open func(*bufio.Reader) (io.ReadCloser, error)
}

var packings = map[string]*packing{
	".gz":  {"gzip", openGzip},
	".zst": {"zstd", openZstd},
	".bz2": {"bzip2", openBzip2},
	".xz":  {"xz", openXZ},
}

func extension(name string) string { return strings.ToLower(path.Ext(name)) }

// packing returns how a file is to be unpacked, or nil. Without a format only gzip is, because jobs
// exist whose command unpacks the other kinds itself.
func (in *Input) packing(f File) *packing {
	c, ending := in.config, extension(in.name(f))
	if c.WholeFiles || c.Format == rows.Parquet || ending != ".gz" && c.Format == "" && !c.Follow {
		return nil
	}
	return packings[ending]
}

// TextName returns a file's name under the input, without the ending of a packing that reading undoes.
func (in *Input) TextName(f File) string {
	name := in.name(f)
	if in.packing(f) != nil {
		return strings.TrimSuffix(name, path.Ext(name))
	}
	return name
}

// What leaves the text before it intact, unlike other damage.
var (
	errCutShort = errors.New("it is cut short")
	errTrailing = errors.New("other bytes follow the compressed data")
)

func leavesTextIntact(err error) bool {
	return errors.Is(err, errCutShort) || errors.Is(err, errTrailing)
}

// unpacker tells a damaged file from a failed read.
type unpacker struct {
	packing *packing
	raw     errorKeeper
	text    io.ReadCloser
}

// errorKeeper remembers a read's error, which a decompressor may return in another shape.
type errorKeeper struct {
	io.ReadCloser
	err error
}

func (k *errorKeeper) Read(p []byte) (int, error) {
	n, err := k.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		k.err = err
	}
	return n, err
}

func (p *packing) unpack(raw io.ReadCloser) io.ReadCloser {
	return &unpacker{packing: p, raw: errorKeeper{ReadCloser: raw}}
}

func (u *unpacker) Read(p []byte) (int, error) {
	if u.text == nil {
		text, err := u.packing.open(bufio.NewReaderSize(&u.raw, 64<<10))
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return 0, u.explain(err)
		}
		u.text = text
	}
	n, err := u.text.Read(p)
	return n, u.explain(err)
}

func (u *unpacker) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case u.raw.err != nil:
		return u.raw.err
	case errors.Is(err, io.EOF):
		return io.EOF
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errCutShort
	}
	return fmt.Errorf("%w: %w; check it with %s -t", ErrDamaged, err, u.packing.tool)
}

func (u *unpacker) Close() error {
	if u.text != nil {
		_ = u.text.Close() // It repeats the last read's error.
	}
	return u.raw.Close()
}

// gzipMembers reads one member after another, so that it can accept the zeros with which tapes and some
// uploaders pad a file, as gzip does.
type gzipMembers struct {
	*gzip.Reader
	raw *bufio.Reader
}

func openGzip(raw *bufio.Reader) (io.ReadCloser, error) {
	z, err := gzip.NewReader(raw)
	if err != nil {
		return nil, err
	}
	z.Multistream(false)
	return gzipMembers{z, raw}, nil
}

func (g gzipMembers) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if next, _ := g.raw.Peek(2); !bytes.Equal(next, []byte{0x1f, 0x8b}) {
		return n, endOfPadding(g.raw)
	}
	err = g.Reset(g.raw)
	g.Multistream(false)
	return n, err
}

// endOfPadding returns io.EOF if only zeros are left.
func endOfPadding(raw *bufio.Reader) error {
	for {
		if c, err := raw.ReadByte(); err != nil {
			return err
		} else if c != 0 {
			return errTrailing
		}
	}
}

func openZstd(raw *bufio.Reader) (io.ReadCloser, error) {
	z, err := zstd.NewReader(raw, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return z.IOReadCloser(), nil
}

// bzip2Streams accepts zeros after the last stream, as bzip2 does.
type bzip2Streams struct {
	text io.Reader
	raw  *bufio.Reader
}

func openBzip2(raw *bufio.Reader) (io.ReadCloser, error) {
	return io.NopCloser(bzip2Streams{bzip2.NewReader(raw), raw}), nil
}

func (b bzip2Streams) Read(p []byte) (int, error) {
	n, err := b.text.Read(p)
	if errors.Is(err, bzip2.StructuralError("bad magic value in continuation file")) {
		_ = b.raw.UnreadByte() // The library has taken the first bytes of what follows.
		err = endOfPadding(b.raw)
	}
	return n, err
}

// xzStreams checks that a file ends with a stream's footer. The library takes one that is cut at the
// start of a block for complete.
type xzStreams struct {
	text io.Reader
	raw  *lastBytes
}

func openXZ(raw *bufio.Reader) (io.ReadCloser, error) {
	last := &lastBytes{r: raw}
	text, err := xz.NewReader(bufio.NewReader(last))
	return io.NopCloser(xzStreams{text, last}), err
}

func (x xzStreams) Read(p []byte) (int, error) {
	n, err := x.text.Read(p)
	if errors.Is(err, io.EOF) && string(x.raw.last[:]) != "YZ" {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// lastBytes remembers the last two bytes read that are not padding.
type lastBytes struct {
	r    io.Reader
	last [2]byte
}

func (l *lastBytes) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	data := bytes.TrimRight(p[:n], "\x00")
	for _, c := range data[max(len(data)-2, 0):] {
		l.last = [2]byte{l.last[1], c}
	}
	return n, err
}
