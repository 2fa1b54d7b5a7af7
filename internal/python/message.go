package python

import (
	"math"
	"time"

	"github.com/coordd/coordd/connector"
)

// nilField is the size of a field that is None in Python.
const nilField = math.MaxUint32

// appendMessage encodes a record as a coordd.Message. python/coordd/_codec.py describes the bytes.
func appendMessage(dst []byte, r connector.Record) []byte {
	var micros int64
	if !r.Time.IsZero() {
		micros = r.Time.UnixMicro()
	}
	dst = appendField(appendField(le.AppendUint64(dst, uint64(micros)), r.Key), r.Value)
	for _, h := range r.Headers {
		dst = appendField(append(le.AppendUint32(dst, uint32(len(h.Name))), h.Name...), h.Value)
	}
	return dst
}

func appendField(dst, field []byte) []byte {
	if field == nil {
		return le.AppendUint32(dst, nilField)
	}
	return append(le.AppendUint32(dst, uint32(len(field))), field...)
}

// parseMessage returns a record that shares the memory of data.
func parseMessage(data []byte) (r connector.Record, err error) {
	if len(data) < 8 {
		return r, errMalformed
	}
	if micros := int64(le.Uint64(data)); micros != 0 {
		r.Time = time.UnixMicro(micros)
	}
	data = data[8:]
	field := func() (value []byte) {
		switch {
		case len(data) >= 4 && le.Uint32(data) == nilField:
			data = data[4:]
		case len(data) < 4 || int64(le.Uint32(data)) > int64(len(data)-4):
			data, err = nil, errMalformed
		default:
			end := 4 + int(le.Uint32(data))
			value, data = data[4:end:end], data[end:]
		}
		return value
	}
	r.Key, r.Value = field(), field()
	for len(data) > 0 {
		r.Headers = append(r.Headers, connector.Header{Name: string(field()), Value: field()})
	}
	return r, err
}
