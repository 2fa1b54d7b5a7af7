package fsm

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
)

// Snapshot captures the state in time proportional to the number of jobs. What it returns may be
// written while later commands are applied. Equal states give equal bytes.
func (s *State) Snapshot() io.WriterTo {
	s.mu.RLock()
	defer s.mu.RUnlock()
	header := &api.SnapshotHeader{
		Version:   s.version,
		LastJobId: s.lastJobID,
		Jobs:      uint64(len(s.jobs)),
		Deletions: s.deletions,
		Parts:     s.parts,
		Elections: s.elections.Snapshot(),
	}
	messages := snapshot{header}
	for _, r := range s.records() {
		messages = append(messages, r)
	}
	return messages
}

type snapshot []proto.Message

func (s snapshot) WriteTo(w io.Writer) (int64, error) {
	options := protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}
	var written int64
	for _, message := range s {
		n, err := options.MarshalTo(w, message)
		if written += int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

// Restore replaces the state with a snapshot's. After an error the state is as it was.
func (s *State) Restore(r io.Reader) error {
	in := bufio.NewReader(r)
	header := &api.SnapshotHeader{}
	if err := readMessage(in, header); err != nil {
		return fmt.Errorf("the jobs' snapshot is damaged in its header: %w", err)
	}
	if err := cmp.Or(checkVersion("the jobs' snapshot", header.Version), checkKnown(header)); err != nil {
		return err
	}
	loaded := New()
	for i := range header.Jobs {
		r := &api.JobRecord{}
		err := readMessage(in, r)
		if err == nil {
			if err := checkKnown(r); err != nil {
				return err
			}
			err = loaded.load(r, header.LastJobId)
		}
		if err != nil {
			return fmt.Errorf("the jobs' snapshot is damaged at job %d of %d: %w", i+1, header.Jobs, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.elections.Restore(header.Elections); err != nil {
		return fmt.Errorf("the snapshot is damaged: %w", err)
	}
	s.jobs, s.byName, s.lastJobID, s.deletions = loaded.jobs, loaded.byName, header.LastJobId, header.Deletions
	s.version, s.parts = header.Version, header.Parts
	return nil
}

// checkKnown fails for a field that this release would drop at the record's next change. A job that the first
// release stored may keep its unknown fields in a snapshot of any version.
func checkKnown(m proto.Message) error {
	if field := format.Unknown(m, passedThrough...); field != "" {
		return fmt.Errorf("the jobs' snapshot has %s, which this coordd does not know; upgrade this node", field)
	}
	return nil
}

func (s *State) load(r *api.JobRecord, lastJobID uint64) error {
	if _, err := graph.Resolved().Normalize(r.Spec); err != nil {
		return err
	}
	if r.Id > lastJobID || s.jobs[r.Id] != nil || s.byName[r.Spec.Name] != nil {
		return errors.New("its id or name is taken, or was never given out")
	}
	s.add(r)
	return nil
}

// readMessage allocates only as bytes arrive, so a damaged length costs nothing.
func readMessage(in *bufio.Reader, m proto.Message) error {
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if _, err := io.CopyN(&data, in, int64(min(size, math.MaxInt64))); err != nil {
		return err
	}
	return proto.Unmarshal(data.Bytes(), m)
}
