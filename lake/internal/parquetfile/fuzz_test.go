package parquetfile

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/coordd/coordd/internal/table"
)

func FuzzARecordSurvivesAFile(f *testing.F) {
	for id := range 3 {
		f.Add([]byte(record(id)))
	}
	schema, err := table.Parse(everyType)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		b := table.NewBatch(schema)
		if b.AddJSON(line) != nil {
			return
		}
		var file bytes.Buffer
		w, err := NewWriter(&file, schema)
		if err != nil || w.WriteGroup(b) != nil || w.Close() != nil {
			t.Fatal("the record cannot be written", err)
		}
		want, err := b.AppendNext(nil)
		if _, got, readErr := read(file.Bytes()); err != nil || readErr != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s became %s: %v, %v", want, got, err, readErr)
		}
	})
}

// A damaged file may read as other values, but only as JSON.
func FuzzADamagedFileIsRefusedOrGivesRecords(f *testing.F) {
	sample, _, _ := write(f, 3)
	f.Add(uint16(40), []byte{0xff})
	f.Add(uint16(len(sample)-200), []byte{0x15, 0x02})
	f.Fuzz(func(t *testing.T, at uint16, damage []byte) {
		data := bytes.Clone(sample)
		copy(data[int(at)%len(data):], damage)
		_, records, err := read(data)
		for line := range bytes.Lines(records) {
			if err == nil && !json.Valid(line) {
				t.Fatalf("it gives %q", line)
			}
		}
	})
}
