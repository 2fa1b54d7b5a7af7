package iceberg

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/codec"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/lake/internal/parquetfile"
)

// groupSize is about how many bytes of columns make a row group.
const groupSize = 8 << 20

// A batch is a directory of files that one commit adds. A committable is a list of batches, in JSON.
//
// A claim is made before a batch's first file, and withdrawn before the table can hold any of them. CleanUp removes
// only batches with a claim, so it needs no look into the table's snapshots, which expire and are rewritten.
type batch struct {
	// Name is SUBTASK_ATTEMPT_RANDOM, but see tryOwner.
	Name string `json:"name"`
	// Table is the table's UUID, and Data is the directory in which its batches were made at the time.
	Table string `json:"table"`
	Data  string `json:"data"`
	// Order rises with the age of the records. A commit applies batches in that order.
	Order uint64 `json:"order"`
	// Changes says that the note holds entries. Otherwise it is a fileList.
	Changes bool `json:"changes,omitempty"`
}

// fileList describes data files, and says by which spec and schema their descriptions are encoded.
type fileList struct {
	Spec   int      `json:"spec"`
	Schema int      `json:"schema"`
	Files  [][]byte `json:"files"`
}

// fileListVersion is the table format in which a fileList is encoded, whatever that of the table.
const fileListVersion = 2

func newBatch(t *target, owner string) batch {
	data := cmp.Or(t.Properties()[icetable.WriteDataPathKey], strings.TrimSuffix(t.Location(), "/")+"/data")
	return batch{
		Name:  owner + "_" + rand.Text()[:12],
		Table: t.Metadata().TableUUID().String(),
		Data:  strings.TrimSuffix(data, "/"),
	}
}

func (b batch) owner() string  { return b.Name[:max(strings.LastIndexByte(b.Name, '_'), 0)] }
func (b batch) dir() string    { return b.Data + "/" + b.Name }
func (b batch) note() string   { return b.dir() + "/note" }
func (b batch) claims() string { return b.Data + "/_coordd" }
func (b batch) claim() string  { return b.claims() + "/" + b.Name }

// write stores entries: as they are under Changes, for the commit to apply, and otherwise as data files.
func (b batch) write(ctx context.Context, t *target, entries chunks) error {
	files, err := storageOf(ctx, t.Table)
	if err != nil {
		return err
	} else if err := files.WriteFile(b.claim(), nil); err != nil {
		return err
	}
	if b.Changes {
		var note bytes.Buffer
		if err := entries.writeTo(&note); err != nil {
			return err
		}
		return files.WriteFile(b.note(), note.Bytes())
	}
	written, err := b.writeRows(ctx, files, t, entries.eachRow)
	if err != nil {
		return err
	}
	spec := t.Spec()
	list := fileList{Spec: spec.ID(), Schema: t.Schema().ID, Files: make([][]byte, len(written))}
	for i, f := range written {
		if list.Files[i], err = codec.EncodeDataFile(f, spec, t.Schema(), fileListVersion); err != nil {
			return err
		}
	}
	note, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return files.WriteFile(b.note(), note)
}

func decodeFileList(t *target, note []byte) (files []ice.DataFile, _ error) {
	var list fileList
	if err := json.Unmarshal(note, &list); err != nil {
		return nil, err
	}
	spec, schema := t.Metadata().PartitionSpecByID(list.Spec), t.Schemas()[list.Schema]
	if spec == nil || schema == nil {
		return nil, errors.New("it no longer has the schema or the partition spec of files that wait for their commit")
	}
	for _, encoded := range list.Files {
		f, err := codec.DecodeDataFile(encoded, *spec, schema, fileListVersion)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

// writeRows writes one file for each partition. Only one is open at a time, so memory does not grow with their number.
func (b batch) writeRows(
	ctx context.Context,
	files storage,
	t *target,
	rows rowSource,
) (written []ice.DataFile, _ error) {
	partitions, err := t.partitionRows(rows)
	if err != nil {
		return nil, err
	}
	columns := table.NewBatch(t.fields)
	for _, p := range partitions {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		path := b.dir() + "/" + rand.Text()[:12] + ".parquet"
		dst, err := files.Create(path)
		if err != nil {
			return nil, err
		}
		f, err := writeDataFile(dst, path, t, p, columns)
		if err := errors.Join(err, dst.Close()); err != nil {
			return nil, err
		}
		written = append(written, f)
	}
	return written, nil
}

func writeDataFile(dst io.Writer, path string, t *target, p *partition, columns *table.Batch) (ice.DataFile, error) {
	counted := &countingWriter{Writer: dst}
	buffered := bufio.NewWriterSize(counted, 64<<10)
	w, err := parquetfile.NewWriter(buffered, t.fields)
	if err != nil {
		return nil, err
	}
	writeGroup := func() error {
		defer columns.Reset()
		return w.WriteGroup(columns)
	}
	err = p.rows(func(row []byte) error {
		if err := columns.AddJSON(row); err != nil {
			return fmt.Errorf("its schema has changed, and a row no longer fits: %w", err)
		} else if columns.Len()%256 == 0 && columns.Size() >= groupSize {
			return writeGroup()
		}
		return nil
	})
	if err == nil {
		err = writeGroup()
	}
	if err != nil {
		return nil, err
	}
	if err := errors.Join(w.Close(), buffered.Flush()); err != nil {
		return nil, err
	}
	footer, err := w.Metadata()
	if err != nil {
		return nil, err
	}
	return icetable.DataFileFromMetadata(icetable.DataFileArgs{
		Schema: t.Schema(), Spec: t.Spec(), Properties: t.Properties(), FormatVersion: t.Metadata().Version(),
		Format: ice.ParquetFile, Metadata: footer, FilePath: path, FileSize: counted.n,
		Content: ice.EntryContentData, PartitionValues: p.values,
	})
}

type countingWriter struct {
	io.Writer
	n int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.n += int64(n)
	return n, err
}

// remove removes a batch that the table cannot hold. The claim goes last, so that a crash leaves it to the next try.
func (b batch) remove(files storage) error {
	names, err := listFiles(files, b.dir())
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := unlessMissing(files.Remove(b.dir() + "/" + name)); err != nil {
			return err
		}
	}
	if _, local := files.(syncedFS); local {
		_ = files.Remove(b.dir()) // It may be gone, or a paused attempt may have written to it again.
	}
	return unlessMissing(files.Remove(b.claim()))
}

func removeDeadBatches(ctx context.Context, t *target, dead func(subtask int, attemptID string) bool) error {
	files, err := storageOf(ctx, t.Table)
	if err != nil {
		return err
	}
	b := newBatch(t, "")
	names, err := listFiles(files, b.claims())
	for _, b.Name = range names {
		index, attempt, _ := strings.Cut(b.owner(), "_")
		if subtask, malformed := strconv.Atoi(index); malformed == nil && dead(subtask, attempt) {
			err = errors.Join(err, b.remove(files))
		}
	}
	return err
}
