package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/cluster"
	"github.com/coordd/coordd/internal/storage"
)

const probeTimeout = 20 * time.Second

// clusterService checks the storage before a cluster is bound to it for good.
type clusterService struct {
	apiconnect.ClusterServiceHandler
	node *cluster.Node
}

func (s clusterService) Init(ctx context.Context, req *api.ClusterInitRequest) (*api.ClusterInitResponse, error) {
	given := req.GetStorage()
	url, err := storage.Resolve(given)
	if err == nil && !filepath.IsAbs(given) && !strings.Contains(given, "://") {
		err = fmt.Errorf("the storage %q is a relative path: give an absolute one, or an s3:// URL", given)
	}
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	if s.node.Stats().ClusterID == "" {
		if err := probe(ctx, url); err != nil {
			return nil, connect.NewError(connect.CodeFailedPrecondition,
				fmt.Errorf("this node cannot use the storage %s, so no cluster was formed: %w", url, err))
		}
	}
	return s.ClusterServiceHandler.Init(ctx, &api.ClusterInitRequest{Storage: url})
}

// probe does each thing that a cluster will need to do there.
func probe(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	store, err := storage.Open(ctx, url)
	if err != nil {
		return err
	}
	key := "coordd-probe-" + rand.Text()
	file, err := storage.WriteFile(ctx, store, key, func(w io.Writer) error {
		_, err := io.WriteString(w, key)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(
		storage.CheckFile(ctx, store, file),
		store.List(ctx, key, func(storage.Info) error { return nil }),
		store.Delete(ctx, key),
	)
}

// initDev forms the cluster on the first start, and waits until it takes calls.
func (s *Server) initDev(data string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if s.node.Stats().ClusterID == "" {
		url, err := filepath.Abs(filepath.Join(data, "storage"))
		if err != nil {
			return err
		}
		if _, err := s.clusterService().Init(ctx, &api.ClusterInitRequest{Storage: url}); err != nil {
			return err
		}
	}
	_, _, err := s.node.Leader(ctx)
	return err
}

func (s *Server) clusterService() clusterService { return clusterService{s.node.Service(), s.node} }
