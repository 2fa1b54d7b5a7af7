// Package splitstate is the stored form of the splits that a source's subtask owns. Workers write and read it, and
// the leader reads it to list the splits of a subtask that does not run.
package splitstate

import (
	"encoding/binary"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

// Name is the list that holds the splits. Each item is the length of an encoded Split as a uvarint, that Split, and
// its position.
const Name = "splits"

var errNotSplits = errors.New("its state does not hold a source's splits; was the name that of another operator?")

// Encode returns the item for a split.
func Encode(split *api.Split, position []byte) ([]byte, error) {
	length := binary.AppendUvarint(nil, uint64(proto.Size(split)))
	item, err := proto.MarshalOptions{}.MarshalAppend(length, split)
	return append(item, position...), err
}

// Decode is the reverse of Encode. Its results share no memory with the item.
func Decode(item []byte) (split *api.Split, position []byte, err error) {
	size, n := binary.Uvarint(item)
	split = &api.Split{}
	if n <= 0 || size > uint64(len(item)-n) || proto.Unmarshal(item[n:n+int(size)], split) != nil {
		return nil, nil, errNotSplits
	}
	return split, slices.Clone(item[n+int(size):]), nil
}
