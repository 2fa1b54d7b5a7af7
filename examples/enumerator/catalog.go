package main

import (
	"context"
	"io/fs"
	"os"
	"strings"
)

// catalog is a client of the system that knows the partitions, such as a broker's admin connection.
type catalog interface {
	// List returns the partitions, and whether there will never be more.
	List(ctx context.Context) (partitions []string, sealed bool, err error)
	Close() error
}

// sealFile is created last, when a directory has all its partitions.
const sealFile = "SEALED"

// directory is a catalog whose partitions are files. It holds a descriptor until it is closed.
type directory struct{ *os.Root }

func openDirectory(path string) (catalog, error) {
	root, err := os.OpenRoot(path)
	return directory{root}, err
}

func (d directory) List(context.Context) (partitions []string, sealed bool, err error) {
	// Only a listing that begins after the seal is sure to be whole.
	_, err = d.Stat(sealFile)
	sealed = err == nil
	entries, err := fs.ReadDir(d.FS(), ".")
	for _, entry := range entries {
		if name := entry.Name(); entry.Type().IsRegular() && name != sealFile && !strings.HasPrefix(name, ".") {
			partitions = append(partitions, name)
		}
	}
	return partitions, sealed, err
}
