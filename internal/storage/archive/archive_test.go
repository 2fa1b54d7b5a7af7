package archive

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint/savepoint"
	"github.com/coordd/coordd/internal/model/filekey"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/storage/s3test"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err, class error, says string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), says) || !Permanent(err) {
		t.Fatalf("got %v, want a permanent %q that says %q", err, class, says)
	}
}

// pinned returns a cluster's storage and a savepoint of three files in it, one of them named twice.
func pinned(t *testing.T, operation string) (storage.Store, *api.Savepoint) {
	store := storage.NewMemory()
	piece := func(key string) *api.Piece {
		h, err := storage.WriteFile(t.Context(), store, key, func(w io.Writer) error {
			_, err := io.WriteString(w, operation+key)
			return err
		})
		must(t, err)
		return &api.Piece{Name: "state", File: h}
	}
	shared := piece("c/1/5/same-name")
	return store, &api.Savepoint{
		ClusterId: "c", OperationId: operation, Spec: &api.JobSpec{Name: "job"},
		Outbox: []*api.Commit{{Operator: "op", Sink: "c/1/op", Checkpoint: 7, Items: [][]byte{[]byte("item")}}},
		Checkpoint: &api.Checkpoint{Id: 7, Operators: []*api.OperatorState{{
			Name: "op", Coordinator: []*api.Piece{piece("c/1/7/coordinator")},
			Subtasks: []*api.SubtaskState{
				{Pieces: []*api.Piece{shared, {Name: "small", Inline: []byte("inline")}}},
				{Pieces: []*api.Piece{shared, piece("c/1/7/same-name")}},
			},
		}}},
	}
}

// exported returns the directory of a finished savepoint, and the path of one of its files.
func exported(t *testing.T) (dir, file string) {
	store, sp := pinned(t, "op1")
	dir = filepath.Join(t.TempDir(), "sp")
	must(t, Export(t.Context(), store, sp, dir, nil))
	files, _ := filepath.Glob(dir + "/state-*")
	return dir, files[0]
}

func listed(t *testing.T, s storage.Store) (keys []string) {
	must(t, s.List(t.Context(), "", func(file storage.Info) error {
		keys = append(keys, file.Key)
		return nil
	}))
	return keys
}

func onEachTarget(t *testing.T, test func(t *testing.T, url string, target directory)) {
	for name, base := range map[string]func(testing.TB) string{"local": testing.TB.TempDir, "s3": s3test.Bucket} {
		t.Run(name, func(t *testing.T) {
			target, err := open(t.Context(), base(t)+"/save points/one")
			must(t, err)
			test(t, target.url, target)
		})
	}
}

func TestAnImportedSavepointIsTheExportedOneAndDoesNotNeedIt(t *testing.T) {
	onEachTarget(t, func(t *testing.T, url string, target directory) {
		ctx := t.Context()
		store, sp := pinned(t, "op1")
		original := proto.CloneOf(sp)
		must(t, CheckTarget(ctx, url, "/storage", "c"))
		var done, total uint64
		must(t, Export(ctx, store, sp, url, func(d, t uint64) { done, total = d, t }))
		if want := Files(sp)[0].Size + 2*Files(sp)[1].Size; done != want || total != want ||
			!proto.Equal(sp, original) {
			t.Fatalf("progress ended at %d of %d, want %d; or the pinned savepoint was changed", done, total, want)
		}
		before := listed(t, target)

		into, prefix := storage.NewMemory(), filekey.Prefix("d", 2, 8)
		var got *api.Savepoint
		for range 2 {
			var err error
			got, err = Import(ctx, url, into, prefix, nil)
			must(t, err)
		}
		if len(before) != 4 || !slices.Equal(listed(t, target), before) || len(listed(t, into)) != 3 {
			t.Fatalf("the savepoint held %q; the import made %q", before, listed(t, into))
		}
		_, err := Delete(ctx, url)
		must(t, err)
		if left := listed(t, target); len(left) > 0 {
			t.Fatalf("Delete left %q", left)
		}
		for _, file := range Files(got) {
			if key, ok := filekey.Parse(file.Key); !ok || key.Checkpoint != 8 {
				t.Fatalf("%s is not a file of the importing checkpoint", file.Key)
			}
			must(t, storage.CheckFile(ctx, into, file))
		}
		if back := renamed(got, func(i int) string { return Files(sp)[i].Key }); !proto.Equal(back, sp) {
			t.Fatalf("got %v, want %v", back, sp)
		}
	})
}

