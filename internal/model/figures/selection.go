package figures

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
)

const (
	defaultSplits = 1000
	maxSplits     = 100_000
	maxListBytes  = api.MaxMessageSize / 2
)

// Selection keeps the first splits of a list, in the order in which people see them. Its memory follows the query's
// limit, and not the length of the list.
type Selection struct {
	limit  int
	splits []*api.SplitStatus
	more   uint64
}

// Select returns an empty selection with the query's limit.
func Select(query *api.SplitQuery) *Selection {
	return &Selection{limit: int(min(cmp.Or(query.GetLimit(), defaultSplits), maxSplits))}
}

// Add offers splits.
func (s *Selection) Add(splits ...*api.SplitStatus) {
	if s.splits = append(s.splits, splits...); len(s.splits) > 2*s.limit {
		s.trim()
	}
}

// Result returns the splits that were kept, and the number of the others.
func (s *Selection) Result() (splits []*api.SplitStatus, more uint64) {
	s.trim()
	size := 0
	for i, split := range s.splits {
		if size += proto.Size(split); size > maxListBytes {
			return s.splits[:i], s.more + uint64(len(s.splits)-i)
		}
	}
	return s.splits, s.more
}

func (s *Selection) trim() {
	slices.SortFunc(s.splits, func(a, b *api.SplitStatus) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Operator, b.Operator), bytes.Compare(a.Id, b.Id))
	})
	if surplus := len(s.splits) - s.limit; surplus > 0 {
		s.splits, s.more = s.splits[:s.limit], s.more+uint64(surplus)
	}
}

func rank(split *api.SplitStatus) int {
	switch split.State {
	case api.SplitStatus_STATE_QUEUED:
		return 1
	case api.SplitStatus_STATE_FINISHED:
		return 2
	default:
		return 0
	}
}
