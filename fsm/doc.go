// Package fsm is the replicated state machine. It owns every job's record: its spec, epoch, retained checkpoints,
// outbox and operations. A checkpoint is complete when its command is applied here, and not before.
//
// Applying is deterministic and has no side effect. The records that it hands out are never changed again, and
// callers must not change them either.
//
// # Where to start
//
// State.apply in apply.go is the path of every command. From there:
//
//   - phase.go begins epochs, and stops, fails and revives jobs.
//   - complete.go completes a checkpoint, after package reuse has put back the pieces that the log left out.
//   - operation.go keeps stops, savepoints, rescales and resumes, so that any later leader can finish them.
//   - garbage.go says which files may be deleted.
//   - command.go and snapshot.go are the two stored formats.
//
// A command about an election is passed on to package internal/model/election.
//
// # Why a deposed leader cannot complete a checkpoint
//
// Only the log completes a checkpoint, and workers hear of it only afterwards. A deposed leader cannot commit to the
// log, and replica.apply in package cluster ignores an entry appended in a later term than its proposal. What the
// leader committed before it was deposed is ahead of all that its successor proposes, so the successor restores from
// it. The successor then begins a new epoch, and State.apply rejects every command of an older one.
//
// # When a shared file is deleted
//
// Later checkpoints may name a file that an earlier one wrote. Each job counts the retained and pinned checkpoints
// that name each file. The command that takes a count to zero returns the file in Result.Garbage, and the leader
// deletes it after that. From then on, checkCompletion rejects any checkpoint that names the file. A file that no
// completed checkpoint ever named is garbage once its own checkpoint can no longer complete: see State.Garbage.
//
// # What may change
//
// Replicas of different releases apply the same log, and old entries are applied again at each start. So what a
// command does is part of the format, and that includes this package's constants and any error text that a record
// stores. A change in behaviour must depend on the command's version, or on a field that older commands lack.
package fsm
