package server_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/harness/embedded"
)

// flinkTest is a real cluster, and contenders that call it as the Flink plug-in does: JSON over HTTP/1.1.
type flinkTest struct {
	*testing.T
	*embedded.Cluster
	ctx context.Context
}

func startFlinkTest(t *testing.T) flinkTest {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	c := embedded.Start(ctx, t, embedded.Config{Nodes: 3})
	t.Cleanup(cancel)
	return flinkTest{t, c, ctx}
}

func (f flinkTest) via(address string) apiconnect.ElectionServiceClient {
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return apiconnect.NewElectionServiceClient(web, "http://"+address, connect.WithProtoJSON())
}

func (f flinkTest) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// node returns the index of the leader, or of a follower.
func (f flinkTest) node(leads bool) int {
	status, err := f.Client.Cluster().Status(f.ctx, &api.ClusterStatusRequest{})
	f.check(err)
	return slices.IndexFunc(f.Addrs, func(address string) bool {
		return leads == slices.ContainsFunc(status.Members, func(n *api.MemberStatus) bool {
			return n.Address == address && n.Id == status.Leader
		})
	})
}

type campaign struct {
	flinkTest
	id     string
	stream *connect.ServerStreamForClient[api.CampaignEvent]
	die    context.CancelFunc
	token  uint64
}

// campaign returns after the first event. The contender renews until it dies, unless its timeout is short.
func (f flinkTest) campaign(node int, id string, timeout time.Duration) *campaign {
	ctx, die := context.WithCancel(f.ctx)
	stream, err := f.via(f.Addrs[node]).Campaign(ctx, &api.CampaignRequest{
		Election: "flink", Contender: &api.Contender{Id: id, TimeoutMillis: uint32(timeout.Milliseconds())},
	})
	f.check(err)
	c := &campaign{flinkTest: f, id: id, stream: stream, die: die}
	f.Cleanup(die)
	c.next()
	return c
}

func (c *campaign) next() {
	c.Helper()
	if !c.stream.Receive() {
		c.Fatalf("the stream of %s ended: %v", c.id, c.stream.Err())
	}
	c.token = c.stream.Msg().Token
}

// await renews, and returns once the contender holds the election, or no longer does.
func (c *campaign) await(holds bool) {
	c.Helper()
	for (c.token != 0) != holds {
		if holds {
			_, err := c.Elections().Renew(c.ctx, &api.RenewRequest{Election: "flink", Contender: c.id})
			c.check(err)
		}
		c.next()
	}
}

func (c *campaign) write(token, sequence uint64, change *api.ElectionWrite_Change) api.ElectionOutcome_Kind {
	c.Helper()
	outcome, err := c.Elections().Write(c.ctx, &api.ElectionWrite{
		Election: "flink", Contender: c.id, Token: token, Sequence: sequence,
		Changes: []*api.ElectionWrite_Change{change},
	})
	c.check(err)
	return outcome.Kind
}

func put(key string, size int) *api.ElectionWrite_Change {
	record := &api.ElectionRecord{Key: key, Value: make([]byte, size), Job: "j", Checkpoint: &api.ExternalCheckpoint{}}
	return &api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_Put{Put: record}}
}

func (f flinkTest) keys() (keys []string) {
	read, err := f.Elections().Read(f.ctx, &api.ReadRecordsRequest{Election: "flink"})
	f.check(err)
	for _, r := range read.Records {
		keys = append(keys, r.Key)
	}
	return keys
}

func TestADeadHolderIsReplacedWithoutItsTimeout(t *testing.T) {
	f := startFlinkTest(t)
	first := f.campaign(f.node(true), "first", time.Hour)
	first.await(true)
	second := f.campaign(f.node(false), "second", time.Hour)
	if second.token != 0 || second.stream.Msg().LeaderAddress != f.Addrs[f.node(true)] {
		t.Fatalf("a standby behind a follower was told %v", second.stream.Msg())
	}
	watch, err := f.via(f.Addrs[f.node(false)]).WatchAddresses(f.ctx, &api.WatchAddressesRequest{Election: "flink"})
	f.check(err)
	awaitAddresses := func(n int) {
		for watch.Receive() && len(watch.Msg().Addresses) != n {
			continue
		}
		f.check(watch.Err())
	}
	address := &api.PublishedAddress{Component: "rest", Address: "http://first"}
	first.write(first.token, 1, &api.ElectionWrite_Change{Change: &api.ElectionWrite_Change_Publish{Publish: address}})
	awaitAddresses(1)
	first.write(first.token, 2, put("a", 1))

	first.die()
	second.await(true)
	awaitAddresses(0)
	if got := first.write(first.token, 3, put("b", 1)); got != api.ElectionOutcome_KIND_FENCED ||
		second.token <= first.token || !slices.Equal(f.keys(), []string{"a"}) {
		t.Errorf("the dead holder's write was %v; tokens %d then %d; keys %v", got, first.token, second.token, f.keys())
	}
}

