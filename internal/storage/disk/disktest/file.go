package disktest

import (
	"bytes"
	"io/fs"
	"time"
)

type file struct {
	fs          *FS
	node        *node
	label, path string
}

func (f *file) Write(p []byte) (n int, err error) {
	err = f.fs.do(f.label+".write", f.path, func() error {
		f.node.data, n = append(f.node.data, p...), len(p)
		return nil
	})
	return n, err
}

func (f *file) Sync() error {
	return f.fs.do(f.label+".sync", f.path, func() error {
		f.node.syncedSize = len(f.node.data)
		return nil
	})
}

func (f *file) Close() error { return f.fs.do(f.label+".close", f.path, func() error { return nil }) }

type reader struct{ *bytes.Reader }

func (reader) Close() error { return nil }

type info struct {
	name string
	size int64
	mode fs.FileMode
}

func (n *node) info(name string) info {
	if n.entries != nil {
		return info{name: name, mode: fs.ModeDir | 0o755}
	}
	return info{name, int64(len(n.data)), 0o644}
}

func (i info) Name() string      { return i.name }
func (i info) Size() int64       { return i.size }
func (i info) Mode() fs.FileMode { return i.mode }
func (i info) IsDir() bool       { return i.mode.IsDir() }
func (info) ModTime() time.Time  { return time.Time{} }
func (info) Sys() any            { return nil }
