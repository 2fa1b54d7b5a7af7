package client

import (
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
)

// The frozen leader's last view still stands, and its successor has not answered this client.
func TestNoCallGoesToAFrozenLeaderOnceItIsReplaced(t *testing.T) {
	frozen, follower, successor := startNode(t, "a"), startNode(t, "b"), &testNode{id: "c", addr: deadAddr}
	frozen.see("c", 1, frozen, frozen, follower, successor)
	follower.see("c", 2, successor, frozen, follower, successor)
	c := newClient(t, "", frozen.addr, follower.addr, successor.addr)
	until(t, c, c.allAnswered)
	for turn := range 2 {
		until(t, c, func() bool { c.turn = turn; return true })
		r, err := c.route(t.Context(), apiconnect.ClusterServiceStatusProcedure, &api.ClusterStatusRequest{})
		if must(t, err); r.addr != follower.addr || r.linger != 0 {
			t.Errorf("the call goes to %s, and outlasts the leader by %v", r.addr, r.linger)
		}
	}
}
