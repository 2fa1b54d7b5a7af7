package client

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"testing/iotest"
)

// messages includes an empty one, and one that looks like a prefix.
var messages = [][]byte{[]byte("hello"), {}, {0, 0, 0, 0, 9}, bytes.Repeat([]byte("x"), 300)}

func prefixOf(message []byte) []byte {
	return binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
}

func TestEachMessageIsReadWholeWithoutWaitingForTheNext(t *testing.T) {
	r, w := io.Pipe()
	body := &wholeMessages{ReadCloser: r}
	defer body.Close()
	for _, message := range messages {
		go func() {
			if _, err := w.Write(prefixOf(message)); err == nil && len(message) > 0 {
				_, _ = w.Write(message)
			}
		}()
		buffer := make([]byte, 1000)
		n, err := body.Read(buffer)
		if want := append(prefixOf(message), message...); err != nil || !bytes.Equal(buffer[:n], want) {
			t.Fatalf("read %q and %v, want %q", buffer[:n], err, want)
		}
	}
}

func TestJoiningMessagesChangesNoByteWhereverTheStreamEnds(t *testing.T) {
	var stream []byte
	for _, message := range messages {
		stream = append(append(stream, prefixOf(message)...), message...)
	}
	for end := range len(stream) + 1 {
		want := stream[:end]
		for _, source := range []io.Reader{bytes.NewReader(want), iotest.OneByteReader(bytes.NewReader(want))} {
			if err := iotest.TestReader(&wholeMessages{ReadCloser: io.NopCloser(source)}, want); err != nil {
				t.Fatalf("with %d bytes: %v", end, err)
			}
		}
	}
}
