package edge

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/coordd/coordd/checkpoint"
)

// Kind says what a task must do with an Item.
type Kind int

// The kinds of Item.
const (
	// Woken says that the wake channel given to Next had a value, so the task should look at its own messages.
	Woken Kind = iota
	// Records is a batch, all of which the task handles before it asks for the next item.
	Records
	// Snapshot says to forward the barrier and take the snapshot now.
	Snapshot
	// Decline says that the checkpoint cannot be taken.
	Decline
)

// Admission says which records a task takes from its inbox. A higher one admits fewer.
type Admission int32

// The admissions.
const (
	AdmitAll Admission = iota
	// AdmitForBarriers admits records only while a checkpoint waits for them to be read.
	AdmitForBarriers
	AdmitNone
)

// Item is what an inbox yields.
type Item struct {
	Kind Kind
	// Input is the records' position among the inputs of the operator's spec.
	Input int
	// Barrier is set for Snapshot and Decline.
	Barrier checkpoint.Barrier
	// StartedAt is when a snapshot's first barrier was read, and Alignment how long the rest took.
	StartedAt time.Time
	Alignment time.Duration
	// Reason is set for Decline.
	Reason error

	batch []byte
}

// Records yields the batch's records, which are valid until the inbox's next Next.
func (it Item) Records() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := it.batch; len(rest) > 0; {
			size, n := binary.Uvarint(rest)
			end := n + int(size)
			if !yield(rest[n:end:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// wholeRecords reports whether Records can walk a batch.
func wholeRecords(batch []byte) bool {
	for len(batch) > 0 {
		size, n := binary.Uvarint(batch)
		if n <= 0 || size > uint64(len(batch)-n) {
			return false
		}
		batch = batch[n+int(size):]
	}
	return true
}
