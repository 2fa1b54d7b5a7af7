package task

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/coordd/coordd/api"
)

func attemptPrefix(cluster string, job uint64) string { return fmt.Sprintf("%s-%d-", cluster, job) }

func formatAttemptID(cluster string, job uint64, id *api.AttemptID) string {
	return fmt.Sprintf("%s%d-%d", attemptPrefix(cluster, job), id.GetEpoch(), id.GetNumber())
}

// Succeeds reports whether this subtask has taken over from the given attempt of the given subtask, which is
// therefore dead. An attempt of an earlier epoch has one successor at any parallelism. Within an epoch only the same
// subtask's earlier attempts are known to be dead: another subtask's may have a lower number and still run.
func (s *Subtask) Succeeds(subtask int, attemptID string) bool {
	rest, sameJob := strings.CutPrefix(attemptID, attemptPrefix(s.ClusterID, s.JobID))
	epochText, numberText, _ := strings.Cut(rest, "-")
	epoch, epochErr := strconv.ParseUint(epochText, 10, 64)
	number, numberErr := strconv.ParseUint(numberText, 10, 64)
	switch own := s.link.id; {
	case !sameJob || epochErr != nil || numberErr != nil || subtask < 0:
		return false
	case epoch < own.GetEpoch():
		return subtask%s.Parallelism == s.Index
	default:
		return epoch == own.GetEpoch() && subtask == s.Index && number < own.GetNumber()
	}
}

// CommittedBelow passes on the leader's word that every commit of a checkpoint below id has been made.
//
// What a dead attempt prepared is either in a checkpoint up to the restored one, or will never be committed. So the
// CleanUp callbacks run once the commits up to the restored checkpoint are made. Any earlier, they would delete output
// that a commit still has to publish.
func (a *Attempt) CommittedBelow(id uint64) {
	if id > a.restored {
		a.post(0, a.chain.cleanUp)
	}
}

// cleanUp runs the CleanUp callbacks that have not yet succeeded. Their errors lose nothing, so they fail nothing.
func (c *chain) cleanUp() error {
	return c.each(inCleanUp, func(s *Subtask) error {
		if s.handler.CleanUp == nil {
			return nil
		}
		switch err := s.handler.CleanUp(c.life.ctx); {
		case err == nil:
			s.handler.CleanUp = nil
		case IsFatal(err) || c.life.ctx.Err() != nil:
			return err
		default:
			s.Log.Warn("cannot clean up after earlier attempts; trying again after the next checkpoint", "error", err)
		}
		return nil
	})
}
