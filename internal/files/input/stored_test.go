package input

import "testing"

// Checkpoints hold such a position. Add a case when its form changes, and never change this one.
func TestAStoredBookmarkKeepsItsMeaning(t *testing.T) {
	const position = "\x01" + "K\x00\x00\x00\x00\x00\x00\x00" + "H\x00\x00\x00\x00\x00\x00\x00" +
		"T\x00\x00\x00\x00\x00\x00\x00" + "S\x00\x00\x00\x00\x00\x00\x00" + "\xac\x02\x05\x04\x06\x07\x02" + "\x03log"
	want := bookmark{
		key: 'K', proof: proof{end: 300, head: 'H', tail: 'T'}, stamp: 'S',
		offset: 5, refusedTo: 4, size: 6, inode: 7, givenUp: true, name: "log",
	}
	if marks, err := decodeBookmarks([]byte(position)); err != nil || len(marks) != 1 || *marks[0] != want {
		t.Errorf("it is read as %+v, %v", marks, err)
	}
	if got := encodeBookmarks([]*bookmark{&want}); string(got) != position {
		t.Errorf("it is now written as %q", got)
	}
}
