package python

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
)

const (
	maxFrame = 1 << 30
	// maxParts is above the two columns that each of a job's operators can take.
	maxParts = 1024
)

var errMalformed = errors.New("the Python process has sent something malformed")

// frame is a call or its reply. python/coordd/_wire.py describes its bytes.
type frame struct {
	id    uint32
	head  []byte
	parts [][]byte
}

var le = binary.LittleEndian

func writeFrame(w io.Writer, id uint32, head any, parts ...[]byte) error {
	buffers, err := encodeFrame(id, head, parts)
	if err == nil {
		_, err = buffers.WriteTo(w)
	}
	return err
}

func encodeFrame(id uint32, head any, parts [][]byte) (net.Buffers, error) {
	text, err := json.Marshal(head)
	if err != nil {
		return nil, err
	}
	start := le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, id), uint32(1+len(parts))), uint32(len(text)))
	total := len(text)
	for _, part := range parts {
		start, total = le.AppendUint32(start, uint32(len(part))), total+len(part)
	}
	if total > maxFrame {
		return nil, errors.New("a batch for Python has over 1 GiB")
	}
	return append(net.Buffers{append(start, text...)}, parts...), nil
}

// readFrame returns parts that share no memory with other frames, since a sink may keep records for long.
func readFrame(r io.Reader) (frame, error) {
	var start [8]byte
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return frame{}, err
	}
	count := le.Uint32(start[4:])
	if count == 0 || count > maxParts {
		return frame{}, errMalformed
	}
	sizes := make([]byte, 4*count)
	if _, err := io.ReadFull(r, sizes); err != nil {
		return frame{}, err
	}
	var total int64
	for i := range count {
		total += int64(le.Uint32(sizes[4*i:]))
	}
	if total > maxFrame {
		return frame{}, errMalformed
	}
	data := make([]byte, total)
	if _, err := io.ReadFull(r, data); err != nil {
		return frame{}, err
	}
	parts := make([][]byte, count)
	for i := range parts {
		size := le.Uint32(sizes[4*i:])
		parts[i], data = data[:size:size], data[size:]
	}
	return frame{id: le.Uint32(start[:]), head: parts[0], parts: parts[1:]}, nil
}
