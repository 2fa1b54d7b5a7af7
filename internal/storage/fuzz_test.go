package storage

import (
	"errors"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
)

// Jobs compare resolved URLs, and resolve them again on other machines.
func FuzzAURLHasOneSpelling(f *testing.F) {
	for _, seed := range []string{"S3://bucket/a b//", "file://localhost/a/../%20", "file:/a", "s3:/b", "a/./b", "/a%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		resolved, err := Resolve(text)
		if err != nil {
			if !errors.Is(err, ErrInvalid) {
				t.Fatalf("%v is not ErrInvalid", err)
			}
			return
		}
		spellings := []string{resolved, resolved + "/"}
		if IsS3(resolved) {
			if bucket, key := SplitS3(resolved); strings.TrimSuffix("s3://"+bucket+"/"+key, "/") != resolved {
				t.Fatalf("%q is the bucket %q and the key %q", resolved, bucket, key)
			}
		} else if spellings = append(spellings, (&url.URL{Scheme: "file", Path: resolved}).String()); !filepath.IsAbs(resolved) {
			t.Fatalf("%q is relative", resolved)
		}
		for _, spelling := range spellings {
			if again, err := Resolve(spelling); err != nil || again != resolved {
				t.Fatalf("%q is %q, but %q is %q, %v", text, resolved, spelling, again, err)
			}
		}
	})
}
