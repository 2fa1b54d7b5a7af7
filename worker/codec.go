package worker

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
)

// Codec turns values into bytes and back, for keyed edges and for state. State outlives the code
// that wrote it, so a later revision's Decode must still read what an earlier Append wrote.
type Codec[T any] struct {
	// Append adds v's encoding to dst and returns the longer slice.
	Append func(dst []byte, v T) ([]byte, error)
	// Decode reads exactly what one Append added. It must neither change src nor keep it.
	Decode func(src []byte) (T, error)
}

// StringCodec stores a string as its bytes.
func StringCodec() Codec[string] {
	return Codec[string]{
		Append: func(dst []byte, v string) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(src []byte) (string, error) { return string(src), nil },
	}
}

// BytesCodec stores bytes as they are.
func BytesCodec() Codec[[]byte] {
	return Codec[[]byte]{
		Append: func(dst, v []byte) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(src []byte) ([]byte, error) { return bytes.Clone(src), nil },
	}
}

// Int64Codec stores an integer as a zig-zag varint.
func Int64Codec() Codec[int64] {
	return Codec[int64]{
		Append: func(dst []byte, v int64) ([]byte, error) { return binary.AppendVarint(dst, v), nil },
		Decode: func(src []byte) (int64, error) {
			v, n := binary.Varint(src)
			if n <= 0 || n != len(src) {
				return 0, errors.New("the bytes are not an int64; read them with the codec that wrote them")
			}
			return v, nil
		},
	}
}

// JSONCodec stores a value with encoding/json. It is the easiest codec and the slowest. It drops
// unexported fields, and replaces a string's bytes that are not UTF-8, which would change a key.
func JSONCodec[T any]() Codec[T] {
	return Codec[T]{
		Append: func(dst []byte, v T) ([]byte, error) {
			// A pointer finds the MarshalJSON methods of both kinds of receiver.
			b, err := json.Marshal(&v)
			return append(dst, b...), err
		},
		Decode: func(src []byte) (T, error) {
			var v T
			err := json.Unmarshal(src, &v)
			return v, err
		},
	}
}
