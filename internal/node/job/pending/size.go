package pending

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/format"
)

// The limits of one checkpoint. They count it whole, however little of it is new, because each node holds it whole
// and a savepoint must take it.
const (
	// MaxSizeV1 leaves room in one log entry for the confirmed commits that every command carries.
	MaxSizeV1 = 7 << 20
	// MaxSize holds from format 2 on, where a command may span entries. Together with a full outbox it stays below
	// the largest command and the largest savepoint.
	MaxSize = 64 << 20
	// MaxItems bounds the pieces and reports, of which a savepoint takes twice as many.
	MaxItems = 1 << 21
	// MaxCommittablesSize keeps a commit within one message to a worker.
	MaxCommittablesSize = 7 << 20
	// MaxTaskSize bounds one task's pieces, so that one message can restore it and name its peers.
	MaxTaskSize = 8 << 20
)

// CheckSize says whether the acknowledgements so far are already too large for one checkpoint.
func (c *Checkpoint) CheckSize(clusterFormat uint32) error {
	return checkBytes(c.ackBytes, clusterFormat)
}

// CheckSize says whether a completion, with no piece left out, is too large.
func CheckSize(complete *api.Command_Complete, clusterFormat uint32) error {
	size := proto.Size(complete)
	if size <= MaxSizeV1 {
		return nil
	}
	if err := checkBytes(size, clusterFormat); err != nil {
		return err
	}
	if proto.Size(&api.Command_Complete{Committables: complete.Committables}) > MaxCommittablesSize {
		return fmt.Errorf("its committables take over %d bytes, the limit of one checkpoint; make them smaller",
			MaxCommittablesSize)
	}
	if n := countItems(complete.Checkpoint); n > MaxItems {
		return fmt.Errorf("it has %d pieces of state and reports, and the limit of one checkpoint is %d; "+
			"use fewer files, states and counters", n, MaxItems)
	}
	return nil
}

// CheckTasks says whether a task of a checkpoint that has all its parts is too large to be restored.
func (s *Set) CheckTasks(c *Checkpoint) error {
	if c.ackBytes <= MaxTaskSize {
		return nil
	}
	for _, t := range s.table.All() {
		size := 0
		for _, part := range c.acks[t.Ordinal].Operators {
			size += proto.Size(&api.LeaderMessage_Restore{Pieces: part.Pieces})
		}
		if size > MaxTaskSize {
			return fmt.Errorf(
				"the file handles and inline state of task %s take over %d bytes, the limit of one task; "+
					"use fewer files or more subtasks",
				t.Key,
				MaxTaskSize,
			)
		}
	}
	return nil
}

func checkBytes(size int, clusterFormat uint32) error {
	const tooLarge = "its file handles, inline state, committables and reports take over %d bytes, " +
		"the limit of one checkpoint%s; use fewer files and smaller committables%s"
	switch {
	case clusterFormat < format.V2 && size > MaxSizeV1:
		return fmt.Errorf(tooLarge, MaxSizeV1, " at format 1", ", or run `coordd cluster upgrade`")
	case size > MaxSize:
		return fmt.Errorf(tooLarge, MaxSize, "", "")
	}
	return nil
}

func countItems(c *api.Checkpoint) (n int) {
	for range checkpoint.Pieces(c) {
		n++
	}
	for _, op := range c.Operators {
		n += len(op.Reports)
	}
	return n
}
