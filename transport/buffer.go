package transport

import (
	"bufio"
	"net"
)

// bufferingListener gives each connection a read buffer. The HTTP/2 server has none, and would make two system calls
// for each frame. TLS has its own.
type bufferingListener struct{ net.Listener }

func (l bufferingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &bufferedConn{conn, bufio.NewReader(conn)}, nil
}

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(b []byte) (int, error) { return c.reader.Read(b) }

// CloseWrite lets net/http end a refused HTTP/1.1 request so that the client can still read the refusal.
func (c *bufferedConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}
