package client

import (
	"encoding/binary"
	"io"
	"net/http"
)

// prefixSize is that of the flags and the length before each message of a Connect stream.
const prefixSize = 5

// withWholeMessages makes a Connect stream send each small message as one HTTP/2 frame. Connect writes the prefix and
// the message apart, and net/http makes a frame of each read of the body.
func withWholeMessages(req *http.Request) *http.Request {
	if req.ContentLength >= 0 || req.Header.Get("Content-Type") != "application/connect+proto" {
		return req
	}
	joined := *req
	joined.Body = &wholeMessages{ReadCloser: req.Body}
	return &joined
}

// wholeMessages returns a prefix together with the start of its message. It changes no byte.
type wholeMessages struct {
	io.ReadCloser
	prefix []byte // what has been read of the next one
	left   int64  // of the present message
}

func (m *wholeMessages) Read(p []byte) (n int, err error) {
	if m.left == 0 {
		n, err = m.ReadCloser.Read(p[:min(len(p), prefixSize-len(m.prefix))])
		if m.prefix = append(m.prefix, p[:n]...); len(m.prefix) == prefixSize {
			m.left, m.prefix = int64(binary.BigEndian.Uint32(m.prefix[1:])), m.prefix[:0]
		}
	}
	room := min(int64(len(p)-n), m.left)
	if err != nil || room == 0 {
		return n, err
	}
	more, err := m.ReadCloser.Read(p[n:][:room])
	m.left -= int64(more)
	return n + more, err
}
