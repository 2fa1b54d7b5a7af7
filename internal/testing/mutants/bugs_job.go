package main

var jobMutants = []mutant{
	{
		name: "notify-before-commit", bug: "workers hear of a completion when it is proposed",
		file: "internal/node/job/complete.go", tests: "NobodyHears",
		good: "e.pending.SetProposed(c, true)",
		bad: `e.pending.SetProposed(c, true)
			j.broadcast(&api.LeaderMessage{Body: &api.LeaderMessage_Completed_{Completed: &api.LeaderMessage_Completed{Checkpoint: c.ID()}}})`,
	},
	{
		name:  "delete-on-unknown-outcome",
		bug:   "a restore deletes the files of a checkpoint that the log may yet complete",
		file:  "internal/node/job/restore.go",
		tests: "DeletesNothing",
		good:  "range e.pending.Abortable() {",
		bad:   "range func() (all []*pending.Checkpoint) {\nfor c := range e.pending.All() {\nall = append(all, c)\n}\nreturn all\n}() {",
	},
	{
		name: "count-missing-storage", bug: "a lost mount uses up a job's limit of failures",
		file: "internal/node/job/abort.go", testedIn: "server", tests: "MissingStorage",
		good: "counts := !why.harmless && !why.storageMissing",
		bad:  "counts := !why.harmless",
	},
	{
		name: "fall-back-to-older", bug: "a region that has failed restarts from an older checkpoint",
		file: "internal/node/job/deploy.go", testedIn: "internal/runtime/session", tests: "NeverTakesAnOlder",
		good: "latest := record.Latest(j.record)",
		bad: `latest := record.Latest(j.record)
			if region.Restarting() && latest != nil {
				latest = j.record.Retained[0]
			}`,
	},
	{
		name: "trust-late-ack", bug: "a late acknowledgement gets the files of other checkpoints deleted",
		file: "internal/node/job/pending/check.go", testedIn: "internal/node/job", tests: "FuzzWorkerFrame",
		good: "own := filekey.Prefix(f.Cluster, f.Job, checkpoint)",
		bad:  "own := filekey.JobPrefix(f.Cluster, f.Job)",
	},
	{
		name:     "do-not-hold-events",
		bug:      "an event made after a coordinator's snapshot may reach a subtask before its own",
		file:     "internal/node/job/events/events.go",
		testedIn: "internal/node/job",
		tests:    "Event",
		good:     "return next != nil && e.after >= next.ID()",
		bad:      "return next != nil && false",
	},
	{
		name: "idle-too-soon", bug: "a source counts as idle while work is on its way to it",
		file: "internal/node/job/events/events.go", testedIn: "internal/node/job", tests: "Idle",
		good: "handled >= s.sentToHead && !waiting",
		bad:  "!waiting",
	},
	{
		name: "confirm-failed-commit", bug: "a commit that failed leaves the outbox",
		file: "internal/node/job/commits.go", tests: "CommitsGo",
		good: "if len(answer.Error) == 0 {",
		bad:  "if !answer.Fatal {",
	},
	{
		name: "hung-commit", bug: "a commit that hangs is never tried again",
		file: "internal/node/job/commits.go", tests: "Hangs",
		good: "j.expireCommits(timeout)",
		bad:  "",
	},
	{
		name: "late-commit-error", bug: "a late error ends the try that another worker is making",
		file: "internal/node/job/commits.go", tests: "Hangs",
		good: "if late {",
		bad:  "if late && false {",
	},
	{
		name: "early-fallback", bug: "a stop uses an older checkpoint as soon as a task fails",
		file: "internal/node/job/operate.go", tests: "LongPending",
		good: "j.due(j.downSince.Add(operations.FallbackDelay))",
		bad:  "j.due(j.downSince)",
	},
	{
		name: "late-discovery", bug: "the answer to a round that was given up is taken for the present round's",
		file: "coordinator/discovery.go", testedIn: "internal/node/enumerator", tests: "LateAnswer",
		good: "if !d.asked || subtask != d.subtask || page.GetRound() != d.round {",
		bad:  "if !d.asked {",
	},
	{
		name: "forget-unfinished", bug: "a split that a subtask still reads is forgotten, and handed out again",
		file: "internal/node/enumerator/enumerator.go", tests: "Forgetting",
		good: "if n.status == finished {",
		bad:  "if n.status != queued {",
	},
	{
		name: "reuse-coordinator", bug: "a reset runs in the old instance, whose calls and timers live on",
		file: "internal/node/coordhost/host.go", tests: "ResetCloses",
		good: "h.latest.fence()",
		bad:  "h.latest.call(reset)\nreturn",
	},
	{
		name:     "hand-back-at-failure",
		bug:      "splits are handed back at a failure, before the checkpoint of the restart is known",
		file:     "coordinator/source.go",
		testedIn: "internal/node/enumerator",
		tests:    "Split",
		good:     "s.discovery.subtaskFailed(subtask)\n\treturn s.schedule()",
		bad:      "s.discovery.subtaskFailed(subtask)\nreturn errors.Join(s.subtaskReset(s.lifetime, subtask, 0), s.schedule())",
	},
	{
		name: "forget-assignment", bug: "a completion covers the splits that were assigned after its snapshot",
		file: "coordinator/source.go", testedIn: "internal/node/enumerator", tests: "Split",
		good: "return a.after < checkpoint })",
		bad:  "return a.after <= checkpoint })",
	},
}
