package kafka

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/coordd/coordd/worker"
)

// Checkpoints and brokers hold the texts in this file. Add a case when one gains a part, and never change one.

func TestAStoredSplitKeepsItsMeaning(t *testing.T) {
	const id = "orders 3 AAECAwQFBgcICQoLDA0ODw=="
	want := partition{
		split: id, topic: "orders", topicID: "AAECAwQFBgcICQoLDA0ODw==", number: 3,
		offset: fromBeginning, end: noEnd, epoch: noEpoch,
	}
	if p, err := partitionOf(id, []byte("-1 9223372036854775807"), nil); err != nil || *p != want {
		t.Errorf("a split that has not begun is %#v, %v", p, err)
	}
	want.offset, want.epoch, want.end = 1200, 4, 5000
	if p, err := partitionOf(id, []byte("10 5000"), []byte("1200 4")); err != nil || *p != want {
		t.Errorf("a split under way is %#v, %v", p, err)
	}
	if got := want.position().At; string(got) != "1200 4" {
		t.Errorf("its position is now written as %q", got)
	}
}

func TestAStoredCommittableKeepsItsMeaning(t *testing.T) {
	const id = "coordd.9a1c62f31bbaa55e.2.41.ca978112ca1bbdca.1"
	const text = `{"writer":{"sink":"coordd.9a1c62f31bbaa55e","subtask":2,"restored":41,"attempt":"ca978112ca1bbdca"},` +
		`"parallelism":4,"first":true,"transaction":{"id":"` + id + `","producer":7,"epoch":3,` +
		`"topic":"out","spans":[{"partition":1,"first":10,"last":19,"records":8}]}}`
	w := newWriterID("coordd",
		&worker.Task{ClusterID: "c", JobID: 1, Operator: "write", Index: 2, Restored: 41, AttemptID: "a"})
	want := committable{Writer: w, Parallelism: 4, First: true, Transaction: &transaction{
		ID: w.transactionalID(1), ProducerID: 7, Epoch: 3, Topic: "out",
		Spans: []span{{Partition: 1, First: 10, Last: 19, Records: 8}},
	}}
	var got committable
	if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is read as %+v, %v", got, err)
	}
	if written, err := json.Marshal(want); err != nil || string(written) != text {
		t.Errorf("it is now written as %s, %v", written, err)
	}
}
