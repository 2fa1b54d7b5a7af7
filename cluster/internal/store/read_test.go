package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
)

// bareBolt returns a directory as it is once bolt has made its file, and before it has any bucket.
func bareBolt(t *testing.T) string {
	dir := t.TempDir()
	db, err := bbolt.Open(filepath.Join(dir, boltFile), 0o600, nil)
	must(t, err)
	must(t, db.Close())
	return dir
}

func TestACrashDuringTheFirstStartLeavesANewDirectory(t *testing.T) {
	s, record, err := Open(options(bareBolt(t)))
	must(t, err)
	must(t, s.Close())
	if record != nil {
		t.Errorf("the directory holds the record %v", record)
	}
}

func TestADirectoryThatLostItsBucketsIsDamaged(t *testing.T) {
	dir := bareBolt(t)
	must(t, os.WriteFile(filepath.Join(dir, versionFile), []byte("1\n"), 0o600))
	if _, _, err := Open(options(dir)); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("got error %v", err)
	}
}
