package input

import (
	"errors"
	"fmt"
	"sync"
)

// The warnings that Config.Advise is asked about, beside the causes of problems.
var (
	ErrLooksLikeTable = errors.New("is cut into blocks as plain lines, so only its first block has the header, " +
		"and a quoted line break may be cut")
	ErrLeftPacked = errors.New("is passed on compressed, as if it were lines")
	ErrReadTwice  = errors.New("its records are read twice")
)

// warned remembers the kinds of warning that a worker has given, each of which it gives only once.
type warned struct{ keys sync.Map }

func (in *Input) warnOnce(n Notifier, key string, warning error) {
	if _, given := in.warned.keys.LoadOrStore(key, true); !given {
		in.warn(n, key, warning)
	}
}

// warnOfMisreading looks at the first chunk that a cutter has returned from a file that is read as lines.
func (in *Input) warnOfMisreading(n Notifier, f File, first chunk, c *cutter) {
	if !in.passesBytes() {
		return
	}
	name, url := in.TextName(f), in.URL(f)
	isCut := first.offset > 0 || first.next < f.Size
	if in.packing(f) != nil {
		isCut = first.offset > 0 || c.used < len(c.buf) || c.err == nil
	}
	switch ending := extension(name); {
	case first.offset == 0 && hasUTF16Mark(first.data):
		in.warnOnce(n, "utf-16", fmt.Errorf("%s starts with the mark of UTF-16, and is cut inside characters: %w",
			url, ErrEncoding))
	case in.config.Format != "":
	case packings[ending] != nil:
		in.warnOnce(n, "packed", fmt.Errorf("%s %w", url, ErrLeftPacked))
	case isCut && (ending == ".csv" || ending == ".tsv"):
		in.warnOnce(n, "table", fmt.Errorf("%s %w", url, ErrLooksLikeTable))
	}
}

// warnOfLinks tells of two names that lead to one file.
func (in *Input) warnOfLinks(n Notifier, entries []entry) {
	type identity struct{ device, inode uint64 }
	first := make(map[identity]File, len(entries))
	for _, e := range entries {
		id := identity{e.device, e.inode}
		if other, ok := first[id]; ok && e.inode != 0 {
			in.warn(n, "links", fmt.Errorf("%s and %s are links to one file, and %w",
				in.URL(other), in.URL(e.File), ErrReadTwice))
			return
		}
		first[id] = e.File
	}
}
