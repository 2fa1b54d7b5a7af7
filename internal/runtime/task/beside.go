package task

import (
	"context"
	"fmt"
	"time"

	"github.com/coordd/coordd/internal/panics"
)

// Go runs work for a record beside the chain, on a goroutine of the attempt. After it, result runs as a callback of the
// operator, and may emit. If the work fails or takes longer than timeout, the attempt fails instead.
//
// The last snapshot holds such work as undone. So after that, neither its result nor its failure counts.
func (s *Subtask) Go(origin Origin, timeout time.Duration, work, result func(context.Context) error) {
	ctx := s.life.ctx
	fail := func(err error) {
		if !s.checkpoints.tookLast() {
			_ = s.Fail(origin.Wrap(err))
		}
	}
	s.life.spawn(func() error {
		limit := time.AfterFunc(timeout, func() { fail(fmt.Errorf("its call has not returned in %v", timeout)) })
		defer limit.Stop()
		if err := panics.Catch(func() error { return work(ctx) }); err != nil {
			fail(err)
			return nil
		}
		s.chain.post(0, func() error {
			if s.checkpoints.tookLast() {
				return nil
			}
			return s.callIfSet(inResult, result)
		})
		return nil
	})
}
