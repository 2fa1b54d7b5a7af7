// Package s3test gives a test a bucket on a loopback S3 server. It sets the AWS variables for the
// test and its child processes, so the test cannot be parallel.
package s3test

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/coordd/coordd/internal/storage"
)

// Bucket returns the s3:// URL of a new, empty bucket: on the server that scripts/test-s3.sh has
// started and named in COORDD_TEST_S3_ENDPOINT, or else on a fake.
func Bucket(t testing.TB) string {
	t.Helper()
	if endpoint := os.Getenv("COORDD_TEST_S3_ENDPOINT"); endpoint != "" {
		return create(t, endpoint)
	}
	return Fake(t, nil)
}

// Fake returns the URL of a new bucket on an in-process server. If wrap is set, requests go through
// the handler that it makes of the server's.
func Fake(t testing.TB, wrap func(http.Handler) http.Handler) string {
	t.Helper()
	handler := Handler()
	if wrap != nil {
		handler = wrap(handler)
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return create(t, server.URL)
}

// Handler returns an empty S3 server that keeps its objects in memory.
func Handler() http.Handler { return gofakes3.New(s3mem.New()).Server() }

// VersionedBucket is Bucket with versioning, which keeps a marker for each object that is deleted.
func VersionedBucket(t testing.TB) string {
	t.Helper()
	if os.Getenv("COORDD_TEST_S3_ENDPOINT") == "" {
		return Fake(t, AWS{Versioned: true}.Wrap)
	}
	url := Bucket(t)
	name, _ := storage.SplitS3(url)
	enabled := &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled}
	client, err := storage.S3Client(t.Context())
	if err == nil {
		in := &s3.PutBucketVersioningInput{Bucket: &name, VersioningConfiguration: enabled}
		_, err = client.PutBucketVersioning(t.Context(), in)
	}
	if err != nil {
		t.Fatalf("enable versioning for %s: %v", url, err)
	}
	return url
}

func create(t testing.TB, endpoint string) string {
	t.Helper()
	url, err := NewBucket(t.Context(), endpoint, t.Setenv)
	if err != nil {
		t.Fatalf("create a bucket at %s: %v", endpoint, err)
	}
	return url
}

// NewBucket points this process at a server through setenv, and returns the URL of a new bucket there.
func NewBucket(ctx context.Context, endpoint string, setenv func(name, value string)) (string, error) {
	// Nothing of the developer's own AWS set-up may apply.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			setenv(name, "")
		}
	}
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": "coordd-test", "AWS_SECRET_ACCESS_KEY": "coordd-test-secret",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		setenv(name, value)
	}
	name := "test-" + strings.ToLower(rand.Text())
	client, err := storage.S3Client(ctx)
	if err == nil {
		_, err = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &name})
	}
	return "s3://" + name, err
}
