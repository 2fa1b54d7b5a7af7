package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/refusal"
)

const (
	// maxWholeCommand is the most that one log entry takes. A larger command goes in parts of partSize, which are
	// small so that a follower never waits long for one entry.
	maxWholeCommand = 8 << 20
	partSize        = 1 << 20
	// maxCommand is above the largest import: a checkpoint, a full outbox, and what the checkpoints that were
	// pending when it filled have added to it.
	maxCommand = 256 << 20
)

// passedThrough are the messages that a leader of the first release copied from workers and clients into its log,
// unknown fields included. It stored such fields and never acted on them. To open what it stored, and to reach the
// same state, this release keeps them too. Encode lets no new one in.
var passedThrough = []protoreflect.FullName{
	"coordd.v1.JobSpec", "coordd.v1.OperatorSpec", "coordd.v1.Input", "coordd.v1.CoordinatorSpec",
	"coordd.v1.CheckpointSettings", "coordd.v1.Property", "google.protobuf.Duration",
	"coordd.v1.Piece", "coordd.v1.FileHandle", "coordd.v1.Timings", "coordd.v1.Tagged", "coordd.v1.Parallelism",
}

// Encode returns what a leader proposes for a command, on a cluster that writes the given format. It sets the
// command's version to that format.
//
// A large command becomes several log commands. They must be proposed in order with nothing between them, and the
// last one's Result is the command's.
//
// Encode refuses a command that some member could not read, since that member would have to stop.
func Encode(cmd *api.Command, clusterFormat uint32) ([][]byte, error) {
	cmd.Version = clusterFormat
	if field := format.Unknown(cmd); field != "" {
		return nil, refusal.New(refusal.Invalid, "this coordd does not know %s, so it cannot store it", field)
	}
	if err := format.Require(clusterFormat, "the job", cmd); err != nil {
		return nil, err
	}
	data, err := proto.Marshal(cmd)
	switch {
	case err != nil:
		return nil, refusal.New(refusal.Invalid, "the command cannot be logged: %w", err)
	case len(data) <= maxWholeCommand:
		return [][]byte{data}, nil
	case len(data) > maxCommand:
		return nil, refusal.New(refusal.Conflict,
			"it takes %d bytes in the log, and the limit is %d", len(data), maxCommand)
	case clusterFormat < format.V2:
		return nil, format.TooOld(clusterFormat, format.V2,
			fmt.Sprintf("it takes more than %d bytes in the log (%d)", maxWholeCommand, len(data)))
	}
	return split(data, clusterFormat)
}

func split(data []byte, version uint32) ([][]byte, error) {
	chunks := slices.Collect(slices.Chunk(data, partSize))
	for i, chunk := range chunks {
		part := &api.Command_Part{Index: uint32(i), Last: i == len(chunks)-1, Data: chunk}
		encoded, err := proto.Marshal(&api.Command{Version: version, Change: &api.Command_Part_{Part: part}})
		if err != nil {
			return nil, err
		}
		chunks[i] = encoded
	}
	return chunks, nil
}

// decode fails for a command that this release might apply differently from the one that wrote it.
func decode(data []byte) (*api.Command, error) {
	cmd := &api.Command{}
	// Nearly every command is as long without its unknown fields as with them, and so has none. That spares the search.
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, cmd)
	allKnown := err == nil && proto.Size(cmd) == len(data)
	if !allKnown {
		err = proto.Unmarshal(data, cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("a job command in the log is damaged: %w", err)
	}
	if err := checkVersion("a job command in the log", cmd.Version); err != nil {
		return nil, err
	}
	var kept []protoreflect.FullName
	if cmd.Version == format.V1 {
		if cmd.GetPart() != nil || cmd.GetElection() != nil {
			return nil, errors.New(
				"a job command in the log is damaged: format 1 has no commands in parts, and no elections",
			)
		}
		if len(cmd.GetComplete().GetReused()) > 0 {
			return nil, errors.New("a job command in the log is damaged: format 1 leaves no pieces out")
		}
		kept = passedThrough
	}
	if allKnown {
		return cmd, nil
	}
	if field := format.Unknown(cmd, kept...); field != "" {
		return nil, fmt.Errorf("a job command in the log has %s, which this coordd does not know; upgrade this node",
			field)
	}
	return cmd, nil
}

func checkVersion(what string, version uint32) error {
	if version < format.V1 || version > format.Highest {
		return fmt.Errorf("%s has format version %d, and this coordd reads up to version %d; upgrade this node",
			what, version, format.Highest)
	}
	return nil
}

// applyPart collects the parts of a large command, and applies the command with its last part.
//
// A leader may die between two parts. Its command then has no effect: the parts that did reach the log are dropped
// by the next command, or by the next first part.
func (s *State) applyPart(part *api.Command_Part) (Result, error) {
	if part.Index == 0 {
		s.parts = nil
	}
	if int(part.Index) != len(s.parts) {
		s.parts = nil
		return Result{Err: fmt.Errorf("part %d of a command does not follow the part before it", part.Index)}, nil
	}
	// Clipped, so that append never writes to an array that a snapshot shares.
	s.parts = append(slices.Clip(s.parts), part.Data)
	if !part.Last {
		return Result{}, nil
	}
	whole := bytes.Join(s.parts, nil)
	s.parts = nil
	cmd, err := decode(whole)
	if err != nil {
		return Result{}, err
	}
	return s.apply(cmd), nil
}
