package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/coordd/coordd/worker"
)

func staging() string { return filepath.Join(*output, ".staging") }

// stage makes counts durable where no reader of the output looks, and returns the file's name.
func stage(name string, counts []byte) ([]byte, error) {
	if err := os.MkdirAll(staging(), 0o750); err != nil {
		return nil, err
	}
	path := filepath.Join(staging(), name)
	if err := os.WriteFile(path, counts, 0o600); err != nil {
		return nil, err
	}
	return []byte(name), flush(path, staging(), *output, filepath.Dir(filepath.Clean(*output)))
}

// publish joins the staged counts into counts.tsv with one rename. A commit may be repeated: it then
// writes the same file again, or finds that the staged files went after the first rename.
func publish(_ context.Context, c *worker.Commit) error {
	target := filepath.Join(*output, "counts.tsv")
	err := join(c.Items, target)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(target)
	}
	if err != nil {
		return err
	}
	if err := flush(*output); err != nil {
		return err
	}
	return os.RemoveAll(staging())
}

func join(names [][]byte, target string) error {
	var all []byte
	for _, name := range names {
		part, err := os.ReadFile(filepath.Join(staging(), filepath.Base(string(name))))
		if err != nil {
			return err
		}
		all = append(all, part...)
	}
	joined, err := stage(rand.Text(), all)
	if err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging(), string(joined)), target)
}

// flush syncs files and directories to disk.
func flush(paths ...string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
