package main

var stateMutants = []mutant{
	{
		name: "lose-moved-timer", bug: "a timer that the cleaning has moved never fires",
		file: "internal/storage/state/map.go", tests: "TimersMatchAModel",
		good: "m.log.enqueue(entry{timeOf(r.value), x.slots[i].at})",
		bad:  "",
	},
	{
		name: "fire-late", bug: "a timer that is set earlier still waits for its old time",
		file: "internal/storage/state/map.go", tests: "TimersMatchAModel",
		good: "(!m.timed || timeOf(value) >= timeOf(old.value))",
		bad:  "true",
	},
	{
		name: "lose-rolled-back-timer", bug: "a timer that fired after the restored checkpoint does not fire again",
		file: "internal/storage/state/schedule.go", tests: "TimersMatchAModel",
		good: "m.noteDequeued(e)",
		bad:  "",
	},
	{
		name: "deal-timer-to-one", bug: "after a rescale, a subtask has list items and no timer to flush them",
		file: "checkpoint/deal.go", testedIn: "internal/storage/state", tests: "EarliestTimer",
		good: "dealToAll(dealt, earliest)",
		bad:  "dealToAll(dealt[:1], earliest)",
	},
	{
		name: "read-expired", bug: "an entry is read at the moment when it expires",
		file: "internal/storage/state/expiry.go", tests: "ExpiryMatchesAModel|FoundGone",
		good: "if timeOf(stored) <= e.horizon(e.clock.Now()) {",
		bad:  "if timeOf(stored) < e.horizon(e.clock.Now()) {",
	},
	{
		name: "expire-rewritten", bug: "a key expires by the time of an earlier Put",
		file: "internal/storage/state/schedule.go", tests: "ExpiryMatchesAModel",
		good: "if i >= 0 && timeOf(r.value) > e.time {",
		bad:  "if false {",
	},
	{
		name: "reuse-converted-file", bug: "a map that gains an expiry names its old files, which hold no times",
		file: "internal/storage/state/restore.go", tests: "GainsAnExpiry",
		good: "s.id = m.newSegmentID()",
		bad:  "s.id = restoredID(i)",
	},
	{
		name: "keep-new-key", bug: "a rollback keeps a change that the checkpoint lacks",
		file: "internal/storage/state/undo.go", tests: "ARollbackReaches",
		good: "m.unindexFrom(max(k.log.head, m.log.tail))",
		bad:  "m.unindexFrom(m.log.head)",
	},
	{
		name: "roll-back-to-any-mark", bug: "a rollback goes to the newest snapshot, whichever is restored",
		file: "internal/storage/state/undo.go", tests: "ARollbackReaches|OlderCheckpoint",
		good: "return proto.Equal(a, b)",
		bad:  "return proto.Equal(a, a)",
	},
	{
		name: "forget-aborted-changes", bug: "the changes after an aborted checkpoint are not undone",
		file: "internal/storage/state/undo.go", tests: "ARollbackReaches",
		good: "kept[len(kept)-1].absorb(k)",
		bad:  "",
	},
	{
		name: "share-map-with-last-attempt", bug: "a goroutine of the last attempt can change the map of the next",
		file: "internal/storage/state/undo.go", tests: "CannotReach",
		good: "*m = Map{op: op, name: name, kind: m.kind, groups: m.groups}",
		bad:  "",
	},
	{
		name: "mix-broadcast-copies", bug: "after a rescale, a broadcast map is a mixture of several copies",
		file: "internal/storage/state/broadcast.go", tests: "WholeBroadcastMap",
		good: "if p.Start != start {",
		bad:  "if false {",
	},
	{
		name: "count-ended-attempt", bug: "an attempt that has ended counts against the budget of the next",
		file: "internal/storage/state/budget.go", tests: "HasEndedDoesNotCount",
		good: "b.total -= size",
		bad:  "_ = size",
	},
}
