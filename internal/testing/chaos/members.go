package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/transport"
)

// startNode starts a node with a new name in a free seat. Names are not used again, so a removal
// that a fault has delayed cannot hit a newer member.
func (f *fleet) startNode() (*proc, error) {
	nodes := f.nodes()
	s := f.nodeSeats[slices.IndexFunc(f.nodeSeats, func(s *seat) bool {
		return !slices.ContainsFunc(nodes, func(p *proc) bool { return p.seat == s })
	})]
	f.serial++
	name := fmt.Sprintf("n%d", f.serial)
	p := &proc{
		seat:      s,
		joining:   f.serial > 1,
		api:       apiconnect.NewJobServiceClient(client.HTTP(f.dialer), f.dialer.URL(s.listen), client.Options()),
		elections: apiconnect.NewElectionServiceClient(client.HTTP(f.dialer), f.dialer.URL(s.listen), client.Options()),
	}
	return f.spawn(p, name, f.programs.path("coordd"), "serve", "--id", name,
		"--listen", s.listen, "--advertise", s.advertise,
		"--data", filepath.Join(f.cfg.Dir, name), "--tls-dir", f.tlsDir(transport.RoleNode))
}

func (f *fleet) grow(ctx context.Context) error {
	p, err := f.startNode()
	if err != nil {
		return err
	}
	err = eventually(ctx, p.Name+" to join", func(ctx context.Context) error {
		_, err := f.client.Cluster().Join(ctx, &api.ClusterJoinRequest{Address: p.advertise})
		return err
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	p.joining = false
	return err
}

func (f *fleet) shrink(ctx context.Context, p *proc) error {
	f.mu.Lock()
	p.leaving = true
	f.mu.Unlock()
	err := eventually(ctx, "the removal of "+p.Name, func(ctx context.Context) error {
		_, err := f.client.Cluster().Remove(ctx, &api.ClusterRemoveRequest{Id: p.Name})
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(f.retire(p), os.RemoveAll(filepath.Join(f.cfg.Dir, p.Name)))
}

// replace puts a new node in the place of an old one, by way of one voter more or one fewer.
func (f *fleet) replace(ctx context.Context, old *proc, growFirst bool) error {
	if growFirst {
		if err := f.grow(ctx); err != nil {
			return err
		}
		return f.shrink(ctx, old)
	}
	if err := f.shrink(ctx, old); err != nil {
		return err
	}
	return f.grow(ctx)
}

// healthy returns nil if exactly the fleet's nodes are members, and all vote and keep up.
func (f *fleet) healthy(ctx context.Context) error {
	status, err := f.client.Cluster().Status(ctx, &api.ClusterStatusRequest{})
	if err != nil {
		return err
	}
	if status.OwnView || len(status.Members) != f.voters ||
		slices.ContainsFunc(status.Members, func(m *api.MemberStatus) bool { return !m.Healthy || !m.Voter }) {
		return fmt.Errorf("the status is %v", status)
	}
	return nil
}
