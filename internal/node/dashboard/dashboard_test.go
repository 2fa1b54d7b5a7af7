package dashboard

import (
	"context"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
)

func TestEveryAssetIsServedWithItsTypeAndThePolicy(t *testing.T) {
	files, err := fs.ReadDir(assets, "assets")
	if err != nil {
		t.Fatal(err)
	}
	paths := []string{"/"}
	for _, f := range files {
		paths = append(paths, "/"+f.Name())
	}
	for _, path := range paths {
		w := httptest.NewRecorder()
		Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		if w.Code != http.StatusOK || w.Header().Get("Content-Type") == "" ||
			w.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s: status %d, header %v", path, w.Code, w.Header())
		}
	}
}

type oneJob struct{ apiconnect.JobServiceClient }

func (oneJob) ListJobs(context.Context, *api.ListJobsRequest) (*api.ListJobsResponse, error) {
	return &api.ListJobsResponse{Jobs: []*api.JobSummary{{Name: "ingest"}}}, nil
}

func TestRelayPassesOnOnlyReadsFromItsOwnPage(t *testing.T) {
	relay := Relay(struct {
		apiconnect.ClusterServiceClient
	}{}, oneJob{}, struct {
		apiconnect.ElectionServiceClient
	}{})
	const list = apiconnect.JobServiceListJobsProcedure
	for _, tc := range []struct {
		name, method, url, site string
		want                    int
	}{
		{"a read", "POST", "http://127.0.0.1:7480" + list, "same-origin", 200},
		{"a write", "POST", "http://127.0.0.1:7480" + apiconnect.JobServiceDeleteJobProcedure, "same-origin", 405},
		{"another origin", "POST", "http://127.0.0.1:7480" + list, "cross-site", 403},
		{"a rebound name", "POST", "http://site.test:7480" + list, "same-origin", 403},
		{"the page", "GET", "http://localhost:7480/", "none", 200},
		{"no such file", "GET", "http://[::1]:7480/dashboard.go", "none", 404},
	} {
		r := httptest.NewRequest(tc.method, tc.url, strings.NewReader("{}"))
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Sec-Fetch-Site", tc.site)
		w := httptest.NewRecorder()
		relay.ServeHTTP(w, r)
		if w.Code != tc.want {
			t.Errorf("%s: got status %d, want %d: %s", tc.name, w.Code, tc.want, w.Body)
		}
	}
}
