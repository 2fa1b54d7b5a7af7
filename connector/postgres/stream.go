package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/coordd/coordd/worker"
)

// stream turns the slot's messages into events. The server sends a transaction only once it has committed, and keeps a
// large one on its own disk until then. The stream holds one Emit's worth of it at a time.
type stream struct {
	*reading
	slot      *slotConn
	relations map[uint32]*relation

	// transaction is the one that is being received, or nil. received counts its changes.
	transaction *pglogrepl.BeginMessage
	received    int64
	// ended holds transactions that every later chunk will see.
	ended *visible

	// pending are the changes since the last Emit. moved says that the position has changed since then.
	pending      []change
	pendingBytes int
	moved        bool
	events       eventWriter
}

// relation is one of the plan's tables, as it was when the changes that follow were made.
type relation struct {
	*layout
	// index is the table's place in the plan.
	index int
}

// catchUp reads until the stream has passed all chunks.
func (s *stream) catchUp(ctx context.Context) error {
	s.ended = nil
	for len(s.at.Chunks) > 0 || s.transaction != nil {
		if err := s.step(ctx); err != nil {
			return err
		}
	}
	return s.flush(ctx)
}

// step handles one message. It emits what it has before it would wait for the server.
func (s *stream) step(ctx context.Context) error {
	if len(s.pending) >= emitRecords || s.pendingBytes >= emitBytes || !s.slot.buffered() {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	lsn, data, err := s.slot.receive()
	if err != nil {
		return err
	}
	if data == nil {
		worker.Polled(ctx)
		// The server has sent every transaction that committed before lsn. Going there lets the slot advance while the
		// tables are idle. In the middle of a transaction it could skip the rest of that.
		if s.transaction == nil && lsn > s.at.LSN {
			s.advance(lsn)
		}
		return nil
	}
	message, err := pglogrepl.Parse(data)
	if err != nil {
		return fmt.Errorf("read the message at %s: %w", lsn, err)
	}
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		return s.begin(ctx, m)
	case *pglogrepl.CommitMessage:
		s.transaction = nil
		s.advance(m.TransactionEndLSN)
	case *pglogrepl.RelationMessage:
		return s.describe(ctx, m)
	case *pglogrepl.InsertMessage:
		s.pendingBytes += len(data)
		s.change(m.RelationID, lsn, opCreate, 0, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		s.pendingBytes += len(data)
		s.change(m.RelationID, lsn, opUpdate, m.OldTupleType, m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		s.pendingBytes += len(data)
		s.change(m.RelationID, lsn, opDelete, m.OldTupleType, m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		return s.truncate(ctx, m, lsn)
	}
	return nil
}

func (s *stream) advance(lsn pglogrepl.LSN) {
	s.at.advance(lsn)
	s.moved = true
}

func (s *stream) begin(ctx context.Context, m *pglogrepl.BeginMessage) (err error) {
	s.transaction, s.received = m, 0
	// Changes to rows that the snapshot has not reached are dropped, because a later chunk will see them. But a
	// commit is in the log before other sessions see it, and long before if it waits for a standby.
	if s.at.Table < len(s.plan.Tables) && (s.ended == nil || !s.ended.includes(m.Xid)) {
		s.ended, err = s.awaitVisible(ctx, m.Xid)
	}
	return err
}

// awaitVisible waits until new snapshots see a transaction, and returns one that does.
func (r *reading) awaitVisible(ctx context.Context, xid uint32) (*visible, error) {
	var now visible
	err := poll(ctx, func() (ok bool, err error) {
		now, err = visibleNow(ctx, r.pool)
		return now.includes(xid), err
	})
	return &now, err
}

// count moves the position past one change. It reports false if an earlier attempt has handled that change.
func (s *stream) count() bool {
	s.received++
	if s.transaction.FinalLSN == s.at.Commit && s.received <= s.at.Handled {
		return false
	}
	s.at.Commit, s.at.Handled, s.moved = s.transaction.FinalLSN, s.received, true
	return true
}

func (s *stream) news(table int) news {
	return s.at.newsIn(table, s.transaction.Xid, s.transaction.FinalLSN)
}

func (s *stream) origin(lsn pglogrepl.LSN) origin {
	return origin{time: s.transaction.CommitTime, xid: s.transaction.Xid, lsn: lsn}
}

// describe notes a table's columns, which the server sends before its first change and after each ALTER TABLE.
func (s *stream) describe(ctx context.Context, m *pglogrepl.RelationMessage) error {
	index := slices.IndexFunc(s.plan.Tables, func(t plannedTable) bool { return t.OID == m.RelationID })
	if index < 0 {
		return nil // It is a partition, or another table of the user's own publication.
	}
	planned := s.plan.Tables[index]
	t := &table{Schema: m.Namespace, Name: m.RelationName}
	for _, c := range m.Columns {
		t.Columns = append(t.Columns, column{Name: c.Name, OID: c.DataType})
		if c.Flags&1 != 0 {
			t.Key = append(t.Key, c.Name)
		}
	}
	// With a full replica identity, the server flags every column as part of the key.
	if string(m.ReplicaIdentity) == identityFull {
		t.Key = nil
		if !planned.Order.Hashed {
			t.Key = mapped(planned.Order.Columns, func(c column) string { return c.Name })
		}
	}
	for _, name := range t.Key {
		if t.column(name) == nil {
			return startOver("the table %s has lost its key column %s", t, quote(name))
		}
	}
	layout, err := newLayout(ctx, s.pool, &s.types, s.plan.Database, t)
	s.relations[m.RelationID] = &relation{layout, index}
	return err
}

func (s *stream) change(oid uint32, lsn pglogrepl.LSN, op, oldKind byte, before, after *pglogrepl.TupleData) {
	rel := s.relations[oid]
	if !s.count() || rel == nil {
		return
	}
	if news := s.news(rel.index); !news.none() {
		c := change{relation: rel, from: s.origin(lsn), news: news}
		c.before, c.after = newRows(oldKind, before, after)
		c.inPlace = op == opUpdate && (c.before == nil || rel.sameKey(c.before, c.after))
		s.pending = append(s.pending, c)
	}
}

func (s *stream) truncate(ctx context.Context, m *pglogrepl.TruncateMessage, lsn pglogrepl.LSN) error {
	if err := s.flush(ctx); err != nil || !s.count() {
		return err
	}
	for _, oid := range m.RelationIDs {
		if rel := s.relations[oid]; rel != nil && !s.news(rel.index).none() {
			s.events.add(rel.layout, opTruncate, nil, nil, s.origin(lsn))
			s.at.truncated(rel.index)
		}
	}
	return s.flush(ctx)
}

// flush emits the pending changes with the position after them.
func (s *stream) flush(ctx context.Context) error {
	if !s.moved {
		return nil
	}
	if err := s.dropWhatChunksSaw(ctx, s.pending); err != nil {
		return err
	}
	for i := range s.pending {
		if err := s.write(ctx, &s.pending[i]); err != nil {
			return err
		}
	}
	clear(s.pending)
	s.pending, s.pendingBytes, s.moved = s.pending[:0], 0, false
	return s.emit(ctx, s.events.take())
}
