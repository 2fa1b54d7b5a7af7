package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/worker"
)

// The values of the option start, other than a time.
const (
	startEarliest = "earliest"
	startLatest   = "latest"
	startGroup    = "group"
)

type source struct {
	*cluster
	// Either topics or pattern is set.
	topics  []string
	pattern *regexp.Regexp
	// start is empty if startTime is set.
	start     string
	startTime time.Time
	bounded   bool
	group     string
	refresh   time.Duration
	onLost    string
}

// Source reads the committed records of a URL's topics, each once, and those of one partition in order. It reports
// at once a cluster that cannot be reached, a missing topic or a missing right.
func Source(ctx context.Context, url string) (worker.Source[connector.Record], error) {
	s, err := newSource(url)
	if err == nil {
		err = s.check(ctx, s.checkReadable)
	}
	if err != nil {
		return worker.Source[connector.Record]{}, err
	}
	source := worker.Source[connector.Record]{Discover: s.discover, Every: s.refresh, Open: s.open}
	source.CheckSeek = func(split worker.Split, to []byte) error {
		if _, err := partitionOf(split.ID, nil, to); err != nil {
			return fmt.Errorf("%.100q is not an offset and a leader epoch, such as \"1200 -1\"", to)
		}
		return nil
	}
	if s.bounded {
		source.Every = 0
	}
	return source, nil
}

func newSource(url string) (*source, error) {
	l, err := parse(url, sourceOptions)
	if err != nil {
		return nil, err
	}
	c, clusterErr := newCluster(l)
	until, untilErr := l.choice("until", "never", "end")
	refresh, refreshErr := l.duration("refresh", 30*time.Second)
	onLost, lostErr := l.choice("on_lost", lostFail, lostSkip)
	s := &source{
		cluster: c, topics: l.topics, bounded: until == "end", group: l.options.Get("group"),
		refresh: refresh, onLost: onLost,
	}
	return s, cmp.Or(clusterErr, untilErr, refreshErr, lostErr, s.parsePattern(l), s.parseStart(l))
}

func (s *source) parsePattern(l *location) (err error) {
	if l.options.Has("pattern") == (len(l.topics) > 0) {
		return errors.New("the Kafka source needs topics, as in kafka://HOST:PORT/TOPIC, or else the option pattern")
	}
	if l.options.Has("pattern") {
		if s.pattern, err = regexp.Compile("^(?:" + l.options.Get("pattern") + ")$"); err != nil {
			return fmt.Errorf("the Kafka option pattern: %w", err)
		}
	}
	return nil
}

func (s *source) parseStart(l *location) (err error) {
	if s.startTime, err = time.Parse(time.RFC3339, l.options.Get("start")); err == nil {
		return nil
	}
	if s.start, err = l.choice("start", startEarliest, startLatest, startGroup); err != nil {
		return fmt.Errorf("%w; or a time such as 2026-03-01T00:00:00Z", err)
	}
	if s.start == startGroup && s.group == "" {
		return errors.New("start=group needs the option group")
	}
	return nil
}

// matching returns the topics to read. A named topic that cannot be read has its Err set.
func (s *source) matching(ctx context.Context, client *kgo.Client) (kadm.TopicDetails, error) {
	topics, err := listTopics(ctx, client, s.topics...)
	for name, topic := range topics {
		if s.pattern != nil && (topic.IsInternal || !s.pattern.MatchString(name)) {
			delete(topics, name)
		}
	}
	return topics, err
}

func (s *source) checkReadable(ctx context.Context, client *kgo.Client) error {
	topics, err := s.matching(ctx, client)
	if err != nil {
		return err
	}
	if len(topics) == 0 && s.bounded {
		return errors.New("no Kafka topic that this user may see matches the option pattern")
	}
	for _, topic := range topics.Sorted() {
		if err := cmp.Or(topic.Err, require(topic.AuthorizedOperations, kadm.OpRead)); err != nil {
			return explainTopic(topic.Topic, "Read", err)
		}
	}
	if s.group == "" {
		return nil
	}
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups, request.IncludeAuthorizedOperations = []string{s.group}, true
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		group := response.Groups[0]
		if len(group.Members) > 0 {
			return fmt.Errorf("the consumer group %q has members, whose offsets this job would overwrite; "+
				"stop them, or choose another with the option group", s.group)
		}
		err = kerr.ErrorForCode(group.ErrorCode)
	}
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		return fmt.Errorf("this user may not use the consumer group %q; allow it Read there, or choose another with "+
			"the option group, which may be empty", s.group)
	}
	return nil // The group is only a copy, so its other troubles need not keep the job from starting.
}
