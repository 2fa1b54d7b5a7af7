package rpc

import (
	"math"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/transport"
)

const peerPrefix = "/" + apiconnect.MemberServiceName + "/"

// rank orders the roles: each may do all that those below it may.
var rank = map[transport.Role]int{transport.RoleWorker: 1, transport.RoleAdmin: 2, transport.RoleNode: 3}

var services = []string{
	apiconnect.ClusterServiceName,
	apiconnect.JobServiceName,
	apiconnect.WorkerServiceName,
	apiconnect.ElectionServiceName,
}

type route struct {
	least   transport.Role
	handler http.Handler
	duplex  bool // the request stays open
}

type routes struct {
	exact                     map[string]route
	peers, dashboard, unknown route
}

func newRoutes(cfg Config) routes {
	opts := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(api.MaxMessageSize),
		connect.WithSendMaxBytes(api.MaxMessageSize),
		// Compressing a frame takes longer than sending it.
		connect.WithCompressMinBytes(math.MaxInt),
	)
	forward := newForwarder(cfg)
	reflector := grpcreflect.NewStaticReflector(append([]string{grpchealth.HealthV1ServiceName}, services...)...)
	_, cluster := apiconnect.NewClusterServiceHandler(cfg.Cluster, opts)
	_, jobs := apiconnect.NewJobServiceHandler(forward, opts)
	_, workers := apiconnect.NewWorkerServiceHandler(forward, opts, withStrictJSON())
	_, elections := apiconnect.NewElectionServiceHandler(electionForwarder{forward}, opts, withStrictJSON())
	_, reflection := grpcreflect.NewHandlerV1(reflector, opts)
	_, oldReflection := grpcreflect.NewHandlerV1Alpha(reflector, opts)
	// Anyone may call this, so it reads next to nothing.
	_, health := grpchealth.NewHandler(readiness(cfg.Ready), connect.WithReadMaxBytes(1<<10))

	const (
		anyone = transport.RoleNone
		worker = transport.RoleWorker
		admin  = transport.RoleAdmin
		node   = transport.RoleNode
	)
	r := routes{
		peers:     route{least: node, handler: http.MaxBytesHandler(cfg.Peers, api.MaxMessageSize)},
		dashboard: route{least: admin, handler: cfg.Dashboard},
		unknown:   route{least: worker, handler: http.NotFoundHandler()},
	}
	r.exact = map[string]route{
		"/livez":                       {least: anyone, handler: readiness(func() error { return nil })},
		"/readyz":                      {least: anyone, handler: readiness(cfg.Ready)},
		"/grpc.health.v1.Health/Check": {least: anyone, handler: health},

		apiconnect.WorkerServiceAttachProcedure:        {least: worker, handler: workers, duplex: true},
		apiconnect.ClusterServiceWatchLeaderProcedure:  {least: worker, handler: cluster},
		apiconnect.JobServiceListJobsProcedure:         {least: worker, handler: jobs},
		apiconnect.JobServiceGetJobProcedure:           {least: worker, handler: jobs},
		apiconnect.JobServiceListCheckpointsProcedure:  {least: worker, handler: jobs},
		apiconnect.JobServiceGetCheckpointProcedure:    {least: worker, handler: jobs},
		apiconnect.JobServiceWatchCheckpointsProcedure: {least: worker, handler: jobs},

		apiconnect.JobServiceOperateProcedure:           {least: admin, handler: jobs},
		apiconnect.JobServiceDeleteJobProcedure:         {least: admin, handler: jobs},
		apiconnect.JobServiceRestoreJobProcedure:        {least: admin, handler: jobs},
		apiconnect.JobServiceRestartTaskProcedure:       {least: admin, handler: jobs},
		apiconnect.JobServiceGetStackProcedure:          {least: admin, handler: jobs},
		apiconnect.JobServiceListSplitsProcedure:        {least: admin, handler: jobs},
		apiconnect.JobServiceTriggerCheckpointProcedure: {least: admin, handler: jobs},
		apiconnect.JobServiceAuditStorageProcedure:      {least: admin, handler: jobs},
		apiconnect.ClusterServiceInitProcedure:          {least: admin, handler: cluster},
		apiconnect.ClusterServiceJoinProcedure:          {least: admin, handler: cluster},
		apiconnect.ClusterServiceStatusProcedure:        {least: admin, handler: cluster},
		apiconnect.ClusterServiceRemoveProcedure:        {least: admin, handler: cluster},
		apiconnect.ClusterServiceUpgradeProcedure:       {least: admin, handler: cluster},
		apiconnect.ClusterServiceTransferProcedure:      {least: admin, handler: cluster},

		apiconnect.ElectionServiceCampaignProcedure:        {least: worker, handler: elections},
		apiconnect.ElectionServiceRenewProcedure:           {least: worker, handler: elections},
		apiconnect.ElectionServiceResignProcedure:          {least: worker, handler: elections},
		apiconnect.ElectionServiceWatchAddressesProcedure:  {least: worker, handler: elections},
		apiconnect.ElectionServiceWriteProcedure:           {least: worker, handler: elections},
		apiconnect.ElectionServiceReadProcedure:            {least: worker, handler: elections},
		apiconnect.ElectionServiceListElectionsProcedure:   {least: worker, handler: elections},
		apiconnect.ElectionServiceGetElectionProcedure:     {least: worker, handler: elections},
		apiconnect.ElectionServiceDeleteElectionProcedure:  {least: admin, handler: elections},
		apiconnect.ElectionServiceRestoreElectionProcedure: {least: admin, handler: elections},

		"/metrics": {least: admin, handler: cfg.Metrics},
		"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": {
			least:   admin,
			handler: reflection,
			duplex:  true,
		},
		"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": {
			least:   admin,
			handler: oldReflection,
			duplex:  true,
		},
	}
	return r
}

// find matches the path as it is, uncleaned, which is also how the services do.
func (rs routes) find(r *http.Request) route {
	if route, ok := rs.exact[r.URL.Path]; ok {
		return route
	}
	switch {
	case strings.HasPrefix(r.URL.Path, peerPrefix):
		return rs.peers
	case rs.dashboard.handler != nil && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		return rs.dashboard
	default:
		return rs.unknown
	}
}
