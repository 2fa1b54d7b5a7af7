package input

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/coordd/coordd/worker"
)

// checkSeek refuses a position that no reader of the split could have given. Whether a record starts at an offset is
// for whoever asks to know.
func (in *Input) checkSeek(split worker.Split, to []byte) error {
	if in.config.Follow {
		_, err := decodeBookmarks(to)
		return err
	}
	s, err := parseSpan(split.ID)
	if err != nil || len(to) == 0 {
		return err
	}
	if offset, err := strconv.ParseInt(string(to), 10, 64); err != nil || offset < s.Start {
		return fmt.Errorf(
			"%.100q is not an offset of %d or more, where this part of %s starts",
			to,
			s.Start,
			in.URL(s.File),
		)
	}
	return nil
}

// RefuseSeek is the CheckSeek of a source whose output is mirrored.
func RefuseSeek(worker.Split, []byte) error {
	return errors.New("a mirrored file stands for the whole of its input file, so its reading cannot jump")
}
