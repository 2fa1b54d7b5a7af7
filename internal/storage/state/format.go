package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/statekind"
)

// ErrFormat is wrapped by the error for bytes that are intact by their checksum, and yet are not
// state that this version can read.
var ErrFormat = errors.New("unreadable state")

const (
	headerSize = 8
	timeSize   = 8

	// maxFileSize bounds the files that are read into memory, so that an offset fits 32 bits.
	maxFileSize = 1<<31 - 1
	maxEntry    = 1 << 30
)

// encoding is what the header of a piece's content says.
type encoding struct {
	magic   string
	version uint32
}

var (
	listEncoding = encoding{"CDLS", 1}
	mapEncoding  = encoding{"CDMP", 1}
	// In timedEncoding, each value starts with a time.
	timedEncoding = encoding{"CDMP", 2}
)

// encodingOf returns the encoding of a kind of Map.
func encodingOf(k statekind.Kind) encoding {
	if k == statekind.ExpiringMap || k == statekind.Timers {
		return timedEncoding
	}
	return mapEncoding
}

func (e encoding) header() []byte { return binary.BigEndian.AppendUint32([]byte(e.magic), e.version) }

// body checks the header and returns what follows it.
func (e encoding) body(data []byte) ([]byte, error) {
	if len(data) < headerSize || string(data[:len(e.magic)]) != e.magic {
		return nil, fmt.Errorf("%w: it does not start with %q", ErrFormat, e.magic)
	}
	if v := binary.BigEndian.Uint32(data[len(e.magic):]); v != e.version {
		return nil, fmt.Errorf(
			"%w: it has format version %d and this program reads version %d; use the release that wrote it, or a newer one",
			ErrFormat,
			v,
			e.version,
		)
	}
	return data[headerSize:], nil
}

// record is one change to a Map.
type record struct {
	key, value []byte
	deleted    bool
	// size is the length of the encoding, or 0 if the bytes were not a whole record.
	size int
}

func appendRecord(dst []byte, key string, value []byte, deleted bool) []byte {
	tag := uint64(len(key)) << 1
	if deleted {
		tag |= 1
	}
	dst = binary.AppendUvarint(dst, tag)
	dst = binary.AppendUvarint(dst, uint64(len(value)))
	return append(append(dst, key...), value...)
}

func parseRecord(b []byte) record {
	tag, n := binary.Uvarint(b)
	if n <= 0 {
		return record{}
	}
	valueSize, m := binary.Uvarint(b[n:])
	if m <= 0 {
		return record{}
	}
	keySize, rest := tag>>1, b[n+m:]
	if keySize > uint64(len(rest)) || valueSize > uint64(len(rest))-keySize {
		return record{}
	}
	end := int(keySize + valueSize)
	return record{key: rest[:keySize], value: rest[keySize:end:end], deleted: tag&1 == 1, size: n + m + end}
}

// appendTime adds Unix nanoseconds with the sign bit flipped, so that the bytes sort as the times do.
func appendTime(dst []byte, nanos int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(nanos)^1<<63)
}

// timeOf returns the time that a value starts with.
func timeOf(value []byte) int64 { return int64(binary.BigEndian.Uint64(value) ^ 1<<63) }

func checkName(state string) error {
	if state == "" || len(state) > api.MaxMetaSize || !utf8.ValidString(state) {
		return fmt.Errorf("state name %.140q is invalid: use 1 to %d bytes of UTF-8", state, api.MaxMetaSize)
	}
	return nil
}
