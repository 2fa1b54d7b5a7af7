package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/worker"
)

// A split is one partition. These texts are a stored format. The id holds the topic's own id, so a topic that is
// created anew has new splits, and the old offsets are never applied to it.
const (
	splitIDFormat   = "%s %d %s" // topic, partition, topic id
	splitDataFormat = "%d %d"    // first offset, end
	positionFormat  = "%d %d"    // next offset, leader epoch of the record before it

	// fromBeginning, as a first offset, is whichever is first when the reading starts.
	fromBeginning = -1
	noEnd         = math.MaxInt64
	noEpoch       = -1
)

// partition is a split, and how far it is read.
type partition struct {
	split, topic, topicID string
	number                int32
	offset, end           int64
	epoch                 int32
	// stable is the offset up to which the broker last said that all transactions have ended.
	stable int64
	// taken is how many of its records are in the batch that is being made.
	taken int
}

// partitionOf parses a split's id, with its data or its position or both.
func partitionOf(id string, data, position []byte) (*partition, error) {
	p := &partition{split: id, epoch: noEpoch}
	_, err := fmt.Sscanf(id, splitIDFormat, &p.topic, &p.number, &p.topicID)
	if err == nil && len(data) > 0 {
		_, err = fmt.Sscanf(string(data), splitDataFormat, &p.offset, &p.end)
	}
	if err == nil && len(position) > 0 {
		_, err = fmt.Sscanf(string(position), positionFormat, &p.offset, &p.epoch)
	}
	if err != nil {
		return nil, worker.Fatal(fmt.Errorf("split %q is not one of the Kafka source: %w", id, err))
	}
	return p, nil
}

func (p *partition) finished() bool { return p.offset >= p.end }

func (p *partition) position() worker.Position {
	return worker.Position{
		Split:    p.split,
		At:       fmt.Appendf(nil, positionFormat, p.offset, p.epoch),
		Finished: p.finished(),
		Records:  p.taken,
	}
}

func (p *partition) String() string {
	return fmt.Sprintf("partition %d of the Kafka topic %q", p.number, p.topic)
}

// discover lists every partition. The enumerator takes each only the first time, so its first offset and its end
// are those of that time.
func (s *source) discover(ctx context.Context) (splits []worker.Split, err error) {
	err = s.with(func(client *kgo.Client) error {
		topics, err := s.matching(ctx, client)
		if err != nil {
			return err
		}
		var missing []error
		for _, topic := range topics.Sorted() {
			if topic.Err != nil {
				missing = append(missing, explainTopic(topic.Topic, "Read", topic.Err))
				delete(topics, topic.Topic)
			}
		}
		// A topic that is deleted later is its reader's to report, and must not hide the others' new partitions.
		if first, _ := worker.FirstDiscovery(ctx); len(missing) > 0 && (first || s.bounded) || len(topics) == 0 {
			return errors.Join(missing...)
		}
		splits, err = s.splitsOf(ctx, kadm.NewClient(client), topics)
		return err
	})
	return splits, err
}

func (s *source) splitsOf(ctx context.Context, admin *kadm.Client, topics kadm.TopicDetails) ([]worker.Split, error) {
	starts, err := s.startOffsets(ctx, admin, topics.Names())
	var ends kadm.Offsets
	if err == nil && s.bounded {
		ends, err = listed(admin.ListCommittedOffsets(ctx, topics.Names()...))
	}
	if err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", strings.Join(topics.Names(), ", "), err)
	}
	var splits []worker.Split
	for _, topic := range topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			start, end := int64(fromBeginning), int64(noEnd)
			if o, ok := starts.Lookup(p.Topic, p.Partition); ok {
				start = o.At
			}
			if o, ok := ends.Lookup(p.Topic, p.Partition); ok {
				end = o.At
			} else if s.bounded {
				return nil, fmt.Errorf("the brokers gave no end for partition %d of %q", p.Partition, p.Topic)
			}
			splits = append(splits, worker.Split{
				ID:   fmt.Sprintf(splitIDFormat, p.Topic, p.Partition, topic.ID),
				Data: fmt.Appendf(nil, splitDataFormat, start, end), Endless: true,
			})
		}
	}
	return splits, nil
}

// startOffsets leaves out the partitions that are read from their beginning.
func (s *source) startOffsets(ctx context.Context, admin *kadm.Client, topics []string) (kadm.Offsets, error) {
	// The option start is only for the partitions of the job's start. In a later one it would pass over records: those
	// written before the partition was noticed, those with older times, or those before a stale offset of the group.
	first, known := worker.FirstDiscovery(ctx)
	if known && !first {
		return nil, nil
	}
	switch s.start {
	case startEarliest:
		return nil, nil
	case startGroup:
		committed, err := admin.FetchOffsets(ctx, s.group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil, nil
		}
		return committed.Offsets(), errors.Join(err, committed.Error())
	case startLatest:
		if !known {
			return nil, worker.Fatal(errors.New("start=latest needs newer nodes; upgrade them, or give start a time"))
		}
		return listed(admin.ListCommittedOffsets(ctx, topics...))
	default:
		return listed(admin.ListOffsetsAfterMilli(ctx, s.startTime.UnixMilli(), topics...))
	}
}

func listed(offsets kadm.ListedOffsets, err error) (kadm.Offsets, error) {
	return offsets.Offsets(), errors.Join(err, offsets.Error())
}
