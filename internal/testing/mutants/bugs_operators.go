package main

var operatorMutants = []mutant{
	{
		name: "timer-after-stop", bug: "a timer fires after the last snapshot",
		file: "internal/runtime/task/timers.go", testedIn: "worker", tests: "AfterAStopsSnapshot",
		good: "if !c.mayEmit {",
		bad:  "if false {",
	},
	{
		name: "end-drops-timers", bug: "the end of the input drops the pending timers",
		file: "internal/runtime/task/chain.go", testedIn: "worker", tests: "TimersFireInOrder",
		good: "s.flush, s.fireAll, s.flush,",
		bad:  "s.flush,",
	},
	{
		name: "calls-not-stored", bug: "a checkpoint lacks the records whose calls are under way",
		file: "worker/calls.go", tests: "HungCalls",
		good: "return r.store.save(records)",
		bad:  "return r.store.save(records[min(len(records), r.running):])",
	},
	{
		name: "held-records-lose-key", bug: "a rescale deals held records out whatever their keys",
		file: "worker/held.go", tests: "MoveWithTheirKeys",
		good: "if r.Order = i; r.keyed {",
		bad:  "if r.Order = i; false {",
	},
	{
		name: "broadcast-skips-one", bug: "a broadcast record does not reach every subtask",
		file: "internal/runtime/edge/writer.go", testedIn: "worker", tests: "EachBroadcastRecord",
		good: "for to := range w.channels {\n\t\tif err := w.write(",
		bad:  "for to := range w.channels[1:] {\n\t\tif err := w.write(",
	},
}
