package dashboard

import (
	"net"
	"net/http"
	"net/url"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api/apiconnect"
)

// Relay serves the page on loopback, for a browser that has no certificate. It lends out the
// clients' credentials, so it passes on the page's reads and nothing else.
func Relay(
	cluster apiconnect.ClusterServiceClient,
	jobs apiconnect.JobServiceClient,
	elections apiconnect.ElectionServiceClient,
) http.Handler {
	const (
		status     = apiconnect.ClusterServiceStatusProcedure
		list       = apiconnect.JobServiceListJobsProcedure
		job        = apiconnect.JobServiceGetJobProcedure
		checkpoint = apiconnect.JobServiceGetCheckpointProcedure
		flinkList  = apiconnect.ElectionServiceListElectionsProcedure
		flink      = apiconnect.ElectionServiceGetElectionProcedure
	)
	small := connect.WithReadMaxBytes(4 << 10)
	mux := http.NewServeMux()
	mux.Handle("GET /", Handler())
	mux.Handle("POST "+status, connect.NewUnaryHandlerSimple(status, cluster.Status, small))
	mux.Handle("POST "+list, connect.NewUnaryHandlerSimple(list, jobs.ListJobs, small))
	mux.Handle("POST "+job, connect.NewUnaryHandlerSimple(job, jobs.GetJob, small))
	mux.Handle("POST "+checkpoint, connect.NewUnaryHandlerSimple(checkpoint, jobs.GetCheckpoint, small))

	mux.Handle("POST "+flinkList, connect.NewUnaryHandlerSimple(flinkList, elections.ListElections, small))
	mux.Handle("POST "+flink, connect.NewUnaryHandlerSimple(flink, elections.GetElection, small))
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Any other name may be a web site's own, pointed at this machine.
		if !IsLoopback(r.Host) {
			http.Error(w, "open the dashboard as localhost or 127.0.0.1", http.StatusForbidden)
			return
		}
		// The page then offers no links to the nodes, which would want a certificate.
		w.Header().Set("Coordd-Relay", "1")
		mux.ServeHTTP(w, r)
	}))
}

// IsLoopback reports whether HOST or HOST:PORT can only mean this machine.
func IsLoopback(addr string) bool {
	host := (&url.URL{Host: addr}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
