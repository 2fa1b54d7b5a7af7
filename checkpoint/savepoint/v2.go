package savepoint

import "github.com/coordd/coordd/api"

// Version 2 is version 1, then the job's timeouts. Its lists may be longer, so that it holds whatever a job can:
// the smallest record takes 2 bytes of a checkpoint, and so does the smallest committable of an outbox.
var version2 = layout{number: 2, fields: savepointV2, maxElements: 1 << 22, maxCommittables: 1 << 26}

func savepointV2(c *codec, sp *api.Savepoint) {
	savepointV1(c, sp)
	if spec := sp.Spec; spec != nil {
		optional(c, &spec.CommitTimeout, durationV1)
		optional(c, &spec.DiscoverTimeout, durationV1)
		optional(c, &spec.WorkerTimeout, durationV1)
	}
}
