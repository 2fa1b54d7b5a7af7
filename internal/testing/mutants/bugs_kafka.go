package main

var kafkaMutants = []mutant{
	{
		name: "kafka-skip-commit", bug: "a commit is confirmed, and leaves its Kafka transaction open",
		file: "connector/kafka/commit.go", tests: "HasEndedItsTransaction",
		good: "if item.Transaction != nil {",
		bad:  "if item.Transaction != nil && !item.First {",
	},
	{
		name: "kafka-refusal-is-commit", bug: "a transaction that the brokers refuse to commit passes for committed",
		file: "connector/kafka/lost.go", tests: "AnAdminHasAborted",
		good: "case marker != nil && isCommit(marker), s.onLost == lostSkip:",
		bad:  "case marker != nil, s.onLost == lostSkip:",
	},
	{
		name: "kafka-abort-successor", bug: "a late commit aborts the transaction of a later attempt",
		file: "connector/kafka/commit.go", tests: "AttemptsThatItReplaces",
		good: "replaced && w.Restored < checkpoint",
		bad:  "replaced",
	},
	{
		name: "kafka-rewrite-twice", bug: "an aborted transaction is written again at each repeat of its commit",
		file: "connector/kafka/lost.go", tests: "RewrittenOnce",
		good: "if done || err != nil {",
		bad:  "if _ = done; err != nil {",
	},
	{
		name: "kafka-start-later", bug: "the option start passes over records of a partition that appears later",
		file: "connector/kafka/split.go", tests: "ATopicThatAppearsLater",
		good: "if known && !first {",
		bad:  "if known && !first && s.start == startLatest {",
	},
	{
		name: "kafka-past-the-cut", bug: "records behind a cut in the log are emitted before the cut is reported",
		file: "connector/kafka/reader.go", tests: "BehindACut",
		good: "cut[partitionKey{topic, number}] = true",
		bad:  "cut[partitionKey{topic, number}] = false",
	},
}
