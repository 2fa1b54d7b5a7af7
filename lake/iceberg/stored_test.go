package iceberg

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/coordd/coordd/worker"
)

// Checkpoints and tables hold the texts in this file. Add a case when one gains a part, and never change one.

// storedEntries are held records, and also the note of a batch of changes.
const storedEntries = "a\x00\x00\x00\x00\x00\x00\x00\x0f" + `{"n":9,"s":"x"}` +
	"t\x00\x00\x00\x00\x00\x00\x00\x00" +
	"u\x00\x00\x00\x0d" + `{"key":["n"]}` + "\x00\x00\x00\x0f" + `{"n":1,"s":"a"}` +
	"u\x00\x00\x00\x0d" + `{"key":["n"]}` + "\x00\x00\x00\x0f" + `{"n":2,"s":"b"}` +
	"u\x00\x00\x00\x1f" + `{"key":["n"],"unchanged":["s"]}` + "\x00\x00\x00\x07" + `{"n":1}` +
	"d\x00\x00\x00\x0d" + `{"key":["n"]}` + "\x00\x00\x00\x07" + `{"n":2}`

// storedCommit returns the commit of two batches. The one that is listed first has the higher order.
func (f *fixture) storedCommit(notes [2]string) *worker.Commit {
	t := f.table()
	for i, name := range []string{"0_a_FIRST", "1_a_SECOND"} {
		dir := filepath.Join(f.dir, "db.db/t/data", name)
		check(os.MkdirAll(dir, 0o755))
		check(os.WriteFile(filepath.Join(dir, "note"), []byte(notes[i]), 0o644))
	}
	item := fmt.Sprintf(`[{"name":"1_a_SECOND","table":%q,"data":%q,"order":8,"changes":true},`+
		`{"name":"0_a_FIRST","table":%[1]q,"data":%[2]q,"order":7,"changes":true}]`,
		t.Metadata().TableUUID(), "file://"+f.dir+"/db.db/t/data")
	return &worker.Commit{Sink: "job", Checkpoint: 41, Items: [][]byte{[]byte(item)}}
}

func TestAStoredCommitOfChangesIsMadeOnce(t *testing.T) {
	f := newFixture(t, "schema=n int64,s string&key=n")
	f.publish(`{"n":0,"s":"truncated"}`)
	c := f.storedCommit([2]string{storedEntries, "a\x00\x00\x00\x00\x00\x00\x00\x0f" + `{"n":3,"s":"c"}`})
	for range 2 {
		check(f.commit(t.Context(), c))
		f.expect(`{"n":1,"s":"a"}`, `{"n":3,"s":"c"}`)
	}
	if mark := f.table().Properties()["coordd.checkpoint.job"]; mark != "41" {
		t.Errorf("the mark is %q", mark)
	}
}

// The list describes a file in iceberg-go's own encoding, which a new version of that library could change.
func TestAStoredListOfFilesKeepsItsMeaning(t *testing.T) {
	const note = `{"spec":0,"schema":0,"files":["AgAAAABAczM6Ly9sYWtlL3QvZGF0YS8wX2FfWC8wLnBhcnF1ZXQOUEFSUVVFVASyB` +
		`QAAAAACAgIQAQAAAAAAAAAAAgICEAIAAAAAAAAAAAAAAAACAmI="]}`
	f := newFixture(t, "schema=n int64,s string&partition_by=s")
	f.publish(`{"n":0,"s":"a"}`)
	files := must(decodeFileList(f.table(), []byte(note)))
	if len(files) != 1 {
		t.Fatalf("it has %d files", len(files))
	}
	file := files[0]
	got := must(json.Marshal([]any{
		file.FilePath(), file.FileFormat(), file.Count(), file.FileSizeBytes(), file.Partition(),
		file.LowerBoundValues(), file.UpperBoundValues(),
	}))
	const want = `["s3://lake/t/data/0_a_X/0.parquet","PARQUET",2,345,{"1000":"b"},` +
		`{"1":"AQAAAAAAAAA="},{"1":"AgAAAAAAAAA="}]`
	if string(got) != want {
		t.Errorf("the file is %s", got)
	}
}
