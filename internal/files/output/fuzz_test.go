package output

import (
	"math"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzNamesInTheStagingReadBack(f *testing.F) {
	f.Add("split", uint64(7), int64(0), int64(math.MaxInt64))
	f.Fuzz(func(t *testing.T, id string, checkpoint uint64, from, to int64) {
		piece := Piece{File: FileKey(id), Checkpoint: checkpoint, From: from, To: to}
		if got, ok := parsePiece(piece.name()); !ok || got != piece {
			t.Fatalf("%+v became %+v, %v", piece, got, ok)
		}
		part, m := Part{Checkpoint: checkpoint, Attempt: id}, mark{checkpoint, to}
		names := []string{mark{checkpoint / 2, to}.name(), part.stagedName(), m.name(), schemaNote}
		if got := latestMark(names); got != m {
			t.Fatalf("the latest of %q is %+v", names, got)
		}
		if len(upTo(names, checkpoint, stagedPrefix)) != 1 ||
			checkpoint > 0 && len(upTo(names, checkpoint-1, stagedPrefix)) != 0 {
			t.Fatalf("%s is not taken for a part of checkpoint %d", part.stagedName(), checkpoint)
		}
	})
}

func FuzzAPartThatPassesStaysInItsDirectory(f *testing.F) {
	f.Add("a1", "k=v", []byte(nil), ".gz")
	f.Add("a1", "", []byte("x/../../y"), "")
	f.Add("../a", "", []byte("."), "coordd-j/open")
	f.Fuzz(func(t *testing.T, attempt, folder string, path []byte, suffix string) {
		const job = Job("0a-1")
		p := Part{Attempt: attempt, Folder: folder, Path: path, Suffix: suffix}
		if p.check(job) != nil {
			return
		}
		published := filepath.Join("/out", p.name(job))
		if !strings.HasPrefix(published, "/out/") || strings.HasPrefix(published, "/out/"+stagingPrefix) ||
			filepath.Dir(filepath.Join("/staging", p.stagedName())) != "/staging" {
			t.Fatalf("%s is published as %s", p.stagedName(), published)
		}
	})
}
