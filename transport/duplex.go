package transport

import (
	"context"
	"io"
	"net/http"
)

// duplexTransport ends a response when its request's context does. net/http
// overlooks the context while it waits for more of a streamed request body.
type duplexTransport struct{ *http.Transport }

func (t duplexTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.Transport.RoundTrip(req)
	if err != nil || req.Body == nil || req.Body == http.NoBody {
		return resp, err
	}
	body := resp.Body
	resp.Body = &duplexBody{
		ReadCloser: body,
		ctx:        req.Context(),
		stop:       context.AfterFunc(req.Context(), func() { _ = body.Close() }),
	}
	return resp, nil
}

type duplexBody struct {
	io.ReadCloser
	ctx  context.Context
	stop func() bool
}

func (b *duplexBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF && b.ctx.Err() != nil { //nolint:errorlint // only the bare value is a clean end
		err = b.ctx.Err()
	}
	return n, err
}

func (b *duplexBody) Close() error {
	b.stop()
	return b.ReadCloser.Close()
}
