package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/worker"
)

const (
	// maxBatch bounds the records of one Emit, for which a checkpoint waits.
	maxBatch = 10_000
	// idleAfter is how long a poll may bring nothing before the reader looks for a reason.
	idleAfter = 500 * time.Millisecond
	// requestTimeout bounds the requests that are made beside the reading.
	requestTimeout = 10 * time.Second
)

type partitionKey struct {
	topic  string
	number int32
}

// reader is one attempt of a subtask. It reads all its partitions with one client.
type reader struct {
	*source
	client  *kgo.Client
	notices worker.Notices

	// The rest belongs to the goroutine of read.
	out        *worker.Group[connector.Record]
	partitions map[partitionKey]*partition
	records    []connector.Record
	// checked is when the topics were last looked up, and absent holds since when each has been missing.
	checked time.Time
	absent  map[string]time.Time
}

func (s *source) open(_ context.Context, t *worker.Task) (worker.SourceHandler[connector.Record], error) {
	// The markers that end transactions are kept, so that an offset moves past them. Without NoResetOffset, the
	// client would silently jump over records that retention has removed.
	client, err := s.client(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxBytes(16<<20))
	r := &reader{
		source: s, client: client, notices: t.Notices,
		partitions: map[partitionKey]*partition{}, absent: map[string]time.Time{},
	}
	return worker.SourceHandler[connector.Record]{
		ReadTogether: r.read, Completed: r.mirror, Close: func(context.Context) error { client.Close(); return nil },
	}, err
}

func (r *reader) read(ctx context.Context, g *worker.Group[connector.Record]) error {
	r.out = g
	// An earlier call that a split order interrupted has fetched records which were never emitted.
	for key := range r.partitions {
		r.client.RemoveConsumePartitions(map[string][]int32{key.topic: {key.number}})
	}
	clear(r.partitions)
	for ctx.Err() == nil {
		assigned, current := g.Splits()
		if err := r.add(ctx, assigned); err != nil {
			return err
		}
		for current.Err() == nil {
			if err := r.poll(ctx, current); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// poll emits one batch. It stops waiting for one when current ends.
func (r *reader) poll(ctx, current context.Context) error {
	waiting, cancel := context.WithTimeout(current, idleAfter)
	fetches := r.client.PollRecords(waiting, maxBatch)
	idle := waiting.Err() == context.DeadlineExceeded
	cancel()

	moved, problems := r.takeAll(ctx, fetches)
	if err := r.emit(ctx, moved, r.records...); err != nil {
		return err
	}
	for _, handle := range problems {
		if err := handle(); err != nil {
			return err
		}
	}
	if idle && r.bounded {
		if err := r.finishAcrossGaps(ctx); err != nil {
			return err
		}
	}
	if time.Since(r.checked) >= r.refresh {
		return r.checkTopics(ctx)
	}
	return nil
}

// takeAll makes a batch of the fetched records. It returns the partitions that have moved, and the problems to handle
// once the batch is emitted.
func (r *reader) takeAll(ctx context.Context, fetches kgo.Fetches) (moved []*partition, problems []func() error) {
	// When a log was cut back, the client goes on at the cut by itself, and may report that behind the records which it
	// has found there. If those were emitted, a checkpoint could move past the cut, and on_lost=skip would repeat them.
	cut := map[partitionKey]bool{}
	fetches.EachError(func(topic string, number int32, err error) {
		if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated {
			cut[partitionKey{topic, number}] = true
		}
	})
	r.records = r.records[:0]
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, got := range topic.Partitions {
				switch p := r.partitions[partitionKey{topic.Topic, got.Partition}]; {
				case p == nil || p.finished():
				case topic.TopicID != [16]byte{} && kadm.TopicID(topic.TopicID).String() != p.topicID:
					problems = append(problems, func() error { return r.topicGone(ctx, p) })
				default:
					if !cut[partitionKey{p.topic, p.number}] {
						r.take(p, got)
					}
					if moved = append(moved, p); got.Err != nil {
						problems = append(problems, func() error { return r.fetchFailed(ctx, p, got.Err) })
					}
				}
			}
		}
	}
	return moved, problems
}

// take adds a partition's fetched records to the batch, up to its end, and moves its offset past them.
func (r *reader) take(p *partition, got kgo.FetchPartition) {
	p.stable = max(p.stable, got.LastStableOffset)
	for _, record := range got.Records {
		if record.Offset >= p.end {
			p.offset = p.end
			return
		}
		p.offset, p.epoch = record.Offset+1, record.LeaderEpoch
		if record.Attrs.IsControl() {
			continue
		}
		out := connector.Record{Key: record.Key, Value: record.Value, Time: record.Timestamp}
		for _, h := range record.Headers {
			out.Headers = append(out.Headers, connector.Header{Name: h.Key, Value: h.Value})
		}
		r.records, p.taken = append(r.records, out), p.taken+1
	}
}

// emit passes records on together with the offsets of the partitions that have moved.
func (r *reader) emit(ctx context.Context, moved []*partition, records ...connector.Record) error {
	if len(moved) == 0 {
		return nil
	}
	var positions []worker.Position
	named := map[*partition]bool{}
	for _, p := range moved {
		if named[p] {
			continue
		}
		named[p], positions = true, append(positions, p.position())
		p.taken = 0
		if key := (partitionKey{p.topic, p.number}); p.finished() && r.partitions[key] == p {
			r.client.RemoveConsumePartitions(map[string][]int32{p.topic: {p.number}})
			delete(r.partitions, key)
		}
	}
	var lag worker.Lag
	for _, p := range r.partitions {
		lag.Records += uint64(max(min(p.stable, p.end)-p.offset, 0))
	}
	r.out.SetLag(lag)
	return r.out.Emit(ctx, positions, records...)
}

// finishAcrossGaps ends the bounded partitions that have no record left before their end. After compaction, or
// behind aborted records, the consumer would wait for one that never comes.
func (r *reader) finishAcrossGaps(ctx context.Context) error {
	var finished []*partition
	for _, p := range r.partitions {
		log, err := openLog(ctx, r.client, p.topic, p.number)
		// The consumer meets any error too, and handles it.
		for at, next := int64(-1), p.offset; err == nil && next > at && !p.finished(); {
			var records []*kgo.Record
			at = next
			if records, next, err = log.fetch(ctx, at, true); len(records) > 0 && records[0].Offset < p.end {
				break
			}
			if err == nil && next >= p.end && log.topicID.String() == p.topicID {
				p.offset, finished = p.end, append(finished, p)
			}
		}
	}
	return r.emit(ctx, finished)
}

// mirror copies the offsets of a completed checkpoint to the consumer group. Nothing depends on that copy, so a
// failure is only shown.
func (r *reader) mirror(ctx context.Context, _ uint64, positions []worker.Position) error {
	var offsets kadm.Offsets
	for _, position := range positions {
		if p, err := partitionOf(position.Split, nil, position.At); err == nil && len(position.At) > 0 &&
			p.offset != noEnd {
			offsets.AddOffset(p.topic, p.number, p.offset, p.epoch)
		}
	}
	if r.group == "" || len(offsets) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := kadm.NewClient(r.client).CommitAllOffsets(limited, r.group, offsets)
	switch {
	case err == nil:
		r.notices.Clear("group")
	case errors.Is(err, kerr.UnknownMemberID):
		r.notices.Post("group", fmt.Sprintf("the consumer group %q has members, so it gets no offsets", r.group))
	case ctx.Err() == nil:
		r.notices.Post("group", fmt.Sprintf("cannot copy offsets to the consumer group %q: %v", r.group, err))
	}
	return nil
}
