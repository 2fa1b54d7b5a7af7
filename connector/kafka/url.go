package kafka

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// location is a parsed URL: kafka://[USER@]BROKER[,BROKER...]/[TOPIC[,TOPIC...]][?OPTIONS].
type location struct {
	user    string
	brokers []string
	topics  []string
	options url.Values
}

var (
	connectionOptions = []string{"tls", "ca_file", "cert_file", "key_file", "sasl", "password_file", "on_lost"}
	sourceOptions     = []string{"pattern", "start", "until", "group", "refresh"}
	sinkOptions       = []string{"transaction_timeout", "transaction_prefix", "max_message_bytes", "compression"}

	topicName  = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
	brokerName = regexp.MustCompile(`^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?$`)
)

var errPasswordInURL = errors.New("a Kafka URL cannot hold a password, since it is stored and shown; " +
	"set KAFKA_PASSWORD, or add the option password_file")

// parse accepts the connection's options and the given ones. A URL may hold a password by mistake, so no error
// quotes any part of it that has not been recognised.
func parse(raw string, options []string) (*location, error) {
	rest, ok := strings.CutPrefix(raw, "kafka://")
	if !ok {
		return nil, errors.New("a Kafka URL has the form kafka://HOST:PORT/TOPIC")
	}
	rest, query, _ := strings.Cut(rest, "?")
	l := &location{}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, err := url.PathUnescape(rest[:at])
		if err != nil || strings.Contains(rest[:at], ":") {
			return nil, errPasswordInURL
		}
		l.user, rest = user, rest[at+1:]
	}
	brokers, topics, _ := strings.Cut(rest, "/")
	l.brokers = strings.Split(brokers, ",")
	if !allMatch(brokerName, l.brokers) {
		return nil, errors.New("a Kafka URL needs brokers as HOST:PORT, separated by commas")
	}
	if topics != "" {
		l.topics = slices.Compact(slices.Sorted(strings.SplitSeq(topics, ",")))
	}
	if !allMatch(topicName, l.topics) {
		return nil, errors.New("a Kafka topic has only letters, digits, '.', '_' and '-'; " +
			"for a regular expression, use the option pattern")
	}
	// In a pattern, a plus sign is meant as one and not as a space.
	var err error
	if l.options, err = url.ParseQuery(strings.ReplaceAll(query, "+", "%2B")); err != nil {
		return nil, errors.New("the options of the Kafka URL are not NAME=VALUE, separated by &")
	}
	known := slices.Concat(options, connectionOptions)
	for _, name := range slices.Sorted(maps.Keys(l.options)) {
		if !slices.Contains(known, name) && strings.Contains(query, "@") {
			// A question mark in a password may have made its rest look like options, so nothing is quoted.
			return nil, fmt.Errorf("%w. If it has none, then an option is unknown; the options are %s",
				errPasswordInURL, strings.Join(known, ", "))
		}
		if !slices.Contains(known, name) || len(l.options[name]) > 1 {
			return nil, fmt.Errorf("the Kafka option %.40q is unknown here or repeated; the options are %s",
				name, strings.Join(known, ", "))
		}
	}
	return l, nil
}

func allMatch(pattern *regexp.Regexp, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !pattern.MatchString(name) })
}

// Identity returns the part of a URL that says which records are meant, for use as a fixed property of a job. It
// leaves out what may change while the job lives: the brokers' addresses, credentials and tuning.
func Identity(rawURL string) (string, error) {
	l, err := parse(rawURL, slices.Concat(sourceOptions, sinkOptions))
	if err != nil {
		return "", err
	}
	maps.DeleteFunc(l.options, func(name string, _ []string) bool {
		return name != "pattern" && name != "start" && name != "until"
	})
	return strings.TrimSuffix("kafka:///"+strings.Join(l.topics, ",")+"?"+l.options.Encode(), "?"), nil
}

// choice returns an option that must be one of the given words. The first is its default.
func (l *location) choice(name string, words ...string) (string, error) {
	value := strings.ToLower(l.options.Get(name))
	if value == "" {
		return words[0], nil
	}
	if !slices.Contains(words, value) {
		return "", fmt.Errorf("the Kafka option %s takes %s, not %q", name, strings.Join(words, ", "), value)
	}
	return value, nil
}

func (l *location) duration(name string, fallback time.Duration) (time.Duration, error) {
	if !l.options.Has(name) {
		return fallback, nil
	}
	d, err := time.ParseDuration(l.options.Get(name))
	if err != nil || d < time.Millisecond || d > 24*24*time.Hour {
		return 0, fmt.Errorf("the Kafka option %s takes a duration such as 30s, not %q", name, l.options.Get(name))
	}
	return d, nil
}

func (l *location) number(name string, fallback int32) (int32, error) {
	if !l.options.Has(name) {
		return fallback, nil
	}
	n, err := strconv.ParseInt(l.options.Get(name), 10, 32)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("the Kafka option %s takes a positive number, not %q", name, l.options.Get(name))
	}
	return int32(n), nil
}
