// Package bucket addresses a pipe's input or output on S3. A pipe calls S3 itself, because it needs
// ETags and unfinished uploads, and must take any key that users' objects have.
package bucket

import (
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/coordd/coordd/internal/storage"
)

// Prefix is a place in a bucket, with a client.
type Prefix struct {
	*s3.Client
	Bucket *string
	// Root has no trailing slash, and is empty for the whole bucket.
	Root string
}

// Open returns the place at a resolved s3:// URL.
func Open(ctx context.Context, url string) (*Prefix, error) {
	client, err := storage.S3Client(ctx)
	name, root := storage.SplitS3(url)
	return &Prefix{Client: client, Bucket: &name, Root: root}, err
}

// Key returns the key of a name under the root, or the root itself for an empty name.
func (p *Prefix) Key(name string) *string {
	if name == "" {
		return aws.String(p.Root)
	}
	return aws.String(p.under(name))
}

func (p *Prefix) under(name string) string {
	if p.Root == "" {
		return name
	}
	return p.Root + "/" + name
}

// List calls each for every object under dir, which is empty or ends in a slash, with its name there.
func (p *Prefix) List(ctx context.Context, dir string, each func(name string, size int64, etag *string)) error {
	prefix := p.under(dir)
	pages := s3.NewListObjectsV2Paginator(p, &s3.ListObjectsV2Input{Bucket: p.Bucket, Prefix: &prefix})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return storage.S3Error(err)
		}
		for _, object := range page.Contents {
			each(strings.TrimPrefix(aws.ToString(object.Key), prefix), aws.ToInt64(object.Size), object.ETag)
		}
	}
	return nil
}

// NotFound reports whether an error means that the object or the upload does not exist.
func NotFound(err error) bool {
	var api smithy.APIError
	if !errors.As(err, &api) {
		return false
	}
	code := api.ErrorCode()
	return code == "NotFound" || code == "NoSuchKey" || code == "NoSuchUpload"
}
