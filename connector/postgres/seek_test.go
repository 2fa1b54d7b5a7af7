package postgres

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/coordd/coordd/worker"
)

func TestASeekIsRefusedUnlessItsPositionIsWhole(t *testing.T) {
	var p plan
	p.Tables = slices.Grow(p.Tables, 2)[:2]
	data, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	for to, taken := range map[string]bool{
		`{"slot":"s","lsn":123,"table":2}`:   true,
		``:                                   false,
		`0/16B3748`:                          false,
		`{"lsn":123}`:                        false,
		`{"lsn":123,"table":2}`:              false,
		`{"slot":"s","lsn":123}`:             false,
		`{"slot":"s","lsn":123,"table":3}`:   false,
		`{"slot":"s","lns":123,"table":2}`:   false,
		`{"slot":"s","lsn":123,"table":2} x`: false,
	} {
		if err := (&source{streams: true}).checkSeek(worker.Split{Data: data}, []byte(to)); (err == nil) != taken {
			t.Errorf("a seek to %s: %v", to, err)
		}
	}
}
