package server_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/cli/pki/pkitest"
	"github.com/coordd/coordd/transport"
)

// peerPath starts every route that only nodes may use.
const peerPath = "/coordd.v1.MemberService/"

// call sends one message that changes nothing to a method of any kind, and waits
// for the first answer. In gRPC they all look alike.
func call(ctx context.Context, c *http.Client, url string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := &wrapperspb.StringValue{}
	if strings.HasSuffix(url, "/Transfer") {
		request.Value = "nobody"
	}
	stream := connect.NewClient[wrapperspb.StringValue, emptypb.Empty](c, url, connect.WithGRPC()).CallBidiStream(ctx)
	_ = stream.Send(request) // Receive tells why
	_ = stream.CloseRequest()
	_, err := stream.Receive()
	cancel()
	_ = stream.CloseResponse()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// procedures returns every method in the schema, so that a new one cannot be left out.
func procedures() (all []string) {
	protoregistry.GlobalFiles.RangeFilesByPackage("coordd.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				all = append(all, "/"+string(service.FullName())+"/"+string(service.Methods().Get(j).Name()))
			}
		}
		return true
	})
	return append(all, "/grpc.health.v1.Health/Check", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
		"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
}

// allowed restates the table of roles in docs/security.md.
func allowed(role transport.Role, path string) bool {
	open := []string{"livez", "readyz", "Check"}
	switch name := filepath.Base(path); role {
	case transport.RoleNode:
		return true
	case transport.RoleAdmin:
		return !strings.HasPrefix(path, peerPath)
	case transport.RoleWorker:
		return slices.Contains(
			append(open, "Attach", "WatchLeader", "ListJobs", "GetJob", "ListCheckpoints", "GetCheckpoint",
				"WatchCheckpoints",
				"Campaign", "Renew", "Resign", "WatchAddresses", "Write", "Read", "ListElections", "GetElection"),
			name,
		)
	default:
		return slices.Contains(open, name)
	}
}

// claiming adds the header with which a node marks a forwarded call.
type claiming struct{ next http.RoundTripper }

func (c claiming) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Coordd-Forwarded", "1")
	return c.next.RoundTrip(r)
}

func TestEveryRouteAgainstEveryRoleOnLeaderAndFollower(t *testing.T) {
	ca := pkitest.New(t)
	nodes := startCluster(t, ca.Issue(t, transport.RoleAdmin), ca.Issue(t, transport.RoleNode),
		ca.Issue(t, transport.RoleNode))
	anonymous := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true}
	defer anonymous.CloseIdleConnections()
	if len(procedures()) < 20 {
		t.Fatalf("found only %v", procedures())
	}

	for _, role := range []transport.Role{
		transport.RoleNone,
		transport.RoleWorker,
		transport.RoleAdmin,
		transport.RoleNode,
	} {
		c, refusal, status := &http.Client{Transport: anonymous}, connect.CodeUnauthenticated, http.StatusUnauthorized
		if role != transport.RoleNone {
			c, refusal, status = dial(t, ca.Issue(t, role)).Client(), connect.CodePermissionDenied, http.StatusForbidden
		}
		for i, node := range nodes {
			base := "https://" + node.Addr()
			for _, path := range procedures() {
				err := call(testContext(t), c, base+path)
				switch code := connect.CodeOf(err); {
				case !allowed(role, path):
					claimed := call(testContext(t), &http.Client{Transport: claiming{c.Transport}}, base+path)
					if code != refusal || connect.CodeOf(claimed) != refusal {
						t.Errorf("%q at n%d got through to %s: %v; as forwarded: %v", role, i+1, path, err, claimed)
					}
				case code == refusal,
					code == connect.CodeUnimplemented && !strings.Contains(path, "reflection"),
					code == connect.CodeDeadlineExceeded,
					code == connect.CodeUnavailable && strings.Contains(path, "JobService"):
					t.Errorf("%q at n%d did not reach %s: %v", role, i+1, path, err)
				}
			}
			for _, path := range []string{"/livez", "/readyz", "/metrics", peerPath + "Link"} {
				code, body := get(t, c, base+path)
				if allowed(role, path) == (code == status) || code == http.StatusNotFound {
					t.Errorf("%q at n%d, %s: %d %.200s", role, i+1, path, code, body)
				}
			}
			for _, path := range []string{
				"/",
				"/livez/../metrics",
				"//metrics",
				"/coordd.v1.JobService/GetJob/../DeleteJob",
			} {
				code, _ := get(t, c, base+path)
				if !allowed(role, "/") && code != status && code != http.StatusNotFound {
					t.Errorf("%q at n%d, %s: %d", role, i+1, path, code)
				}
			}
		}
	}
}

func TestOnlyANodeMayOpenARaftStream(t *testing.T) {
	ca := pkitest.New(t)
	node := startCluster(t, ca.Issue(t, transport.RoleAdmin), ca.Issue(t, transport.RoleNode))[0]
	for _, role := range []transport.Role{transport.RoleWorker, transport.RoleAdmin} {
		_, _, err := dial(t, ca.Issue(t, role)).Upgrade(testContext(t), node.Addr(), peerPath+"Link", nil)
		refused, ok := errors.AsType[*transport.RefusedError](err)
		if !ok || !strings.Contains(refused.Body, "the role node") {
			t.Errorf("%s: %v", role, err)
		}
	}
}

func TestAuthorityIsReplacedUnderARunningCluster(t *testing.T) {
	oldCA, newCA := pkitest.New(t), pkitest.New(t)
	admin := oldCA.Issue(t, transport.RoleAdmin)
	dirs := []string{
		oldCA.Issue(t, transport.RoleNode),
		oldCA.Issue(t, transport.RoleNode),
		oldCA.Issue(t, transport.RoleNode),
	}
	nodes := startCluster(t, admin, dirs...)
	put := func(dir, name string, from ...string) {
		var content []byte
		for _, source := range from {
			data, err := os.ReadFile(filepath.Join(source, name))
			must(t, err)
			content = append(content, data...)
		}
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	listThroughEach := func() {
		t.Helper()
		for _, node := range nodes {
			d := dial(t, admin)
			must(t, call(testContext(t), d.Client(), d.URL(node.Addr())+"/coordd.v1.JobService/ListJobs"))
		}
	}
	all := append([]string{admin}, dirs...)

	for _, dir := range all {
		put(dir, "ca.crt", string(oldCA), string(newCA))
	}
	listThroughEach()
	put(dirs[0], "tls.crt") // empty
	listThroughEach()
	for i, dir := range all {
		role := transport.RoleNode
		if i == 0 {
			role = transport.RoleAdmin
		}
		issued := newCA.Issue(t, role)
		put(dir, "tls.key", issued)
		put(dir, "tls.crt", issued)
		listThroughEach()
	}
	for _, dir := range all {
		put(dir, "ca.crt", string(newCA))
	}
	listThroughEach()

	// A new leader has to open new Raft connections.
	_, err := connectTo(t, admin,
		nodes[0].Addr()).Cluster().Transfer(testContext(t), &api.ClusterTransferRequest{Id: "n2"})
	must(t, err)
	_, err = connectTo(t, admin, nodes[1].Addr()).Jobs().ListJobs(testContext(t), &api.ListJobsRequest{})
	must(t, err)

	stale := oldCA.Issue(t, transport.RoleAdmin)
	put(stale, "ca.crt", string(oldCA), string(newCA))
	err = call(testContext(t), dial(t, stale).Client(), "https://"+nodes[0].Addr()+"/coordd.v1.JobService/ListJobs")
	if err == nil {
		t.Error("the old authority's admin still gets in")
	}
}
