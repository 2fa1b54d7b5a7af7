package election

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/refusal"
)

// These limits are applied with the log, so they are part of the format.
const (
	maxElections = 1000
	// maxElectionBytes lets all of an election's records travel in one message, also as JSON.
	maxElectionBytes = 10 << 20
	maxTotalBytes    = 256 << 20
	// itemOverhead is what a record or an address counts beside its encoded size.
	itemOverhead = 256
	maxChanges   = 1000

	maxName  = 256
	maxKey   = 1 << 10
	maxText  = 4 << 10
	maxValue = 1 << 20
)

func sizeOf[M proto.Message](items ...M) int {
	size := 0
	for _, item := range items {
		size += proto.Size(item) + itemOverhead
	}
	return size
}

// excess says which limit an election would pass if its size changed so, or is empty.
func (s *State) excess(before, after int) string {
	switch total := s.bytes - before + after; {
	case after > maxElectionBytes:
		return fmt.Sprintf("the Flink cluster's records would take %d bytes, and the limit is %d",
			after, maxElectionBytes)
	case total > maxTotalBytes:
		return fmt.Sprintf("the records of all Flink clusters would take %d bytes, and the limit is %d",
			total, maxTotalBytes)
	}
	return ""
}

func (s *State) checkRoom() error {
	if len(s.elections) >= maxElections {
		return refusal.New(refusal.Limit,
			"there are %d Flink clusters, which is the limit; free some with `coordd flink delete`", maxElections)
	}
	return nil
}

// CheckName refuses a name or an id that is empty or too long.
func CheckName(what, name string) error {
	if name == "" || len(name) > maxName {
		return refusal.New(refusal.Invalid, "%s must have 1 to %d bytes, and has %d", what, maxName, len(name))
	}
	return nil
}

// CheckWrite refuses a write that is malformed. For one that is only too large, it returns a sentence that says so.
func CheckWrite(w *api.ElectionWrite) (excess string, err error) {
	if w.Sequence == 0 || len(w.Changes) > maxChanges {
		return "", refusal.New(
			refusal.Invalid,
			"a write needs a sequence number, and has at most %d changes",
			maxChanges,
		)
	}
	for i, c := range w.Changes {
		a := c.GetPublish()
		if _, prefix := c.Change.(*api.ElectionWrite_Change_RemovePrefix); !prefix &&
			cmp.Or(c.GetPut().GetKey(), c.GetRemove(), a.GetComponent()) == "" {
			return "", refusal.New(refusal.Invalid, "change %d of the write has no key and no component", i+1)
		}
		excess = cmp.Or(excess, recordExcess(c.GetPut()),
			tooLong("the key", len(c.GetRemove())+len(c.GetRemovePrefix()), maxKey),
			tooLong("the component", len(a.GetComponent()), maxText),
			tooLong("the address", len(a.GetAddress()), maxText),
			tooLong("the session", len(a.GetSession()), maxText))
	}
	return excess, cmp.Or(CheckName("the election's name", w.Election), CheckName("the contender's id", w.Contender))
}

// CheckBackup refuses records that no election could have held.
func CheckBackup(b *api.ElectionBackup) error {
	previous := ""
	for _, r := range b.Records {
		if excess := recordExcess(r); excess != "" {
			return refusal.New(refusal.Limit, "%s", excess)
		}
		if r.Key <= previous {
			return refusal.New(refusal.Invalid, "record %q is out of order", r.Key)
		}
		previous = r.Key
	}
	return CheckName("the election's name", b.Election)
}

func recordExcess(r *api.ElectionRecord) string {
	return cmp.Or(
		tooLong("the record's key", len(r.GetKey()), maxKey),
		tooLong("the record's value", len(r.GetValue()), maxValue),
		tooLong("the record's job", len(r.GetJob()), maxText),
		tooLong("the record's job name", len(r.GetJobName()), maxText),
		tooLong("the checkpoint's path", len(r.GetCheckpoint().GetPath()), maxText),
	)
}

func tooLong(what string, size, limit int) string {
	if size > limit {
		return fmt.Sprintf("%s has %d bytes, and the limit is %d", what, size, limit)
	}
	return ""
}
