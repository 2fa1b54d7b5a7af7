package transport

import (
	"net/http"
	"time"
)

const (
	dialTimeout      = 5 * time.Second
	handshakeTimeout = 10 * time.Second
	idleTimeout      = 90 * time.Second
	writeTimeout     = 30 * time.Second

	// A connection's window covers the windows of all its streams, so unread
	// streams can never use it up. A window is a limit, not an allocation, and a
	// dialer opens another connection for streams past maxStreams.
	streamWindow = 512 << 10
	maxStreams   = 2000
	connWindow   = streamWindow * (maxStreams + 1)
)

func http2Config() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams:          maxStreams,
		MaxReceiveBufferPerStream:     streamWindow,
		MaxReceiveBufferPerConnection: connWindow,
		// The sender holds a buffer of this size for each open stream.
		MaxReadFrameSize: 32 << 10,
		SendPingTimeout:  5 * time.Second,
		PingTimeout:      10 * time.Second,
		WriteByteTimeout: writeTimeout,
	}
}
