package iceberg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/parquet/file"
	ice "github.com/apache/iceberg-go"

	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/lake/internal/parquetfile"
)

// edit is one try of a commit: the data files that it adds to a snapshot and removes from it.
type edit struct {
	*target
	files          storage
	added, removed []ice.DataFile
	// kept are the snapshot's other files. They are listed only when a change needs them.
	kept   []ice.DataFile
	listed bool
	// superseded are the paths of files that were added, and then rewritten or truncated. No snapshot holds them.
	superseded []string

	// own is the batch of the files that the edit itself writes. It exists if claimed is set.
	own           batch
	claimed, sent bool
	// rows wait to be written, and size is their bytes.
	rows rowList
	size int
}

func (e *edit) add(ctx context.Context, b batch) error {
	note, err := readFile(e.files, b.note())
	if err != nil {
		return fmt.Errorf("read what waits for the commit: %w", err)
	}
	if !b.Changes {
		files, err := decodeFileList(e.target, note)
		e.added = append(e.added, files...)
		return err
	}
	entries, err := decodeEntries(note)
	if err != nil {
		return err
	} else if err := e.list(); err != nil {
		return err
	}
	return e.apply(ctx, entries)
}

func (e *edit) list() error {
	if e.listed || e.CurrentSnapshot() == nil {
		return nil
	}
	e.listed = true
	manifests, err := e.CurrentSnapshot().Manifests(e.files)
	if err != nil {
		return err
	}
	for _, m := range manifests {
		for entry, err := range m.Entries(e.files, true) {
			if err != nil {
				return err
			}
			// Rewriting a file without regard to the deletes on it would bring their rows back.
			f := entry.DataFile()
			if f.ContentType() != ice.EntryContentData || f.FileFormat() != ice.ParquetFile {
				return fmt.Errorf(
					"changes apply only to a table of Parquet data files with no delete files, and it has %s; "+
						"compact it",
					f.FilePath(),
				)
			}
			e.kept = append(e.kept, f)
		}
	}
	return nil
}

// drop takes the files for which drops returns true out of the result.
func (e *edit) drop(drops func(ice.DataFile) (bool, error)) error {
	kept, added := e.kept, e.added
	e.kept, e.added = nil, nil // drops may add files.
	for i, f := range slices.Concat(kept, added) {
		dropped, err := drops(f)
		switch inSnapshot := i < len(kept); {
		case err != nil:
			return err
		case inSnapshot && dropped:
			e.removed = append(e.removed, f)
		case inSnapshot:
			e.kept = append(e.kept, f)
		case !dropped:
			e.added = append(e.added, f)
		default:
			e.superseded = append(e.superseded, f.FilePath())
		}
	}
	return nil
}

// write keeps row, so the caller must not change it.
func (e *edit) write(ctx context.Context, row []byte) error {
	if e.rows, e.size = append(e.rows, row), e.size+len(row); e.size >= defaultBufferSize {
		return e.flush(ctx)
	}
	return nil
}

func (e *edit) flush(ctx context.Context) error {
	if len(e.rows) == 0 {
		return nil
	}
	if !e.claimed {
		if err := e.files.WriteFile(e.own.claim(), nil); err != nil {
			return err
		}
		e.claimed = true
	}
	written, err := e.own.writeRows(ctx, e.files, e.target, e.rows.each)
	e.added, e.rows, e.size = append(e.added, written...), nil, 0
	return err
}

// readRows calls each with every row of a data file and its position. The row has the table's present column names,
// and is valid until each returns.
func (e *edit) readRows(ctx context.Context, f ice.DataFile, each func(position int, row []byte) error) (err error) {
	src, err := e.files.Open(f.FilePath())
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, src.Close()); err != nil {
			err = fmt.Errorf("rewrite %s: %w", f.FilePath(), err)
		}
	}()
	section := io.NewSectionReader(src, 0, f.FileSizeBytes())
	r, err := parquetfile.NewReader(section)
	if err != nil {
		return err
	}
	renamed, err := e.renamedColumns(section)
	if err != nil {
		return err
	}
	var row []byte
	position := 0
	for group := range r.Groups() {
		err := r.ReadGroup(group, func(b *table.Batch, records int) (err error) {
			for range records {
				if row, err = b.AppendNext(row[:0]); err != nil {
					return err
				} else if row, err = rename(row, renamed); err != nil {
					return err
				} else if err := each(position, row); err != nil {
					return err
				}
				position++
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// renamedColumns maps the names of a file's columns to their present names, where those differ. A column that has
// been dropped has the name "". Iceberg knows columns by their ids.
func (e *edit) renamedColumns(src *io.SectionReader) (map[string]string, error) {
	r, err := file.NewParquetReader(src)
	if err != nil {
		return nil, err
	}
	schema := r.MetaData().Schema
	renamed := map[string]string{}
	for i := range schema.Root().NumFields() {
		column := schema.Root().Field(i)
		if column.FieldID() < 0 {
			return nil, errors.New("its columns have no ids; compact the table")
		}
		if now, _ := e.Schema().FindFieldByID(int(column.FieldID())); now.Name != column.Name() {
			renamed[column.Name()] = now.Name
		}
	}
	for i := range schema.NumColumns() {
		n := schema.Column(i).SchemaNode()
		if renamed, top := renamed[schema.ColumnRoot(i).Name()]; top && renamed == "" || n == schema.ColumnRoot(i) {
			continue
		}
		now, found := e.Schema().FindFieldByID(int(n.FieldID()))
		if !found || now.Name != n.Name() && now.Name != "element" {
			return nil, fmt.Errorf("its nested field %s has been renamed or dropped; compact the table", n.Path())
		}
	}
	return renamed, nil
}

func rename(row []byte, renamed map[string]string) ([]byte, error) {
	if len(renamed) == 0 {
		return row, nil
	}
	old, err := parseObject(row)
	now := object{}
	for name, value := range old {
		if other, found := renamed[name]; !found {
			now[name] = value
		} else if other != "" {
			now[other] = value
		}
	}
	return now.encode(), err
}
