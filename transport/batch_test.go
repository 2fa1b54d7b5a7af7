package transport

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// recordingConn keeps what is written to it.
type recordingConn struct {
	net.Conn
	writes chan []byte
}

func (c recordingConn) Write(b []byte) (int, error) {
	c.writes <- bytes.Clone(b)
	return len(b), nil
}

func (recordingConn) SetWriteDeadline(time.Time) error { return nil }

func (c recordingConn) take() (all []byte, writes int) {
	for ; len(c.writes) > 0; writes++ {
		all = append(all, <-c.writes...)
	}
	return all, writes
}

// writePieces writes n pieces that differ. In a synctest bubble no time passes between them.
func writePieces(t *testing.T, conn net.Conn, n, size int) (all []byte) {
	t.Helper()
	for i := range n {
		piece := bytes.Repeat([]byte{byte(i)}, size)
		if written, err := conn.Write(piece); written != size || err != nil {
			t.Fatalf("wrote %d of %d bytes: %v", written, size, err)
		}
		all = append(all, piece...)
	}
	return all
}

func TestOnlyABurstIsBatchedAndAllOfItArrivesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wire := recordingConn{writes: make(chan []byte, 1000)}
		conn := &batchingConn{Conn: wire}
		for range 2 {
			writePieces(t, conn, burstWrites, 10)
			if _, writes := wire.take(); writes != burstWrites {
				t.Fatalf("%d of the first %d writes went out at once", writes, burstWrites)
			}
			want := writePieces(t, conn, 250, fullBatch/100+1)
			full, writes := wire.take()
			if writes != 2 {
				t.Fatalf("%d writes went out at once, want the two full batches", writes)
			}
			time.Sleep(batchDelay + burstGap)
			if rest, writes := wire.take(); writes != 1 || !bytes.Equal(append(full, rest...), want) {
				t.Fatalf("got %d bytes and then %d in %d writes, want the %d that were written, and one write",
					len(full), len(rest), writes, len(want))
			}
		}
	})
}

func TestABatchThatNobodyReadsEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		conn := &batchingConn{Conn: near}
		go func() { _, _ = io.ReadFull(far, make([]byte, burstWrites)) }()
		writePieces(t, conn, burstWrites+1, 1)
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("the reader got %v, want a closed connection", err)
		}
		if _, err := conn.Write([]byte{0}); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the next write got %v, want the batch's timeout", err)
		}
	})
}

func TestASlowLinkIsNoTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		const size = 5
		go func() {
			for range size {
				time.Sleep(writeTimeout * 3 / 4)
				_, _ = far.Read(make([]byte, 1))
			}
		}()
		writePieces(t, &batchingConn{Conn: near}, 1, size)
	})
}
