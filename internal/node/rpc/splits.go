package rpc

import (
	"context"

	"github.com/coordd/coordd/api"
)

func (f *forwarder) ListSplits(ctx context.Context, req *api.ListSplitsRequest) (*api.ListSplitsResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.ListSplits, jobClient.ListSplits)
}

func (f *forwarder) GetStack(ctx context.Context, req *api.GetStackRequest) (*api.GetStackResponse, error) {
	return unary(ctx, f, req, f.cfg.Jobs.GetStack, jobClient.GetStack)
}
