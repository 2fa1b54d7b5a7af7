package session

import (
	"maps"
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/figures"
)

// maxStack bounds the stacks in one answer.
const maxStack = 4 << 20

// answer answers the leader's question on a goroutine of its own. It takes no lock that a hung task could hold.
func (s *stream) answer(question *api.LeaderMessage_Question) {
	asked, all := s.attempts[keyOf(question.GetStack())], slices.Collect(maps.Values(s.attempts))
	s.helpers.Go(func() {
		answer := &api.WorkerMessage_Answer{Question: question.Id}
		if query := question.GetSplits(); query != nil {
			selection, now := figures.Select(query), time.Now()
			for _, p := range all {
				selection.Add(p.Splits(query, now)...)
			}
			answer.Splits, answer.MoreSplits = selection.Result()
		} else if asked != nil {
			stacks := asked.Stacks()
			answer.Stack = []byte(stacks[:min(len(stacks), maxStack)])
		}
		s.queue.send(&api.WorkerMessage{Body: &api.WorkerMessage_Answer_{Answer: answer}})
	})
}

// steer gives the split orders in force to every attempt, present and future.
func (s *stream) steer(orders []*api.SplitOrder) {
	s.env.Orders = orders
	for _, p := range s.attempts {
		p.Steer(orders)
	}
}
