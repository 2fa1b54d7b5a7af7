package main

var electionMutants = []mutant{
	{
		name: "deposed-jobmanager-writes", bug: "a deposed JobManager's write is accepted",
		file: "internal/model/election/write.go", tests: "Holder",
		good: "w.Token != old.Token || w.Contender != old.Holder.Id:",
		bad:  "w.Token > old.Token:",
	},
	{
		name: "late-election-write", bug: "a late copy of a JobManager's write is applied again",
		file: "internal/model/election/write.go", tests: "LateCopy",
		good: "case w.Sequence < old.sequence:",
		bad:  "case false:",
	},
	{
		name: "relay-is-death", bug: "a JobManager loses the election when the follower that relays its stream dies",
		file: "internal/node/contest/contest.go", tests: "Relayed",
		good: "if byItself {",
		bad:  "if true {",
	},
}
