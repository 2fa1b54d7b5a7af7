// Package statekind names the kinds of state that the Go SDK stores. A piece's meta starts with its kind. Workers read
// a piece by its kind, and the leader deals out two of the kinds in their own way.
//
// Every kind but raw files starts with the letter of a list or of a map. A worker that does not know the kind, such as
// one of the first release, therefore passes it on as a list or a map that it has not opened, and loses nothing.
package statekind

import "github.com/coordd/coordd/api"

// Kind is the first one or two bytes of a piece's meta.
type Kind string

// The kinds. docs/formats.md describes their content.
const (
	List Kind = "l"
	// UnionList is followed by the first key group of the subtask that wrote the piece, as a varint.
	UnionList Kind = "l*"
	// Timer is a subtask's timer. Its time follows, in 8 bytes that sort as times do.
	Timer Kind = "l@"

	Map          Kind = "m"
	ExpiringMap  Kind = "me"
	BroadcastMap Kind = "mb"
	// Timers are the timers of keys.
	Timers Kind = "mt"

	// File is followed by the file's id.
	File Kind = "f"
)

// Of returns a piece's kind, which may be none of the above.
func Of(p *api.Piece) Kind {
	size := min(len(p.Meta), 1)
	if len(p.Meta) > 1 && Kind(p.Meta[:1]).IsKept() {
		size = 2
	}
	return Kind(p.Meta[:size])
}

// IsKept reports whether state of this kind stays in the checkpoints of an attempt that does not open it.
func (k Kind) IsKept() bool { return k != "" && (k[:1] == List || k[:1] == Map) }

// String names the kind in an error.
func (k Kind) String() string {
	switch k {
	case List:
		return "a list"
	case UnionList:
		return "a union list"
	case Timer:
		return "a subtask's timer"
	case Map:
		return "a map"
	case ExpiringMap:
		return "an expiring map"
	case BroadcastMap:
		return "a broadcast map"
	case Timers:
		return "timers of keys"
	case File:
		return "raw files"
	}
	return "an unknown kind"
}
