package graph

import (
	"math"
	"time"

	"github.com/coordd/coordd/api"
)

// Limits on a spec. docs/operations.md lists them for operators.
const (
	MaxOperators  = 256
	MaxSubtasks   = 131072
	MaxKeyGroups  = 32768
	maxSpecSize   = 2 << 20
	maxConcurrent = 16
	maxRetained   = 100
	maxDuration   = 365 * 24 * time.Hour
)

// Rules are the defaults and the limits by which a spec is normalized.
//
// Replicas must reach the same state from the same log, whichever release they run. So the state machine never uses
// this release's rules. The leader resolves a spec by them before it proposes it, and the state machine uses V1 or
// Resolved, which never change.
type Rules struct {
	defaults
	limits
	// formatTwo says whether the fields that format 2 brought are checked.
	formatTwo bool
}

type defaults struct {
	keyGroups, concurrent, retained, tolerableFailures uint32
	interval, timeout                                  time.Duration
}

type limits struct {
	maxOperators, maxSubtasks, maxSpecSize, maxConfigSize, maxPropertyName int
	maxKeyGroups, maxConcurrent, maxRetained                               uint32
	maxDuration                                                            time.Duration
}

// current are this release's rules, which the package's functions use. Changing them changes no format.
var current = Rules{
	defaults: defaults{
		keyGroups: 128, concurrent: 1, retained: 3, tolerableFailures: 3,
		interval: time.Second, timeout: 10 * time.Minute,
	},
	limits: limits{
		maxOperators: MaxOperators, maxSubtasks: MaxSubtasks, maxSpecSize: maxSpecSize,
		maxConfigSize: api.MaxPayloadSize, maxPropertyName: api.MaxMetaSize,
		maxKeyGroups: MaxKeyGroups, maxConcurrent: maxConcurrent, maxRetained: maxRetained, maxDuration: maxDuration,
	},
	formatTwo: true,
}

// V1 returns the rules for a command of format 1. Such a command may hold a spec as its worker declared it, and a
// node of the first release applies these values to it. Never change them.
func V1() Rules {
	return Rules{
		defaults: defaults{
			keyGroups: 128, concurrent: 1, retained: 3, tolerableFailures: 3,
			interval: time.Second, timeout: 10 * time.Minute,
		},
		limits: limits{
			maxOperators: 256, maxSubtasks: 65536, maxSpecSize: 2 << 20,
			maxConfigSize: 1 << 20, maxPropertyName: 1 << 10,
			maxKeyGroups: 32768, maxConcurrent: 16, maxRetained: 100, maxDuration: 365 * 24 * time.Hour,
		},
	}
}

// Resolved returns the rules for a spec that a leader has already normalized: one in a snapshot, or in a command of
// format 2 or later. They check its structure and set no limit, since that leader's may have been higher than ours.
func Resolved() Rules {
	const none = math.MaxInt32
	return Rules{
		defaults: V1().defaults,
		limits: limits{
			maxOperators: none, maxSubtasks: none, maxSpecSize: none, maxConfigSize: none, maxPropertyName: none,
			maxKeyGroups: none, maxConcurrent: none, maxRetained: none, maxDuration: math.MaxInt64,
		},
	}
}

// WithMaxSubtasks returns the rules with another limit on a job's subtasks.
func (r Rules) WithMaxSubtasks(limit uint32) Rules {
	r.maxSubtasks = int(limit)
	return r
}
