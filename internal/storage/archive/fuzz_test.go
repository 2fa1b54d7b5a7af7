package archive

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// A job's name becomes a path under the backup.
func FuzzAManifestIsRefusedOrStaysInItsBackup(f *testing.F) {
	f.Add([]byte(`{"version":2,"jobs":[{"name":"a","checkpoint":4}],"flinkClusters":[{"name":"f","sha256":"00"}]}`))
	f.Add([]byte(`{"version":1,"jobs":[{"name":"../a"}]}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, manifest []byte) {
		if err := os.WriteFile(filepath.Join(dir, manifestName), manifest, 0o600); err != nil {
			t.Fatal(err)
		}
		backup, err := ReadBackup(t.Context(), dir)
		if err != nil && !errors.Is(err, ErrNotBackup) {
			t.Fatalf("%v is not ErrNotBackup", err)
		}
		if err != nil {
			return
		}
		for _, job := range backup.Jobs {
			if filepath.Dir(filepath.Join(dir, job.Name)) != dir {
				t.Fatalf("the job %q is taken", job.Name)
			}
		}
		if len(backup.Jobs)+len(backup.FlinkClusters) > 0 && backup.Check(t.Context(), dir) == nil {
			t.Fatal("it passes for whole, and has only its manifest")
		}
	})
}
