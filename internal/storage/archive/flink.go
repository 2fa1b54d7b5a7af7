package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

// BackupFlinkCluster is the records of one Flink cluster in a backup.
type BackupFlinkCluster struct {
	Name string `json:"name"`
	// SHA256 is the digest of the file that holds them. It names the file too, as a cluster's name is any text.
	SHA256 string `json:"sha256"`
}

func (c BackupFlinkCluster) file() string { return "_flink/" + c.SHA256 }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// WriteFlinkCluster adds a Flink cluster's records to the backup at url, and returns its entry for the manifest.
func WriteFlinkCluster(ctx context.Context, url string, records *api.ElectionBackup) (BackupFlinkCluster, error) {
	dir, err := open(ctx, url)
	if err != nil {
		return BackupFlinkCluster{}, err
	}
	data, err := proto.Marshal(records)
	if err != nil {
		return BackupFlinkCluster{}, err
	}
	entry := BackupFlinkCluster{Name: records.Election, SHA256: digest(data)}
	return entry, dir.Put(ctx, entry.file(), bytes.NewReader(data))
}

// Read returns the records from the backup at url, once it has checked that they are the ones listed.
func (c BackupFlinkCluster) Read(ctx context.Context, url string) (*api.ElectionBackup, error) {
	records, err := c.read(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("backup %s: Flink cluster %q: %w", url, c.Name, err)
	}
	return records, nil
}

func (c BackupFlinkCluster) read(ctx context.Context, url string) (*api.ElectionBackup, error) {
	if sum, err := hex.DecodeString(c.SHA256); err != nil || len(sum) != sha256.Size {
		return nil, fmt.Errorf("%w: its digest in %s is damaged", ErrNotBackup, manifestName)
	}
	dir, err := open(ctx, url)
	if err != nil {
		return nil, err
	}
	r, err := dir.Get(ctx, c.file(), 0, api.MaxMessageSize)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	data, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	records := &api.ElectionBackup{}
	if digest(data) != c.SHA256 || proto.Unmarshal(data, records) != nil || records.Election != c.Name {
		return nil, fmt.Errorf("%w: %s is damaged", ErrNotBackup, c.file())
	}
	return records, nil
}
