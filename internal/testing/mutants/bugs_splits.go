package main

const sessionTests = "internal/runtime/session"

var splitMutants = []mutant{
	{
		name: "emit-after-order", bug: "a reader that an order has interrupted goes on emitting",
		file: "internal/runtime/task/emitter.go", testedIn: sessionTests, tests: "EvenIfItsReaderDrops",
		good: "if err := e.ctx.Err(); err != nil {",
		bad:  "if err := e.source.ctx.Err(); err != nil {",
	},
	{
		name: "seek-twice", bug: "an order stays in force after a checkpoint holds its effect",
		file: "internal/model/steering/steering.go", tests: "EndsWithItsReport",
		good: "o.State, o.Checkpoint = api.SplitOrder_STATE_DONE, checkpoint",
		bad:  "o.Checkpoint = checkpoint",
	},
	{
		name: "seek-early", bug: "a seek from a position jumps at once, and loses the records before it",
		file: "internal/runtime/splits/orders.go", testedIn: sessionTests, tests: "SeekThatAnErrorGives",
		good: "order.From != nil && !bytes.Equal(order.From, o.Position)",
		bad:  "order.From != nil && bytes.Equal(order.To, o.Position)",
	},
	{
		name: "deaf-worker", bug: "a worker that ignores orders is given a paused split",
		file: "internal/node/job/steer.go", tests: "WithoutTheOrdersInForce",
		good: "if len(inForce) > 0 {",
		bad:  "if len(inForce) > 1 {",
	},
	{
		name: "changes-to-unseen-list", bug: "discovery sends the changes to a list that the enumerator never took",
		file: "internal/runtime/task/listing.go", tests: "SendsChangesOnly",
		good: "since != 0 && since == l.round",
		bad:  "since != 0",
	},
	{
		name: "forget-relisted", bug: "a split that is listed again is forgotten, and later read twice",
		file: "internal/node/enumerator/enumerator.go", tests: "ListingOfChanges",
		good: "delete(e.unlisted, e.seen[split.ID])",
		bad:  "_ = split",
	},
}
