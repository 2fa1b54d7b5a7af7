package main

var postgresMutants = []mutant{
	{
		name:  "confirm-live-position",
		bug:   "the slot advances to where a resumed stream starts, which no checkpoint holds",
		file:  "connector/postgres/replication.go",
		tests: "HearsOnlyOfPositions",
		good:  "= pglogrepl.LSN(confirmed.lsn.Load())",
		bad:   "= pglogrepl.LSN(max(s.received.Load(), confirmed.lsn.Load()))",
	},
	{
		name:  "chunk-saw-running",
		bug:   "a change is dropped though its transaction was still running when its chunk was read",
		file:  "connector/postgres/position.go",
		tests: "News",
		good:  " && !slices.Contains(v.Running, xid)",
		bad:   "",
	},
	{
		name:  "xid-does-not-wrap",
		bug:   "changes are repeated or lost when transaction ids wrap around during a snapshot",
		file:  "connector/postgres/position.go",
		tests: "WrapAround",
		good:  "int32(xid-v.Next) < 0",
		bad:   "xid < v.Next",
	},
	{
		name:  "filter-after-truncate",
		bug:   "rows that a chunk read after a TRUNCATE are wiped out and never sent again",
		file:  "connector/postgres/position.go",
		tests: "AfterATruncate",
		good:  "return c.Table == table })",
		bad:   "return false })",
	},
}
