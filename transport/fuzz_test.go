package transport

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

// playback is a connection whose other end has said all that it will.
type playback struct {
	net.Conn
	said io.Reader
}

func (p playback) Read(b []byte) (int, error)  { return p.said.Read(b) }
func (p playback) Write(b []byte) (int, error) { return len(b), nil }

// An upgraded stream starts right behind the answer, however much of it was read along with that.
func FuzzTheAnswerToAnUpgrade(f *testing.F) {
	f.Add([]byte("HTTP/1.1 101 Switching Protocols\r\nUpgrade: coordd\r\n\r\nfirst bytes\r\n\r\n"), uint8(60))
	f.Add([]byte("HTTP/1.1 403 Forbidden\r\nContent-Length: 99\r\n\r\nno"), uint8(0))
	f.Fuzz(func(t *testing.T, answer []byte, cut uint8) {
		at := min(int(cut), len(answer))
		conn := playback{said: io.MultiReader(bytes.NewReader(answer[:at]), bytes.NewReader(answer[at:]))}
		reader := bufio.NewReader(conn)
		_, err := requestUpgrade(conn, reader, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		if refused, ok := errors.AsType[*RefusedError](err); ok && len(refused.Body) > 4<<10 {
			t.Fatalf("the refusal quotes %d bytes", len(refused.Body))
		}
		if err != nil {
			return
		}
		rest, header := answer, []byte(nil)
		for line := []byte("start"); len(line) > 0; line = bytes.TrimSuffix(line, []byte("\r")) {
			line, rest, _ = bytes.Cut(rest, []byte("\n"))
			header = append(header, line...)
		}
		got, err := io.ReadAll(newStream(conn, reader))
		if err != nil || !bytes.Equal(got, rest) || !bytes.Contains(header, []byte("101")) {
			t.Fatalf("the stream is %q, %v; want %q", got, err, rest)
		}
	})
}
