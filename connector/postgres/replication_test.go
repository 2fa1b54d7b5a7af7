package postgres

import (
	"context"
	"encoding/binary"
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/coordd/coordd/internal/wait"
)

// After a pause or a seek, a stream starts at a position that no checkpoint holds.
func TestTheServerHearsOnlyOfPositionsThatACheckpointHolds(t *testing.T) {
	near, far := net.Pipe()
	config, err := pgconn.ParseConfig("host=127.0.0.1 sslmode=disable")
	if err != nil {
		t.Fatal(err)
	}
	conn, err := pgconn.Construct(&pgconn.HijackedConn{Conn: near, Config: config})
	if err != nil {
		t.Fatal(err)
	}
	slot, confirmed := newSlotConn("s", conn, 900), &confirmation{due: wait.NewWakeup()}
	confirmed.raise(100)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { defer close(done); _ = slot.keepAlive(ctx, confirmed) }()
	defer func() { cancel(); t.Log("keepAlive ended with:", <-done) }()
	message, err := pgproto3.NewBackend(far, far).Receive()
	status, ok := message.(*pgproto3.CopyData)
	if !ok {
		t.Fatalf("the server got %v, %v", message, err)
	}
	// The message's kind is followed by the positions written, flushed and applied.
	if flushed := binary.BigEndian.Uint64(status.Data[9:]); flushed != 100 {
		t.Errorf("the server may forget its log up to %d, and the checkpoint stands at 100", flushed)
	}
}
