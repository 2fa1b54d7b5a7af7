package main

var lakeMutants = []mutant{
	{
		name: "iceberg-repeat-commit", bug: "an Iceberg commit that is repeated after a later one is made again",
		file: "lake/iceberg/commit.go", tests: "TheMarkOutlives",
		good: "return mark >= c.Checkpoint, nil",
		bad:  "return mark == c.Checkpoint, nil",
	},
}
