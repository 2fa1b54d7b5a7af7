package sink

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/files/output"
	"github.com/coordd/coordd/internal/files/rows"
)

// Only the end of the data may pass for the end of the frames, or output that was held back would vanish.
func FuzzAFramesHeadIsWholeOrRefused(f *testing.F) {
	head := appendFrameHead(nil, group{"k=v", "id\n"}, 2)
	f.Add(append(head, "1\n"...))
	f.Add(head[:frameHeadSize])
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		g, size, err := readFrameHead(r)
		if errors.Is(err, io.EOF) != (len(data) == 0) {
			t.Fatalf("got %v", err)
		}
		if err == nil && !bytes.Equal(appendFrameHead(nil, g, size), data[:len(data)-r.Len()]) {
			t.Fatalf("got %q and %d", g, size)
		}
	})
}

func FuzzAPiecesHeaderIsWholeOrLost(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x03id\n1\n"))
	f.Add([]byte("\xff\xff\xff\xffid\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		header, err := readPieceHeader(r)
		read := append(binary.BigEndian.AppendUint32(nil, uint32(len(header))), header...)
		if err == nil && !bytes.Equal(read, data[:len(data)-r.Len()]) || err != nil && !errors.Is(err, output.ErrLost) {
			t.Fatalf("got %q, %v", header, err)
		}
	})
}

func FuzzAPartitionIsOneFolderThatNamesItsValue(f *testing.F) {
	for _, value := range []string{"../a b%2F=é", "", nullPartition} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "")
		p, err := newPartitioner(Config{Format: rows.JSONL, PartitionBy: []string{"k"}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		folder, err := p.folderOf(append(rows.AppendJSONString([]byte(`{"k":`), []byte(value)), "}\n"...))
		if err != nil && 3*len(value)+len("k=") > maxFolderName {
			return
		}
		escaped := strings.TrimPrefix(string(folder), "k=")
		got, unescapeErr := url.PathUnescape(escaped)
		if escaped == nullPartition {
			got = ""
		}
		if err != nil || unescapeErr != nil || got != value || strings.ContainsAny(escaped, "/=\x00") {
			t.Fatalf("its folder is %q, %v", folder, err)
		}
	})
}
