package leader

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
)

// ListSplits is not built yet.
func (s *Service) ListSplits(context.Context, *api.ListSplitsRequest) (*api.ListSplitsResponse, error) {
	return nil, connect.NewError(connect.CodeUnimplemented, errors.New("this node cannot list splits"))
}

// GetStack is not built yet.
func (s *Service) GetStack(context.Context, *api.GetStackRequest) (*api.GetStackResponse, error) {
	return nil, connect.NewError(connect.CodeUnimplemented, errors.New("this node cannot fetch stacks"))
}
