package store

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
)

// Damage to the structure of a page is named, or else the log is whole. It never ends the process.
func FuzzDamagedPages(f *testing.F) {
	f.Add(uint8(0), uint16(10), []byte{0})
	f.Add(uint8(3), uint16(20), []byte{0xff, 0xff, 0xff, 0x7f})
	var sample []byte
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, page uint8, offset uint16, damage []byte) {
		if sample == nil {
			sample = sampleFile(t)
		}
		file, pages := slices.Clone(sample), treePages(sample)
		copy(file[pages[int(page)%len(pages)]:][:os.Getpagesize()][int(offset)%256:], damage)
		plant(t, dir, file)
		s, _, err := Open(options(dir))
		if err != nil {
			if !strings.Contains(err.Error(), "damaged") {
				t.Fatal(err)
			}
			return
		}
		defer func() { must(t, errors.Join(s.deleteRange(0, sampleEntries), s.Close())) }()
		for index := range uint64(sampleEntries) {
			var entry raft.Log
			if err := readEntry(dir, s.bolt, index+1, &entry); err != nil || len(bytes.Trim(entry.Data, "x")) > 0 {
				t.Fatalf("entry %d is %.20q, %v", index+1, entry.Data, err)
			}
		}
	})
}
