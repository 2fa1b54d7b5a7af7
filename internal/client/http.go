package client

import (
	"context"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/transport"
)

// ErrLeaderChanged, as the cause of a call's context, makes the call end as
// Unavailable.
var ErrLeaderChanged = errors.New("the leader changed")

// HTTP returns d's client, changed so that Connect reports a connection that broke
// as Unavailable. Left alone it says InvalidArgument or Internal when a node dies
// in the middle of a stream, and callers would give up.
func HTTP(d *transport.Dialer) *http.Client {
	client := *d.Client()
	client.Transport = unavailableTransport{client.Transport}
	return &client
}

type unavailableTransport struct{ next http.RoundTripper }

func (t unavailableTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(withWholeMessages(req))
	if err != nil {
		return nil, broken(req.Context(), err)
	}
	resp.Body = unavailableBody{resp.Body, req.Context()}
	return resp, nil
}

type unavailableBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b unavailableBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // only the bare value is a clean end
		err = broken(b.ctx, err)
	}
	return n, err
}

func broken(ctx context.Context, err error) error {
	switch {
	case errors.Is(context.Cause(ctx), ErrLeaderChanged):
		err = ErrLeaderChanged
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		// Not wrapped: Connect takes these for the end of a stream.
		err = errors.New("the connection was closed")
	}
	return connect.NewError(connect.CodeUnavailable, err)
}

// Message returns err's text without Connect's code in front.
func Message(err error) string { return Cause(err).Error() }

// Cause is Message for wrapping: it returns the error behind Connect's code.
func Cause(err error) error {
	if connectErr, ok := errors.AsType[*connect.Error](err); ok && connectErr.Message() != "" {
		return connectErr.Unwrap()
	}
	return err
}
