package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/coordd/coordd/internal/pipe/bucket"
)

// ErrEmptyPrefix is ErrMissing on S3, where an empty directory cannot be told from a missing one.
var ErrEmptyPrefix = fmt.Errorf("%w: no object has this key or lies under it", ErrMissing)

// objects is one object, or those under a prefix.
type objects struct{ *bucket.Prefix }

func openBucket(ctx context.Context, url string) (backend, error) {
	p, err := bucket.Open(ctx, url)
	return objects{p}, err
}

func (o objects) list(ctx context.Context) ([]File, error) {
	var files []File
	found := o.Root == ""
	err := o.List(ctx, "", func(name string, size int64, etag *string) {
		found = true
		if !strings.Contains("/"+name, "/.") && !strings.HasSuffix("/"+name, "/") {
			files = append(files, File{Name: name, Size: size, Version: version(etag)})
		}
	})
	if err != nil || found {
		return files, err
	}
	f, err := o.stat(ctx, "")
	if errors.Is(err, ErrMissing) {
		return nil, ErrEmptyPrefix
	}
	return []File{f}, err
}

func (o objects) stat(ctx context.Context, name string) (File, error) {
	out, err := o.HeadObject(ctx, &s3.HeadObjectInput{Bucket: o.Bucket, Key: o.Key(name)})
	if bucket.NotFound(err) {
		return File{}, ErrMissing
	} else if err != nil {
		return File{}, err
	}
	return File{Name: name, Size: aws.ToInt64(out.ContentLength), Version: version(out.ETag)}, nil
}

func (o objects) open(ctx context.Context, f File, offset, length int64) (io.ReadCloser, error) {
	out, err := o.GetObject(ctx, &s3.GetObjectInput{
		Bucket: o.Bucket, Key: o.Key(f.Name), Range: aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)),
	})
	if err != nil {
		return nil, err
	}
	return out.Body, nil
}

func version(etag *string) string { return "ETag " + strings.Trim(aws.ToString(etag), `"`) }
