package main

var fsmMutants = []mutant{
	{
		name: "skip-epoch-check", bug: "a command from an ended epoch is applied",
		file: "fsm/apply.go", tests: "Epoch",
		good: "case cmd.Epoch != j.record.Epoch:",
		bad:  "case false:",
	},
	{
		name:  "register-before-check",
		bug:   "acknowledged files are registered whether or not their checkpoint completes",
		file:  "fsm/complete.go",
		tests: "File|Garbage",
		good:  "if err := c.checkCompletion(cmd); err != nil {",
		bad:   "if err := c.checkCompletion(cmd); err != nil {\nc.files.Register(done)",
	},
	{
		name: "commit-twice", bug: "committables that came with an earlier checkpoint enter the outbox again",
		file: "fsm/complete.go", testedIn: "internal/node/job", tests: "Committables",
		good: "if item.Checkpoint > c.LastCompleted {",
		bad:  "if item.Checkpoint > 0 {",
	},
	{
		name: "reuse-from-latest", bug: "reused pieces are taken from the latest checkpoint, whichever is named",
		file: "fsm/complete.go", tests: "Reused",
		good: "base := record.Retained(c.JobRecord, cmd.Base)",
		bad:  "base := record.Latest(c.JobRecord)",
	},
	{
		name: "reuse-other-range", bug: "a piece whose range has narrowed is logged as the earlier one",
		file: "internal/model/reuse/reuse.go", tests: "Differs",
		good: "a.Start == b.Start && a.End == b.End &&",
		bad:  "a.Start == b.Start &&",
	},
	{
		name:  "ack-overtakes-work",
		bug:   "a small snapshot is acknowledged while an earlier one's output is being prepared",
		file:  "internal/runtime/task/acknowledger.go",
		tests: "NothingToPrepare",
		good:  "len(snap.work) == 0 && a.idle() &&",
		bad:   "len(snap.work) == 0 &&",
	},
	{
		name: "pending-is-garbage", bug: "the files of a pending checkpoint count as garbage",
		file: "fsm/garbage.go", tests: "Garbage",
		good: "parsed.Checkpoint < j.record.FirstId",
		bad:  "parsed.Checkpoint < j.record.EndId",
	},
	{
		name: "forget-pins", bug: "a replica that loads a snapshot does not count a pinned checkpoint's files",
		file: "fsm/state.go", tests: "Pinned",
		good: "j.files.Register(op.Pinned.GetCheckpoint())",
		bad:  "_ = op",
	},
	{
		name: "log-newer-format", bug: "a command that needs format 2 enters the log of a cluster of format 1",
		file: "fsm/command.go", tests: "Format1",
		good: `format.Require(clusterFormat, "the job", cmd)`,
		bad:  `format.Require(format.Highest, "the job", cmd)`,
	},
	{
		name: "snapshot-too-new", bug: "a snapshot has the newest format before the cluster is upgraded",
		file: "fsm/snapshot.go", tests: "Format1",
		good: "Version:   s.version,",
		bad:  "Version:   format.Highest,",
	},
	{
		name: "drop-unknown-field", bug: "a command is applied without a nested field that the node does not know",
		file: "fsm/command.go", tests: "UnknownField",
		good: `format.Unknown(cmd, kept...); field != ""`,
		bad:  `format.Unknown(cmd, kept...); field == "none"`,
	},
	{
		name: "forget-parts", bug: "a snapshot within a command in parts lacks the parts so far",
		file: "fsm/snapshot.go", tests: "Parts",
		good: "Parts:     s.parts,",
		bad:  "",
	},
	{
		name: "keep-abandoned-parts", bug: "a dead leader's parts get in the way of the next large command",
		file: "fsm/command.go", tests: "Parts",
		good: "if part.Index == 0 {",
		bad:  "if false {",
	},
	{
		name: "own-limits-on-apply", bug: "a command of format 1 is applied without that format's limits",
		file: "fsm/apply.go", tests: "Format",
		good: "if cmd.Version == format.V1 {",
		bad:  "if cmd.Version < format.V1 {",
	},
	{
		name: "admit-other-settings", bug: "a worker that does not align barriers joins an exactly-once job",
		file: "internal/model/graph/difference.go", tests: "MayDiffer",
		good: "if setting.job != setting.worker {",
		bad:  "if false {",
	},
	{
		name: "overtake-large-command", bug: "a job's command passes its own large one that waits for the log",
		file: "internal/node/leader/propose.go", tests: "InParts",
		good: "case behindItsJob || large && q.largeInFlight:",
		bad:  "case large && (behindItsJob || q.largeInFlight):",
	},
}
