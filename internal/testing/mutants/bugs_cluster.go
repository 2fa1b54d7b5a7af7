package main

var clusterMutants = []mutant{
	{
		name: "skip-term-check", bug: "a command takes effect in a later term than the one that proposed it",
		file: "cluster/replica.go", tests: "AnotherTerm",
		good: "if entry.GetTerm() != log.Term {",
		bad:  "if false {",
	},
	{
		name: "raise-past-old-member", bug: "the format is raised although a member cannot read it or does not answer",
		file: "cluster/upgrade.go", tests: "NamesEveryMember",
		good: "range n.survey(ctx, n.membership().all()) {\n\t\treads :=",
		bad:  "range n.survey(ctx, []string{n.self}) {\n\t\treads :=",
	},
	{
		name: "write-highest-format", bug: "a leader writes a format that the cluster has not been raised to",
		file: "cluster/term.go", tests: "WriteTheClustersFormat",
		good: "encodeEntry(t.Format(), entry)",
		bad:  "encodeEntry(t.n.cfg.highestFormat, entry)",
	},
	{
		name: "admit-old-joiner", bug: "a node joins a cluster whose format it cannot read",
		file: "cluster/members.go", tests: "RefusesAnOlderProgram",
		good: "case highestFormat(joiner.GetStatus()) < t.Format():",
		bad:  "case false:",
	},
	{
		name: "silence-proves-death", bug: "a copy of a data directory replaces a member that is only silent",
		file: "cluster/internal/peers/copies.go", tests: "ACopyDoesNotReplace", testedIn: "cluster",
		good: "case state == runEnded ||",
		bad:  "case state != runAlive ||",
	},
	{
		name: "install-older-snapshot", bug: "a follower installs a snapshot that is older than its own",
		file: "cluster/internal/relay/inbound.go", tests: "OlderThanTheFollowersOwn", testedIn: "cluster",
		good: "if req.LastLogIndex <= covered &&",
		bad:  "if false &&",
	},
	{
		name: "trust-element-count", bug: "a damaged count in a page of raft.db hides the log's last entries",
		file: "cluster/internal/store/pages.go", tests: "FlippedBit",
		good: "if err := w.visitElements(page, t); err != nil {",
		bad:  "if err := w.visitElements(page, t); err != nil && t.ofBuckets {",
	},
	{
		name: "read-on-minority", bug: "a deposed leader answers a read on the word of a minority",
		file: "cluster/read.go", tests: "ADeposedLeaderAnswersNoRead",
		good: "needed-- // This node is one of them.",
		bad:  "needed -= 2",
	},
	{
		name: "read-on-early-answer", bug: "an answer that was sent before a read began confirms it",
		file: "cluster/internal/relay/confirm.go", tests: "FromBeforeARead", testedIn: "cluster",
		good: "w.confirmed = before",
		bad:  "w.confirmed = c.latest",
	},
	{
		name: "read-on-refusal", bug: "a follower in a later term confirms a read",
		file: "cluster/internal/relay/confirm.go", tests: "InALaterTermConfirmsNoRead", testedIn: "cluster",
		good: "err == nil && resp.Success",
		bad:  "err == nil",
	},
	{
		name: "read-before-proposals", bug: "a read misses what its term had proposed",
		file: "cluster/read.go", tests: "WaitsForEarlierProposals",
		good: "if proposed != nil {",
		bad:  "if false {",
	},
	{
		name: "accuse-new-leader", bug: "a leader that has hardly answered a ping is found silent",
		file: "cluster/internal/peers/ping.go", tests: "PatienceFollows",
		good: "p.answered >= trialAnswers && ",
		bad:  "",
	},
	{
		name: "fixed-patience", bug: "a leader behind a slow link gets no more time",
		file: "cluster/internal/peers/ping.go", tests: "PatienceFollows",
		good: "max(leastPatience, patiencePerDelay*d.worst)",
		bad:  "leastPatience",
	},
	{
		name: "ignore-traffic", bug: "a leader whose appends arrive is deposed for lost pings",
		file: "cluster/internal/peers/ping.go", tests: "StillSends", testedIn: "cluster",
		good: "answers > 0 || traffic",
		bad:  "answers > 0",
	},
	{
		name: "endless-lease", bug: "a leader that no follower answers never steps down",
		file: "cluster/internal/relay/lease.go", tests: "LateHeartbeats",
		good: "if recent {",
		bad:  "if recent || true {",
	},
	{
		name: "depose-on-minority", bug: "a minority that has lost the leader deposes it",
		file: "cluster/failover.go", tests: "SilentToAMinority",
		good: "if a.GetGone() {",
		bad:  "if true {",
	},
}
