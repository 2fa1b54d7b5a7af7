package sink

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/coordd/coordd/internal/files/output"
)

// Checkpoints hold such texts. Add a case when a committable gains a field, and never change one.
func TestAStoredCommittableKeepsItsMeaning(t *testing.T) {
	for text, want := range map[string]item{
		`{"job":"0a-1","dir":"L291dA==","read":9,"part":{"checkpoint":4,"subtask":1,"attempt":"a","size":7,"upload":"u"}}`: {
			Job: "0a-1", Dir: []byte("/out"), Read: 9,
			Part: &output.Part{Checkpoint: 4, Subtask: 1, Attempt: "a", Size: 7, Upload: "u"},
		},
		`{"job":"0a-1","dir":"L291dA==","parts":[{"checkpoint":4,"subtask":0,"attempt":"a","size":7,"index":2,` +
			`"folder":"k=v","path":"/w==","suffix":".parquet","joins":"3415"}],"lists":["list-4-0-a"]}`: {
			Job: "0a-1", Dir: []byte("/out"), Lists: []string{"list-4-0-a"},
			Parts: []output.Part{{
				Checkpoint: 4, Attempt: "a", Size: 7, Index: 2,
				Folder: "k=v", Path: []byte{0xff}, Suffix: ".parquet", Joins: "3415",
			}},
		},
	} {
		var got item
		if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is read as %+v, %v", text, got, err)
		}
		if written, err := json.Marshal(want); err != nil || string(written) != text {
			t.Errorf("%s is now written as %s, %v", text, written, err)
		}
	}
}
