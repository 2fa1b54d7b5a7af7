package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/coordd/coordd/internal/wait"
)

// statusEvery is how often the server hears that the reader is alive.
const statusEvery = time.Second

// slotConn is a connection that streams a slot. One goroutine receives, and another runs keepAlive.
type slotConn struct {
	name string
	conn *pgconn.PgConn
	// received is where the stream began, or the highest LSN that has arrived since.
	received atomic.Uint64
	replyDue wait.Wakeup
}

func (s *source) connectForReplication(ctx context.Context, application string) (*pgconn.PgConn, error) {
	config := s.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.RuntimeParams["application_name"] = application
	// This frees the slot from a frozen worker of another job, whatever the server's own setting.
	config.RuntimeParams["wal_sender_timeout"] = "60s"
	return pgconn.ConnectConfig(ctx, config)
}

func (r *reading) startStream(ctx context.Context, application string) (*slotConn, error) {
	conn, err := r.connectForReplication(ctx, application)
	if err != nil {
		return nil, err
	}
	publication := quoteText(quote(r.publicationOf(r.at.Slot)))
	err = pglogrepl.StartReplication(ctx, conn, quote(r.at.Slot), r.at.LSN, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names " + publication},
	})
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return newSlotConn(r.at.Slot, conn, r.at.LSN), nil
}

func newSlotConn(name string, conn *pgconn.PgConn, start pglogrepl.LSN) *slotConn {
	slot := &slotConn{name: name, conn: conn, replyDue: wait.NewWakeup()}
	slot.received.Store(uint64(start))
	return slot
}

// close may be called while others use the connection, and makes their calls fail.
func (s *slotConn) close() { _ = s.conn.Conn().Close() }

// buffered reports whether the next message has begun to arrive.
func (s *slotConn) buffered() bool { return s.conn.Frontend().ReadBufferLen() > 0 }

// receive returns the next message of pgoutput and its LSN. The data is valid until the next call. With no data, the
// server says how far it has read its log.
func (s *slotConn) receive() (lsn pglogrepl.LSN, data []byte, err error) {
	for {
		// Unlike the PgConn, its Frontend lets another goroutine send meanwhile.
		message, err := s.conn.Frontend().Receive()
		switch m := message.(type) {
		case nil:
			return 0, nil, fmt.Errorf("read the replication slot %s: %w", s.name, err)
		case *pgproto3.ErrorResponse:
			return 0, nil, fmt.Errorf("read the replication slot %s: %w", s.name, pgconn.ErrorResponseToPgError(m))
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return 0, nil, errors.New("the server has ended the stream, as it does when it shuts down")
		case *pgproto3.CopyData:
			lsn, data, err = s.unwrap(m.Data)
			s.received.Store(max(s.received.Load(), uint64(lsn)))
			return lsn, data, err
		}
	}
}

func (s *slotConn) unwrap(message []byte) (pglogrepl.LSN, []byte, error) {
	switch message[0] {
	case pglogrepl.XLogDataByteID:
		change, err := pglogrepl.ParseXLogData(message[1:])
		return change.WALStart, change.WALData, err
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(message[1:])
		if keepalive.ReplyRequested {
			s.replyDue.Notify()
		}
		return keepalive.ServerWALEnd, nil, err
	}
	return 0, nil, fmt.Errorf("the replication slot %s sent a message of the unknown kind %q", s.name, message[0])
}

// confirmation is the LSN before which the server may forget its log. Only the position of a completed checkpoint may
// be confirmed, because a restore needs all changes after that.
type confirmation struct {
	lsn atomic.Uint64
	due wait.Wakeup
}

func (c *confirmation) raise(lsn pglogrepl.LSN) {
	if uint64(lsn) > c.lsn.Load() {
		c.lsn.Store(uint64(lsn))
		c.due.Notify()
	}
}

// keepAlive tells the server the confirmed position, also while a slow sink holds up the receiver. It closes the
// connection when ctx ends.
func (s *slotConn) keepAlive(ctx context.Context, confirmed *confirmation) error {
	context.AfterFunc(ctx, s.close)
	ticker := time.NewTicker(statusEvery)
	defer ticker.Stop()
	for {
		var status pglogrepl.StandbyStatusUpdate
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.replyDue:
		case <-confirmed.due:
		case <-ticker.C:
			// The reply says how far the server has read, even if it is busy with changes to other tables.
			status.ReplyRequested = true
		}
		// Not even the stream's start may be confirmed: after a pause or a seek, no checkpoint holds it. Until one has
		// completed this is zero, for which the server leaves the slot alone.
		status.WALWritePosition = pglogrepl.LSN(confirmed.lsn.Load())
		if err := pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, status); err != nil {
			return fmt.Errorf("write to the replication slot %s: %w", s.name, err)
		}
	}
}
