package main

var pythonMutants = []mutant{
	{
		name: "python-batch-behind-barrier", bug: "records that wait for Python are not handled before a barrier",
		file: "internal/python/keyed.go", tests: "OpenBatchesAndLentState",
		good: "Flush: k.flush, ",
		bad:  "",
	},
	{
		name: "python-state-stays-lent", bug: "a checkpoint lacks the state that Python holds",
		file: "internal/python/keyed.go", tests: "OpenBatchesAndLentState",
		good: "error { return k.takeStateBack(ctx) },",
		bad:  "error { return nil },",
	},
	{
		name: "python-value-shifts-records", bug: "a value that is not JSON is joined into a batch's array",
		file: "internal/python/read.go", tests: "Kafka",
		good: `format == "jsonl" && !rows.ValidJSON(r.Value)`,
		bad:  `format == "" && !rows.ValidJSON(r.Value)`,
	},
}
