// Package task runs attempts. An attempt is one run of a task, which is one subtask of every operator of a chain.
//
// It promises that a snapshot falls between two records, that acknowledgements leave in order and lose no
// committable, and that nothing builds on a callback that failed half-way.
//
// [Attempt] wires these parts, each of which has its own file and states its invariant there:
//
//	lifetime      the goroutines, and the first failure
//	link          messages to the leader
//	chain         the operators, and the lock under which their callbacks run
//	timers        fires the operators' timers, in turn with records and checkpoints
//	gate          holds the input back while an operator is full, without holding the chain's lock
//	edges         the keyed and broadcast inputs and outputs; wire.go connects them to the operators
//	checkpoints   which checkpoints are over, and what is still owed to the leader
//	acknowledger  a snapshot's slow half: Prepare's work, the upload and the acknowledgement
//	source        the readers of splits, in a chain that starts with a source: see also reading.go and group.go
//
// To follow a checkpoint, read messages.go (Trigger), snapshot.go, acknowledger.go and messages.go again (Completed
// and Aborted). Package acks explains why an abort loses no committable.
//
// activity.go says what an attempt is doing, and origin.go names the record behind an error.
//
// The package knows no record type. A function that takes records travels as an any that holds a
// func(context.Context, T) error; package worker makes and unwraps them.
package task
