package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/worker"
)

// add starts reading the splits that are new to this reader.
func (r *reader) add(ctx context.Context, assigned []worker.Assignment) error {
	var added []*partition
	for _, a := range assigned {
		p, err := partitionOf(a.Split.ID, a.Split.Data, a.Start)
		if err != nil {
			return err
		}
		if known := r.partitions[partitionKey{p.topic, p.number}]; known == nil || known.split != p.split {
			added = append(added, p)
		}
	}
	if len(added) == 0 {
		return nil
	}
	topics, err := listTopics(ctx, r.client, topicsOf(added)...)
	if err != nil {
		return err
	}
	// The old splits of a topic that was created anew go first, since the new ones take their places.
	for _, p := range slices.Concat(slices.Collect(maps.Values(r.partitions)), added) {
		if recreated(topics, p) {
			if err := r.topicGone(ctx, p); err != nil {
				return err
			}
		}
	}
	added = slices.DeleteFunc(added, func(p *partition) bool { return recreated(topics, p) })
	if err := r.resolveBeginnings(ctx, added); err != nil {
		return err
	}
	for _, p := range added {
		r.partitions[partitionKey{p.topic, p.number}] = p
		r.seek(p)
	}
	// From the next checkpoint on, records that retention removes before they are read are noticed.
	return r.emit(ctx, added)
}

func topicsOf(partitions []*partition) []string {
	names := map[string]bool{}
	for _, p := range partitions {
		names[p.topic] = true
	}
	return slices.Sorted(maps.Keys(names))
}

func recreated(topics kadm.TopicDetails, p *partition) bool {
	topic, listed := topics[p.topic]
	return listed && topic.Err == nil && topic.ID.String() != p.topicID
}

func (r *reader) resolveBeginnings(ctx context.Context, partitions []*partition) error {
	partitions = slices.DeleteFunc(slices.Clone(partitions),
		func(p *partition) bool { return p.offset != fromBeginning })
	if len(partitions) == 0 {
		return nil
	}
	firsts, err := r.firstOffsets(ctx, partitions...)
	for i, first := range firsts {
		partitions[i].offset = first
	}
	return err
}

// firstOffsets returns the offset of the oldest record that each partition still has.
func (r *reader) firstOffsets(ctx context.Context, partitions ...*partition) (firsts []int64, err error) {
	// A client of its own has no cached list of partitions, which could lack a new one.
	err = r.with(func(client *kgo.Client) error {
		offsets, err := listed(kadm.NewClient(client).ListStartOffsets(ctx, topicsOf(partitions)...))
		for _, p := range partitions {
			first, ok := offsets.Lookup(p.topic, p.number)
			if !ok || err != nil {
				return errors.Join(fmt.Errorf("cannot find the beginning of %v", p), err)
			}
			firsts = append(firsts, first.At)
		}
		return nil
	})
	return firsts, err
}

// seek makes the client go on at the partition's offset. With the epoch, the broker can tell if the log before that
// offset is no longer the one that was read.
func (r *reader) seek(p *partition) {
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{
		p.topic: {p.number: kgo.NewOffset().At(p.offset).WithEpoch(p.epoch)},
	})
}

// checkTopics notices a topic that is gone, and brokers that do not answer. The consumer waits for both in silence.
func (r *reader) checkTopics(ctx context.Context) error {
	r.checked = time.Now()
	owned := slices.Collect(maps.Values(r.partitions))
	if len(owned) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topics, err := listTopics(limited, r.client, topicsOf(owned)...)
	if err != nil {
		if ctx.Err() == nil {
			r.notices.Post("brokers", fmt.Sprintf("Kafka at %s does not answer: %v", r.brokers, err))
		}
		return nil
	}
	r.notices.Clear("brokers")
	worker.Polled(ctx)
	for _, p := range owned {
		// A broker that has just started may not know a topic yet, so one look is not enough.
		if !errors.Is(topics[p.topic].Err, kerr.UnknownTopicOrPartition) {
			delete(r.absent, p.topic)
		} else if r.absent[p.topic].IsZero() {
			r.absent[p.topic] = r.checked
		}
		if since, absent := r.absent[p.topic]; absent && since != r.checked || recreated(topics, p) {
			if err := r.topicGone(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) fetchFailed(ctx context.Context, p *partition, err error) error {
	cut, truncated := errors.AsType[*kgo.ErrDataLoss](err)
	switch {
	case p.finished():
		return nil
	case truncated:
		return r.skipTo(ctx, p, min(cut.ResetTo, p.offset), fmt.Sprintf("%v was cut back from offset %d to %d, so "+
			"records that the job has read are no longer in it", p, cut.ConsumedTo, cut.ResetTo))
	case errors.Is(err, kerr.OffsetOutOfRange):
		if err := r.checkTopics(ctx); err != nil || p.finished() {
			return err
		}
		firsts, err := r.firstOffsets(ctx, p)
		if err != nil {
			return err
		}
		if p.offset >= firsts[0] {
			// Going on at the first offset, as after retention, would repeat the whole partition.
			return worker.Fatal(fmt.Errorf("offset %d, where the job stands, is beyond the end of %v; take the seek "+
				"back with `coordd split cancel` or seek again, and resume the job", p.offset, p))
		}
		return r.skipTo(ctx, p, firsts[0], fmt.Sprintf("%v no longer has offset %d, where the job stands, and begins "+
			"at %d; retention removes records that are not read in time", p, p.offset, firsts[0]))
	case isAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition):
		if err := r.checkTopics(ctx); err != nil || p.finished() {
			return err
		}
	}
	return fmt.Errorf("read %v: %w", p, explainTopic(p.topic, "Read", err))
}

func (r *reader) topicGone(ctx context.Context, p *partition) error {
	if p.finished() {
		return nil
	}
	err := r.skipTo(ctx, p, noEnd, fmt.Sprintf("the Kafka topic %q was deleted or created anew, and the job had read "+
		"its partition %d only up to offset %d", p.topic, p.number, max(p.offset, 0)))
	if err == nil && !slices.Contains(topicsOf(slices.Collect(maps.Values(r.partitions))), p.topic) {
		r.client.PurgeTopicsFromConsuming(p.topic) // or the client would keep the old topic's id
	}
	return err
}

// skipTo moves a partition to another offset if the user has allowed that, and otherwise fails the job.
func (r *reader) skipTo(ctx context.Context, p *partition, offset int64, loss string) error {
	if r.onLost != lostSkip {
		return worker.Fatal(fmt.Errorf("%s. To go on with the records that are there, add on_lost=skip to the "+
			"source's URL and resume the job", loss))
	}
	r.notices.Post("lost "+p.split, loss+". It goes on with the records that are there, as on_lost=skip allows")
	if p.offset, p.epoch = offset, noEpoch; !p.finished() {
		r.client.RemoveConsumePartitions(map[string][]int32{p.topic: {p.number}})
		r.seek(p)
	}
	return r.emit(ctx, []*partition{p})
}
