package main

import "slices"

// mutants lists every planted bug. Each part of the tree has its own file of them.
var mutants = slices.Concat(clusterMutants, fsmMutants, inputMutants, jobMutants, runtimeMutants, storageMutants,
	pipeMutants, tableMutants, postgresMutants, kafkaMutants, electionMutants)
