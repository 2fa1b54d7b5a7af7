package iceberg

import (
	"net/http/httptest"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

func TestATableOnS3(t *testing.T) {
	buckets := s3mem.New()
	check(buckets.CreateBucket("bucket"))
	server := httptest.NewServer(gofakes3.New(buckets).Server())
	defer server.Close()
	configure(t)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for name, value := range map[string]string{
		"WAREHOUSE": "s3://bucket/lake", "S3__ENDPOINT": server.URL, "S3__REGION": "us-east-1",
		"S3__ACCESS_KEY_ID": "test", "S3__SECRET_ACCESS_KEY": "hunter2",
	} {
		t.Setenv("PYICEBERG_CATALOG__LAKE__"+name, value)
	}
	f := &fixture{T: t, sink: must(newSink(t.Context(), tableURL("schema=n int64&key=n"), nil))}
	f.publish(numbered(1), numbered(2))
	c := f.publish(event("d", numbered(1), "null"))
	check(f.commit(t.Context(), c))

	dead := must(batchesOf(must(f.prepare(numbered(3)))))[0]
	files := must(storageOf(t.Context(), f.table().Table))
	if names := must(listFiles(files, dead.dir())); len(names) != 2 {
		t.Fatalf("the batch has %q, want a data file and a note", names)
	}
	check(removeDeadBatches(t.Context(), f.table(), func(int, string) bool { return true }))
	for _, dir := range []string{dead.dir(), dead.claims()} {
		if names := must(listFiles(files, dir)); names != nil {
			t.Errorf("%s still has %q", dir, names)
		}
	}
	f.expect(numbered(2))
}
