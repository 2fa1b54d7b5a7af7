package main

import "slices"

// mutants lists every planted bug. Each part of the tree has its own file of them.
var mutants = slices.Concat(
	clusterMutants,
	electionMutants,
	fsmMutants,
	inputMutants,
	jobMutants,
	kafkaMutants,
	lakeMutants,
	operatorMutants,
	pipeMutants,
	postgresMutants,
	runtimeMutants,
	storageMutants,
	stateMutants,
	splitMutants,
	pythonMutants,
	tableMutants,
)
