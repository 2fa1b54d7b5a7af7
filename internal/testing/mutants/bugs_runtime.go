package main

var runtimeMutants = []mutant{
	{
		name: "drop-aborted-committables", bug: "an aborted checkpoint's committables are in no later acknowledgement",
		file: "internal/runtime/acks/acks.go", testedIn: "internal/runtime/task", tests: "CommittablesAreIn",
		good: "return item.Checkpoint > id })",
		bad:  "return item.Checkpoint != id })",
	},
	{
		name:  "register-on-ack",
		bug:   "a worker reuses files once they are acknowledged, though their checkpoint may abort",
		file:  "internal/storage/state/snapshot.go",
		tests: "ReusedOnly|SurvivesAborts",
		good:  "s.keeper.pending[s.id] = n",
		bad:   "s.keeper.pending[s.id], s.keeper.reusable = n, n.files",
	},
	{
		name: "count-before-emit", bug: "a reader's count takes effect before its position moves",
		file: "internal/runtime/task/emitter.go", tests: "ReadersCount",
		good: "n uint64) { e.uncounted.Add(c, n) }",
		bad:  "n uint64) { c.Add(n) }",
	},
	{
		name: "live-positions", bug: "a source is told of positions past the completed checkpoint",
		file: "internal/runtime/task/positions.go", tests: "LearnsThePositions",
		good: "At: slices.Clone(o.Position)",
		bad:  "At: o.Position",
	},
	{
		name: "clean-up-early", bug: "a sink cleans up while the restored checkpoint's commit is open",
		file: "internal/runtime/task/cleanup.go", tests: "CleanUpWaits",
		good: "id > a.restored",
		bad:  "id >= a.restored",
	},
	{
		name: "clean-up-a-peer", bug: "a subtask takes another's running attempt for dead",
		file: "internal/runtime/task/cleanup.go", tests: "EachDeadAttempt",
		good: " && subtask == s.Index",
		bad:  "",
	},
	{
		name: "transform-skips-batch", bug: "a reader that drops a transform's error moves past the batch",
		file: "worker/transform.go", testedIn: "internal/runtime/task", tests: "PassesATransformBy",
		good: "return nil, e.FailBatch(err, batch.Split.ID, batch.Position, len(batch.Records))",
		bad:  "return nil, nil",
	},
}
