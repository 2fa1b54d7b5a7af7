package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"golang.org/x/sync/errgroup"

	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/disk/disktest"
	"github.com/coordd/coordd/internal/storage/s3test"
)

// onEachStore runs a test on an empty store of each kind.
func onEachStore(t *testing.T, test func(*testing.T, storage.Store)) {
	t.Run("memory", func(t *testing.T) { test(t, storage.NewMemory()) })
	t.Run("disktest", func(t *testing.T) { test(t, storage.NewLocal(disktest.New(), "/new/root")) })
	t.Run("local", func(t *testing.T) { test(t, open(t, t.TempDir()+"/new/root")) })
	t.Run("s3", func(t *testing.T) { test(t, open(t, s3test.Bucket(t)+"/new/root")) })
}

func open(t *testing.T, url string) storage.Store {
	t.Helper()
	s, err := storage.Open(t.Context(), url)
	must(t, err)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, class error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got %v, want %q", err, class)
	}
	for _, mention := range mentions {
		if !strings.Contains(err.Error(), mention) {
			t.Fatalf("%q does not mention %q", err, mention)
		}
	}
}

func put(t *testing.T, s storage.Store, key, content string) {
	t.Helper()
	must(t, s.Put(t.Context(), key, strings.NewReader(content)))
}

func get(t *testing.T, s storage.Store, key string, offset, length int64) string {
	t.Helper()
	r, err := s.Get(t.Context(), key, offset, length)
	must(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	must(t, err)
	return string(data)
}

func wantKeys(t *testing.T, s storage.Store, prefix string, want ...string) {
	t.Helper()
	var got []string
	must(t, s.List(t.Context(), prefix, func(file storage.Info) error {
		got = append(got, file.Key)
		return nil
	}))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("under %q are %q, want %q", prefix, got, want)
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestGetReadsAnyRange(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		put(t, s, "a/b", "0123456789")
		put(t, s, "empty", "")
		for _, c := range []struct {
			key            string
			offset, length int64
			want           string
		}{
			{"a/b", 0, -1, "0123456789"}, {"a/b", 3, 4, "3456"}, {"a/b", 7, -1, "789"}, {"a/b", 8, 50, "89"},
			{"a/b", 2, 0, ""}, {"a/b", 10, -1, ""}, {"a/b", 50, 5, ""}, {"a/b", 9, math.MaxInt64, "9"},
			{"empty", 0, -1, ""}, {"empty", 0, 5, ""},
		} {
			if got := get(t, s, c.key, c.offset, c.length); got != c.want {
				t.Errorf("%+v: got %q", c, got)
			}
		}
		info, err := s.Stat(t.Context(), "a/b")
		if err != nil || info.Key != "a/b" || info.Size != 10 {
			t.Fatalf("Stat = %+v, %v", info, err)
		}
	})
}

func TestWhatIsNoFileIsNotFound(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		wantKeys(t, s, "")
		put(t, s, "dir/file", "x")
		for _, key := range []string{"absent", "dir/absent", "dir/file/below"} {
			_, err := s.Get(t.Context(), key, 0, -1)
			wantError(t, err, storage.ErrNotFound, key)
			_, err = s.Get(t.Context(), key, 0, 0)
			wantError(t, err, storage.ErrNotFound, key)
			_, err = s.Stat(t.Context(), key)
			wantError(t, err, storage.ErrNotFound, key)
		}
	})
}

func TestOfConcurrentPutsOneWinsAndNothingIsOverwritten(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		results := make([]error, 8)
		var writers sync.WaitGroup
		for i := range results {
			writers.Go(func() { results[i] = s.Put(t.Context(), "a/key", strings.NewReader(fmt.Sprint(i))) })
		}
		writers.Wait()
		winner := slices.Index(results, nil)
		for i, err := range results {
			if i != winner {
				wantError(t, err, storage.ErrExists, "a/key")
			}
		}
		if got := get(t, s, "a/key", 0, -1); got != fmt.Sprint(winner) {
			t.Fatalf("writer %d won, and the file holds %q", winner, got)
		}
		wantKeys(t, s, "", "a/key")
	})
}