func TestASavepointCanBeMovedAndNamedInAnyWay(t *testing.T) {
	dir, _ := exported(t)
	t.Chdir(t.TempDir())
	must(t, os.Rename(dir, "moved"))
	abs, _ := filepath.Abs("moved")
	for _, url := range []string{"moved", "moved/", "./moved/_metadata", abs, abs + "/_metadata/", "file://" + abs + "/_metadata"} {
		if m, err := Verify(t.Context(), url, nil); err != nil || m.URL != abs {
			t.Errorf("%s: %s, %v", url, m.URL, err)
		}
	}
}

func TestTheGoldenSavepointVerifies(t *testing.T) {
	m, err := Verify(t.Context(), "../../../checkpoint/savepoint/testdata/v1", nil)
	if err != nil || len(Files(m.Savepoint)) != 1 {
		t.Fatal(m, err)
	}
}

func TestABadSavepointIsRefusedWithItsCause(t *testing.T) {
	metadata := func(dir, _ string) string { return dir + "/_metadata" }
	state := func(_, file string) string { return file }
	flip := func(b []byte) []byte { b[len(b)-1] ^= 1; return b }
	cut := func(b []byte) []byte { return b[:len(b)-1] }
	for name, c := range map[string]struct {
		file func(dir, file string) string
		// change is nil to remove the file.
		change func([]byte) []byte
		want   error
		says   string
	}{
		"file missing":     {state, nil, storage.ErrNotFound, "state-"},
		"file cut":         {state, cut, storage.ErrDamaged, "state-"},
		"file altered":     {state, flip, storage.ErrDamaged, "checksum"},
		"metadata missing": {metadata, nil, savepoint.ErrNotSavepoint, "export failed"},
		"metadata cut":     {metadata, cut, savepoint.ErrTruncated, "truncated"},
		"metadata altered": {metadata, flip, savepoint.ErrCorrupt, "checksum"},
		"too new":          {metadata, func(b []byte) []byte { b[7] = 99; return b }, savepoint.ErrNewerVersion, "upgrade"},
		"Flink's":          {metadata, func([]byte) []byte { return []byte("\x49\x60\x67\x2d\x00") }, savepoint.ErrFlink, "Flink"},
		"something else":   {metadata, func([]byte) []byte { return []byte("PAR1") }, savepoint.ErrNotSavepoint, "magic"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, file := exported(t)
			path := c.file(dir, file)
			data, err := os.ReadFile(path)
			must(t, errors.Join(err, os.Remove(path)))
			if c.change != nil {
				must(t, os.WriteFile(path, c.change(data), 0o600))
			}
			_, err = Verify(t.Context(), dir, nil)
			wantRefusal(t, err, c.want, c.says)
			wantRefusal(t, err, c.want, dir)
			into := storage.NewMemory()
			_, err = Import(t.Context(), dir, into, "d/1/1/", nil)
			wantRefusal(t, err, c.want, c.says)
			if slices.Contains(listed(t, into), "d/1/1/"+filepath.Base(path)) {
				t.Fatal("the bad file was copied in")
			}
			if _, err = Read(t.Context(), dir); name != "file altered" {
				wantRefusal(t, err, c.want, c.says)
			}
		})
	}
	_, file := exported(t)
	for _, url := range []string{t.TempDir(), t.TempDir() + "/absent", file} {
		_, err := Read(t.Context(), url)
		wantRefusal(t, err, savepoint.ErrNotSavepoint, "check the path")
	}
}

