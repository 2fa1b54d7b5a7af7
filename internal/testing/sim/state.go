package sim

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/checkpoint"
	"github.com/coordd/coordd/internal/model/filekey"
)

// These name the states of a model subtask. Each is a collection of numbers, and all but a source's only grow.
const (
	stateRecords = "records" // the records that it has seen; keyed if its input is
	stateSplits  = "splits"  // for each split that it owns or has finished, the id of the next record
	stateEvents  = "events"  // the probe's events that it has handled
	stateSeeks   = "seeks"   // the numbers of the seeks that a source has obeyed
	stateReports = "reports" // the reports that it has made to the probe

	// finishedPosition stands for the position of a split whose finish has been noticed.
	finishedPosition = splitStride - 1
)

func pack(numbers []int) []byte {
	data := make([]byte, 0, 2*len(numbers))
	for _, n := range numbers {
		data = binary.BigEndian.AppendUint16(data, uint16(n))
	}
	return data
}

func unpack(data []byte) []int {
	numbers := make([]int, len(data)/2)
	for i := range numbers {
		numbers[i] = int(binary.BigEndian.Uint16(data[2*i:]))
	}
	return numbers
}

// content returns a piece's bytes, or false if its file is gone.
func (w *world) content(p *api.Piece) ([]byte, bool) {
	if p.File == nil {
		return p.Inline, true
	}
	data, ok := w.store.files[p.File.Key]
	return data, ok
}

// elements returns the part of a piece's content that its range covers.
func elements(p *api.Piece, data []byte, keyGroups int) []int {
	numbers := unpack(data)
	if !p.Keyed {
		return numbers[p.Start:p.End]
	}
	return slices.DeleteFunc(numbers,
		func(n int) bool { return n%keyGroups < int(p.Start) || n%keyGroups >= int(p.End) })
}

// bag is a named state, kept as immutable segments whose files are reused.
type bag struct {
	name     string
	segments []*segment
	fresh    []int
}

type segment struct {
	keyed      bool
	start, end uint32
	data       []byte
	file       *api.FileHandle // set while the file may be named again
}

// part is a segment as one snapshot names it.
type part struct {
	segment *segment
	piece   *api.Piece
}

func (b *bag) restore(p *api.Piece, data []byte) {
	b.segments = append(b.segments, &segment{keyed: p.Keyed, start: p.Start, end: p.End, data: data, file: p.File})
}

// compact moves the numbers of all segments into fresh, so that the next snapshot writes them as one new segment.
func (b *bag) compact(keyGroups int) {
	for _, s := range b.segments {
		b.fresh = append(
			b.fresh,
			elements(&api.Piece{Keyed: s.keyed, Start: s.start, End: s.end}, s.data, keyGroups)...)
	}
	b.segments = nil
}

func (o *operator) capture(b *bag, parts []part) []part {
	if len(b.segments) > 3 {
		b.compact(o.keyGroups)
	}
	if len(b.fresh) > 0 {
		s := &segment{end: uint32(len(b.fresh)), data: pack(b.fresh)}
		if s.keyed = b.name == stateRecords && o.spec.Inputs[0].Keyed; s.keyed {
			start, end := checkpoint.KeyGroupRange(o.attempt.index, o.keyGroups, o.attempt.parallelism)
			s.start, s.end = uint32(start), uint32(end)
		}
		b.segments, b.fresh = append(b.segments, s), nil
	}
	for _, s := range b.segments {
		parts = append(parts,
			part{s, &api.Piece{Name: b.name, Keyed: s.keyed, Start: s.start, End: s.end, File: s.file}})
	}
	return parts
}

// upload gives a part that has no reusable file a new one, or puts it inline.
func (w *world) upload(p part, job, checkpoint uint64) {
	switch {
	case p.piece.File != nil:
		w.reach(pathFileReused)
	case w.chance(w.rates.file):
		w.serial++
		key := fmt.Sprint(filekey.Prefix(clusterID, job, checkpoint), "f", w.serial)
		w.store.files[key], p.piece.File = p.segment.data, &api.FileHandle{Key: key, Size: uint64(len(p.segment.data))}
	default:
		p.piece.Inline = p.segment.data
	}
}