func TestASilentHolderLosesAfterItsTimeout(t *testing.T) {
	f := startFlinkTest(t)
	silent := f.campaign(f.node(true), "silent", time.Second)
	silent.await(true)
	old := silent.token
	silent.await(false)
	if got := silent.write(old, 1, put("a", 1)); got != api.ElectionOutcome_KIND_FENCED {
		t.Errorf("a write after the timeout was %v", got)
	}
	if silent.await(true); silent.token <= old {
		t.Errorf("it won again with token %d after %d", silent.token, old)
	}
}

func TestAHolderKeepsItsTokenThroughCoorddsFailures(t *testing.T) {
	f := startFlinkTest(t)
	relay := f.node(false)
	holder := f.campaign(relay, "holder", time.Hour)
	holder.await(true)
	token := holder.token
	standby := f.campaign(f.node(true), "standby", time.Hour)

	// Two of the standby's repeated events span more than the grace that a dead holder gets.
	f.check(f.Nodes[relay].Close())
	for range 3 {
		if standby.next(); standby.token != 0 {
			t.Fatal("the standby won because a follower stopped")
		}
	}
	_, err := f.Client.Cluster().Transfer(f.ctx, &api.ClusterTransferRequest{})
	f.check(err)
	standby = f.campaign(f.node(true), "standby", time.Hour)
	for range 2 {
		standby.next()
	}
	if holder = f.campaign(f.node(true), "holder", time.Hour); holder.token != token || standby.token != 0 {
		t.Errorf("token %d became %d, and the standby has %d", token, holder.token, standby.token)
	}
}

func TestAnElectionIsDeletedOnlyWhenNobodyIsAttached(t *testing.T) {
	f := startFlinkTest(t)
	holder := f.campaign(f.node(true), "holder", time.Hour)
	holder.await(true)
	holder.write(holder.token, 1, put("a", 1))
	if got := holder.write(holder.token, 2, put("a", 1<<20+1)); got != api.ElectionOutcome_KIND_OVER_LIMIT {
		t.Errorf("a record over the limit was %v", got)
	}
	resp, err := http.Get(fmt.Sprintf("http://%s/metrics", f.Addrs[f.node(true)]))
	f.check(err)
	defer func() { _ = resp.Body.Close() }()
	page, err := io.ReadAll(resp.Body)
	f.check(err)
	for _, want := range []string{
		`coordd_flink_leader{flink_cluster="flink",job_manager="holder"} 1`,
		`coordd_flink_checkpoints{flink_cluster="flink"} 1`,
	} {
		if !strings.Contains(string(page), want) {
			t.Errorf("the metrics lack %s", want)
		}
	}

	request := &api.DeleteElectionRequest{Election: "flink", RequestId: "once"}
	if _, err := f.Elections().DeleteElection(f.ctx, request); connect.CodeOf(err) != connect.CodeFailedPrecondition {
		t.Errorf("deleting an election with a holder gave %v", err)
	}
	_, err = f.Elections().Resign(f.ctx, &api.ResignRequest{Election: "flink", Contender: "holder"})
	f.check(err)
	for holder.stream.Receive() {
		continue
	}
	if err := holder.stream.Err(); err != nil || len(f.keys()) != 1 {
		t.Errorf("a resignation ended the stream with %v, and left %v", err, f.keys())
	}
	for range 2 {
		_, err = f.Elections().DeleteElection(f.ctx, request)
		f.check(err)
	}
	if keys := f.keys(); keys != nil {
		t.Errorf("a deleted election has %v", keys)
	}
}