func TestDeleteRemovesOnlyWhatIsListedAndFinishesAnInterruptedDelete(t *testing.T) {
	dir, file := exported(t)
	must(t, os.Remove(file))
	must(t, os.WriteFile(dir+"/state-of-mine", nil, 0o600))
	_, err := Delete(t.Context(), dir)
	must(t, err)
	_, err = Delete(t.Context(), dir)
	wantRefusal(t, err, savepoint.ErrNotSavepoint, dir)
	if left, _ := os.ReadDir(dir); len(left) != 1 || left[0].Name() != "state-of-mine" {
		t.Fatalf("left: %v", left)
	}
}

func TestATargetMustBeEmptyWritableAndNotTheClustersOwn(t *testing.T) {
	ctx, base := t.Context(), t.TempDir()
	must(t, os.MkdirAll(base+"/used/sub", 0o700))
	must(t, os.WriteFile(base+"/used/sub/notes", nil, 0o600))
	wantRefusal(t, CheckTarget(ctx, base+"/used", "/storage", "c"), ErrTarget, `not empty: it holds "sub/notes"`)
	wantRefusal(t, CheckTarget(ctx, base+"/used/sub/notes", "/storage", "c"), storage.ErrInvalid, "not a directory")
	wantRefusal(t, CheckTarget(ctx, base+"/c/1/1", "file://"+base, "c"), ErrTarget, "its own files")
	must(t, CheckTarget(ctx, base+"/savepoints", base, "c"))
	if left, _ := os.ReadDir(base + "/savepoints"); len(left) > 0 {
		t.Fatalf("the check left %v", left)
	}
	store, sp := pinned(t, "op1")
	wantRefusal(t, Export(ctx, store, sp, base+"/used", nil), ErrTarget, "not empty")
}

func TestABackupIsWholeOnlyWithItsManifest(t *testing.T) {
	onEachTarget(t, func(t *testing.T, url string, target directory) {
		ctx := t.Context()
		backup := Backup{ClusterID: "c", Offline: true, Jobs: []BackupJob{{"job", 7}}}
		wantRefusal(t, FinishBackup(ctx, url, backup), savepoint.ErrNotSavepoint, "/job")
		store, sp := pinned(t, "op1")
		must(t, Export(ctx, store, sp, url+"/job", nil))
		_, err := ReadBackup(ctx, url)
		wantRefusal(t, err, ErrNotBackup, "interrupted")
		_, err = ReadBackup(ctx, url+"/job")
		wantRefusal(t, err, ErrNotBackup, "savepoint of one job")

		must(t, FinishBackup(ctx, url, backup))
		got, err := ReadBackup(ctx, url)
		if err != nil || !got.Offline || !slices.Equal(got.Jobs, backup.Jobs) {
			t.Fatal(got, err)
		}
		_, err = Read(ctx, url)
		wantRefusal(t, err, savepoint.ErrNotSavepoint, "cluster restore")
		got.Jobs[0].Checkpoint++
		wantRefusal(t, got.Check(ctx, url), ErrNotBackup, "not the one")

		for manifest, says := range map[string]string{
			`{"version":3,"jobs":7}`: "upgrade", `{"version":1,"jo`: "damaged", `{}`: "lacks",
			`{"version":1,"jobs":[{"name":"../x"}]}`: "damaged", `{"version":1,"jobs":[{"name":"a"},{"name":"a"}]}`: "twice",
		} {
			must(t, target.Delete(ctx, manifestName))
			must(t, target.Put(ctx, manifestName, bytes.NewReader([]byte(manifest))))
			_, err := ReadBackup(ctx, url)
			wantRefusal(t, err, ErrNotBackup, says)
		}
	})
}
