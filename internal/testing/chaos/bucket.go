package chaos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/s3test"
	"github.com/coordd/coordd/internal/wait"
)

// bucket is an S3 server in this process, whose requests can be given trouble.
type bucket struct {
	url     string
	server  *httptest.Server
	trouble atomic.Pointer[bucketTrouble]
}

// mishandling serves a request badly. The context ends with the fault.
type mishandling func(context.Context, http.Handler, http.ResponseWriter, *http.Request)

type bucketTrouble struct {
	ctx    context.Context
	serve  mishandling
	struck atomic.Bool
}

// startBucket also points this process, and so its children, at the server.
func startBucket(ctx context.Context) (b *bucket, err error) {
	b = &bucket{}
	healthy := s3test.AWS{}.Wrap(s3test.Handler())
	b.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A real server does nothing for a request that it has only in part.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		if t := b.trouble.Load(); t != nil && rand.N(3) > 0 {
			t.struck.Store(true)
			t.serve(t.ctx, healthy, w, r)
		} else {
			healthy.ServeHTTP(w, r)
		}
	}))
	// The server would tell of each client that is killed.
	b.server.Config.ErrorLog = hclog.NewNullLogger().StandardLogger(nil)
	b.server.Start()
	b.url, err = s3test.NewBucket(ctx, b.server.URL, func(name, value string) { _ = os.Setenv(name, value) })
	return b, err
}

func troubleBucket(serve mishandling) func(*strike) bool {
	return func(s *strike) bool {
		ctx, end := context.WithTimeout(s.ctx, s.lasts)
		defer end()
		t := &bucketTrouble{ctx: ctx, serve: serve}
		if !s.fleet.bucket.trouble.CompareAndSwap(nil, t) {
			return false
		}
		<-ctx.Done()
		s.fleet.bucket.trouble.Store(nil)
		return t.struck.Load()
	}
}

func slowDown(_ context.Context, _ http.Handler, w http.ResponseWriter, _ *http.Request) {
	s3test.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
}

func failAfterEffect(_ context.Context, healthy http.Handler, w http.ResponseWriter, r *http.Request) {
	healthy.ServeHTTP(httptest.NewRecorder(), r)
	s3test.Refuse(w, http.StatusInternalServerError, "InternalError")
}

func hangUpAfterEffect(_ context.Context, healthy http.Handler, _ http.ResponseWriter, r *http.Request) {
	healthy.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// serveLate also carries out a request whose client has given up or died meanwhile.
func serveLate(ctx context.Context, healthy http.Handler, w http.ResponseWriter, r *http.Request) {
	_ = wait.Sleep(ctx, rand.N(3*time.Second))
	healthy.ServeHTTP(w, r)
}

// download copies the files under a URL whose keys have the prefix into a directory.
func download(ctx context.Context, url, prefix, dir string) error {
	store, err := storage.Open(ctx, url)
	if err != nil {
		return err
	}
	return store.List(ctx, prefix, func(file storage.Info) error {
		r, err := store.Get(ctx, file.Key, 0, -1)
		if err != nil {
			return err
		}
		defer r.Close()
		content, err := io.ReadAll(r)
		return errors.Join(err, os.WriteFile(filepath.Join(dir, file.Key), content, 0o644))
	})
}