func TestAPutThatFailsOrIsCancelledLeavesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		broken := errors.New("broken source")
		for _, size := range []int{10, 9 << 20} {
			source := io.MultiReader(bytes.NewReader(noise(size)), iotest.ErrReader(broken))
			wantError(t, s.Put(t.Context(), "a/key", source), broken)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		wantError(t, s.Put(ctx, "a/key", strings.NewReader("x")), context.Canceled)
		wantKeys(t, s, "")
	})
}

func TestS3FilesOfSeveralPartsRoundTripAndAreNotOverwritten(t *testing.T) {
	s, data := open(t, s3test.Bucket(t)), noise(16<<20+1)
	for _, size := range []int{8 << 20, len(data)} {
		key := fmt.Sprint(size)
		must(t, s.Put(t.Context(), key, bytes.NewReader(data[:size])))
		wantError(t, s.Put(t.Context(), key, bytes.NewReader(make([]byte, 8<<20))), storage.ErrExists)
		if get(t, s, key, 0, -1) != string(data[:size]) {
			t.Fatalf("the file of %d bytes differs", size)
		}
	}
}

func TestListMatchesPrefixesAndKeepsOddNames(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		odd := []string{"odd/a b", "odd/a+b", "odd/100%25", "odd/é?#&<x>"}
		for _, key := range append([]string{"c/1/x", "c/1/y/z", "c/10/x", "cc"}, odd...) {
			put(t, s, key, key)
		}
		wantKeys(t, s, "c/1/", "c/1/x", "c/1/y/z")
		wantKeys(t, s, "c/1", "c/1/x", "c/1/y/z", "c/10/x")
		wantKeys(t, s, "cc", "cc")
		wantKeys(t, s, "cc/")
		wantKeys(t, s, "odd/", odd...)
		for _, key := range odd {
			if got := get(t, s, key, 0, -1); got != key {
				t.Errorf("%q holds %q", key, got)
			}
		}
		must(t, s.Delete(t.Context(), odd...))
		wantKeys(t, s, "odd/")

		enough, calls := errors.New("enough"), 0
		wantError(t, s.List(t.Context(), "", func(storage.Info) error { calls++; return enough }), enough)
		if calls != 1 {
			t.Fatalf("List went on for %d calls", calls)
		}
	})
}

func TestDeletingWhatIsGoneIsDone(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		must(t, s.Delete(t.Context()))
		must(t, s.Delete(t.Context(), "never/there"))
		put(t, s, "a/1", "x")
		put(t, s, "a/2", "x")
		must(t, s.Delete(t.Context(), "a/0", "a/1", "a/1"))
		wantKeys(t, s, "", "a/2")
		wantError(t, s.Delete(t.Context(), "../bad", "a/2"), storage.ErrInvalid)
		wantKeys(t, s, "")
	})
}

func TestNoKeyLeavesTheRoot(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		ctx := t.Context()
		for _, key := range []string{"", ".", "..", "../x", "a/../../x", "/x", "a//b", "a/", "a/./b", "a\x00"} {
			wantError(t, s.Put(ctx, key, strings.NewReader("x")), storage.ErrInvalid)
			wantError(t, s.Delete(ctx, key), storage.ErrInvalid)
			_, err := s.Get(ctx, key, 0, -1)
			wantError(t, err, storage.ErrInvalid)
			_, err = s.Stat(ctx, key)
			wantError(t, err, storage.ErrInvalid)
		}
		for _, prefix := range []string{"../", "/", "a/../"} {
			wantError(t, s.List(ctx, prefix, nil), storage.ErrInvalid)
		}
		wantKeys(t, s, "..")
	})
}

func TestPutsSucceedBesideDeletionsThatPruneTheirDirectories(t *testing.T) {
	onEachStore(t, func(t *testing.T, s storage.Store) {
		var writers errgroup.Group
		for w := range 4 {
			writers.Go(func() error {
				for i := range 20 {
					key := fmt.Sprintf("c/1/%d/%d", i, w)
					if err := s.Put(t.Context(), key, strings.NewReader("x")); err != nil {
						return err
					}
					_, err := s.Stat(t.Context(), key)
					if err = errors.Join(err, s.Delete(t.Context(), key)); err != nil {
						return err
					}
					if err := storage.Tidy(t.Context(), s, "c/", func(string) bool { return false }); err != nil {
						return err
					}
				}
				return nil
			})
		}
		must(t, writers.Wait())
		must(t, storage.Probe(t.Context(), s, "c/"))
		wantKeys(t, s, "")
	})
}
