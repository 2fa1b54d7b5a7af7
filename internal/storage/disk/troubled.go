//go:build crashpoints

package disk

import (
	"io"
	"io/fs"

	"github.com/coordd/coordd/internal/crashpoint"
)

func init() {
	if crashpoint.Steered() {
		OS = troubled{OS}
	}
}

// troubled is a filesystem that a chaos run can fail and stall.
type troubled struct{ FS }

func trouble(site, step, path string) error {
	if err := crashpoint.Trouble(site); err != nil {
		return &fs.PathError{Op: step, Path: path, Err: err}
	}
	return nil
}

// change may report a failure although the call took effect, as a network filesystem does.
func change(step, path string, do func() error) error {
	if err := trouble(crashpoint.Storage, step, path); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return trouble(crashpoint.StorageDone, step, path)
}

func (t troubled) Mkdir(step, dir string) error {
	return change(step, dir, func() error { return t.FS.Mkdir(step, dir) })
}

func (t troubled) Link(step, from, to string) error {
	return change(step, to, func() error { return t.FS.Link(step, from, to) })
}

func (t troubled) Rename(step, from, to string) error {
	return change(step, to, func() error { return t.FS.Rename(step, from, to) })
}

func (t troubled) Remove(step, path string) error {
	return change(step, path, func() error { return t.FS.Remove(step, path) })
}

func (t troubled) SyncDir(step, dir string) error {
	return change(step, dir, func() error { return t.FS.SyncDir(step, dir) })
}

func (t troubled) Create(step, path string) (File, error) {
	if err := trouble(crashpoint.Storage, step, path); err != nil {
		return nil, err
	}
	f, err := t.FS.Create(step, path)
	if err != nil {
		return nil, err
	}
	return troubledFile{f, path}, nil
}

func (t troubled) Open(path string) (io.ReadSeekCloser, error) {
	if err := trouble(crashpoint.Storage, "open", path); err != nil {
		return nil, err
	}
	return t.FS.Open(path)
}

func (t troubled) Stat(path string) (fs.FileInfo, error) {
	if err := trouble(crashpoint.Storage, "stat", path); err != nil {
		return nil, err
	}
	return t.FS.Stat(path)
}

func (t troubled) ReadDir(dir string) ([]fs.DirEntry, error) {
	if err := trouble(crashpoint.Storage, "readdir", dir); err != nil {
		return nil, err
	}
	return t.FS.ReadDir(dir)
}

type troubledFile struct {
	File
	path string
}

func (f troubledFile) Sync() error { return change("sync", f.path, f.File.Sync) }
