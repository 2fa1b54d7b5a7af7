package main

var tableMutants = []mutant{
	{
		name: "last-schema-wins", bug: "each subtask takes the schema that it has proposed itself",
		file: "internal/files/output/schema.go", tests: "RacingProposals",
		good: "return string(text), err",
		bad:  "return proposal + string(text[:0]), err",
	},
	{
		name: "round-a-decimal", bug: "a number with too many digits after the point is taken",
		file: "internal/table/number.go", tests: "MisfitNamesItsField",
		good: "case zeros < 0:",
		bad:  "case zeros < -100:",
	},
	{
		name: "keep-half-a-record", bug: "a refused record leaves values in some columns, which shifts the next",
		file: "internal/table/columns.go", tests: "MisfitNamesItsField",
		good: "c.truncate(b.records)",
		bad:  "c.truncate(b.records + 1)",
	},
	{
		name: "columns-of-bad-json", bug: "a line that is not JSON becomes columns, and nothing else has checked it",
		file: "internal/table/cursor.go", tests: "FuzzJSON",
		good: "bytes.TrimRight(c.text[start:c.at], whiteSpace)",
		bad:  "bytes.TrimSpace(c.text[start:c.at])",
	},
}
