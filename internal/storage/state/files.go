package state

import (
	"bytes"
	"context"
	"io"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/statekind"
	"github.com/coordd/coordd/internal/storage"
)

const maxFileID = 512

// File is content that never changes, under an id that is never used for other content of the same
// state, by any subtask or attempt.
type File struct {
	ID string
	// A keyed file goes to every subtask that owns some of the key groups [Start, End). Any other
	// file goes to one subtask.
	Keyed      bool
	Start, End int
	// Data is the content, unless Write is set. It may be saved inline, and must not change.
	Data []byte
	// Write is called during the upload, if no file of this id can be reused.
	Write func(context.Context, io.Writer) error
}

// StoredFile is a restored File. Its key groups are narrowed to those that this subtask owns.
type StoredFile struct {
	ID         string
	Keyed      bool
	Start, End int
	Size       int64

	op    *Operator
	piece *api.Piece
}

// AddFile adds a file to a state, after those added before. A file that a snapshot does not add is
// not in its checkpoint.
func (s *Snapshot) AddFile(op *Operator, name string, f File) error {
	if f.ID == "" || len(f.ID) > maxFileID {
		return op.errorf(name, "a file's id needs 1 to %d bytes", maxFileID)
	}
	p := &api.Piece{Name: name, Keyed: f.Keyed, End: 1, Meta: append([]byte(statekind.File), f.ID...)}
	if f.Keyed {
		if err := op.checkRange(name, f); err != nil {
			return err
		}
		p.Start, p.End = uint32(f.Start), uint32(f.End)
	}
	if err := s.claim(op, name, statekind.File); err != nil {
		return err
	}
	for i := len(s.blobs) - 1; i >= 0; i-- {
		if b := s.blobs[i]; b.id.operator == op.name && b.id.state == name {
			if b.piece.Keyed != f.Keyed {
				return op.errorf(name, "some of its files are keyed and some are not; give each sort its own name")
			}
			break
		}
	}
	s.blobs = append(s.blobs,
		&blob{id: op.content(name, string(p.Meta)), piece: p, parts: [][]byte{f.Data}, write: f.Write})
	return nil
}

// checkRange keeps a restored file from growing back over key groups that it lost. Its records for
// them may be out of date.
func (op *Operator) checkRange(name string, f File) error {
	if f.Start < op.groups.Start || f.End > op.groups.End || f.Start >= f.End {
		return op.errorf(name, "file %q covers the key groups [%d, %d), and this subtask owns [%d, %d)",
			f.ID, f.Start, f.End, op.groups.Start, op.groups.End)
	}
	restored := op.fileRanges[[2]string{name, f.ID}]
	for _, r := range restored {
		if r[0] <= f.Start && f.End <= r[1] {
			return nil
		}
	}
	if len(restored) > 0 {
		return op.errorf(name,
			"file %q is added for the key groups [%d, %d), but was restored for [%d, %d); keep the restored range",
			f.ID, f.Start, f.End, restored[0][0], restored[0][1])
	}
	return nil
}

// offerFiles makes restored files reusable. If one id stands for two contents, none is reusable,
// and Files refuses the state.
func (op *Operator) offerFiles(state string, pieces []*api.Piece) {
	files := map[string]*api.FileHandle{}
	for _, p := range pieces {
		if statekind.Of(p) != statekind.File {
			continue
		}
		id := string(p.Meta)
		if p.Keyed {
			key := [2]string{state, id[1:]}
			op.fileRanges[key] = append(op.fileRanges[key], [2]int{int(p.Start), int(p.End)})
		}
		if other := files[id]; other == nil {
			files[id] = p.File
		} else if p.File != nil && (other.Size != p.File.Size || other.Checksum != p.File.Checksum) {
			op.ambiguous[state] = id[1:]
			return
		}
	}
	for id, file := range files {
		op.keeper.restored(op.content(state, id), file)
	}
}

// Files lists the restored files of a state. Those of one old subtask keep their order.
func (op *Operator) Files(name string) ([]StoredFile, error) {
	pieces, err := op.pieces(name, statekind.File)
	if id, ok := op.ambiguous[name]; ok {
		return nil, op.errorf(
			name,
			"two different files have the id %q; go back to the earlier parallelism, and make ids unique across subtasks",
			id,
		)
	}
	var files []StoredFile
	for _, p := range pieces {
		f := StoredFile{ID: string(p.Meta[1:]), Keyed: p.Keyed, Size: int64(len(p.Inline)), op: op, piece: p}
		if p.Keyed {
			f.Start, f.End = int(p.Start), int(p.End)
		}
		if p.File != nil {
			f.Size = int64(p.File.Size)
		}
		if p.Start < p.End {
			files = append(files, f)
		}
	}
	return files, err
}

// Open streams the content. A read fails before the end if the file is damaged.
func (f StoredFile) Open(ctx context.Context) (io.ReadCloser, error) {
	if f.piece.File == nil {
		return io.NopCloser(bytes.NewReader(f.piece.Inline)), nil
	}
	r, err := storage.ReadFile(ctx, f.op.keeper.cfg.Store, f.piece.File)
	if err != nil {
		return nil, f.op.errorf(f.piece.Name, "%w", err)
	}
	return r, nil
}

// Read returns the whole content, which the caller must not change.
func (f StoredFile) Read(ctx context.Context) ([]byte, error) {
	data, err := f.op.read(ctx, f.piece)
	if err != nil {
		return nil, f.op.errorf(f.piece.Name, "%w", err)
	}
	return data, nil
}
