package sim

import (
	"fmt"
	"strings"
)

// fault is something that the simulator does to the system.
type fault string

const (
	faultLeader          fault = "leader change"
	faultStream          fault = "broken stream"
	faultKill            fault = "worker death"
	faultPause           fault = "worker pause"
	faultJoin            fault = "worker join"
	faultLeave           fault = "worker hand-over"
	faultTask            fault = "task failure"
	faultFatal           fault = "fatal task failure"
	faultReload          fault = "snapshot and reload"
	faultStall           fault = "stall"
	faultMessage         fault = "repeated message"
	faultCommand         fault = "repeated command"
	faultDecline         fault = "decline"
	faultRestore         fault = "unreadable state"
	faultCommit          fault = "commit error"
	faultCommitHangs     fault = "hung commit"
	faultDiscoveryHangs  fault = "hung discovery"
	faultStorage         fault = "storage error"
	faultDiscovery       fault = "discovery error"
	faultCoordinator     fault = "coordinator failure"
	faultJobManagerDeath fault = "JobManager death"
	faultJobManagerPause fault = "JobManager pause"
	faultRelay           fault = "a JobManager's relayed stream breaks"
)

// path is a rare situation. Runs count how often they reach each, to show that the checks have covered it.
type path string

const (
	pathLateCompletion       path = "a completion commits after its leader is deposed"
	pathDroppedProposal      path = "a proposal is lost with its leader"
	pathStaleCommand         path = "a deposed leader's command is rejected"
	pathDeposedDeletes       path = "a deposed leader deletes files"
	pathUnknownFiles         path = "a checkpoint is rejected for the files that it reuses"
	pathFileReused           path = "a file is reused"
	pathPiecesLeftOut        path = "a completion refers to pieces of the checkpoint before"
	pathSwept                path = "the sweep finds an orphan"
	pathRegionalRestart      path = "a region restarts while another runs on"
	pathSplitReturned        path = "a split is assigned again in the same epoch"
	pathChildSplit           path = "a split is assigned after its parents"
	pathEventLost            path = "an event is lost with its attempt"
	pathReportsRestored      path = "a restore delivers reports"
	pathCommittableCarried   path = "an acknowledgement carries older committables"
	pathCommitRepeated       path = "a commit is repeated"
	pathCommitOvertaken      path = "a commit is repeated after a later one"
	pathOvertaken            path = "a barrier overtakes an alignment"
	pathBarrierOutranTrigger path = "a barrier outruns its trigger"
	pathAbortBeforeBarrier   path = "an abort lands before the barrier"
	pathAbortInAlignment     path = "an abort lands in an alignment"
	pathAbortInUpload        path = "an abort lands in an upload"
	pathLastAborted          path = "a stop or final checkpoint aborts"
	pathReleased             path = "a leaving worker is released"
	pathFailed               path = "the job fails"
	pathStopped              path = "the job stops"
	pathResumedOlder         path = "the job resumes from an older checkpoint"
	pathRescaled             path = "a checkpoint completes at another parallelism"
	pathUpgraded             path = "the job is upgraded"
	pathSavepoint            path = "a savepoint is written"
	pathExportTakenOver      path = "a new leader carries an export on"
	pathImported             path = "a job starts from a savepoint"
	pathImportedCommits      path = "a savepoint brings unconfirmed commits"
	pathOperationFailed      path = "an accepted operation fails"
	pathOlderCheckpoint      path = "a stop or a savepoint uses an older checkpoint"
	pathMoreIDs              path = "an epoch reserves more ids"
	pathOutboxFull           path = "the outbox is full"
	pathWithdrawn            path = "a client gives up waiting"
	pathRetried              path = "an accepted request is retried"
	pathSought               path = "a seek takes effect"
	pathPauseHeld            path = "a pause holds a split across checkpoints"
	pathFenced               path = "a deposed JobManager's write is rejected"
	pathLateWrite            path = "a late copy of a JobManager's write is rejected"
)

var (
	allFaults = []fault{
		faultLeader,
		faultStream,
		faultKill,
		faultPause,
		faultJoin,
		faultLeave,
		faultTask,
		faultFatal,
		faultReload,
		faultStall,
		faultMessage,
		faultCommand,
		faultDecline,
		faultRestore,
		faultCommit,
		faultCommitHangs,
		faultDiscoveryHangs,
		faultStorage,
		faultDiscovery,
		faultCoordinator,
		faultJobManagerDeath,
		faultJobManagerPause,
		faultRelay,
	}
	allPaths = []path{
		pathLateCompletion,
		pathDroppedProposal,
		pathStaleCommand,
		pathDeposedDeletes,
		pathUnknownFiles,
		pathFileReused,
		pathPiecesLeftOut,
		pathSwept,
		pathRegionalRestart,
		pathSplitReturned,
		pathChildSplit,
		pathEventLost,
		pathReportsRestored,
		pathCommittableCarried,
		pathCommitRepeated,
		pathCommitOvertaken,
		pathOvertaken,
		pathBarrierOutranTrigger,
		pathAbortBeforeBarrier,
		pathAbortInAlignment,
		pathAbortInUpload,
		pathLastAborted,
		pathReleased,
		pathFailed,
		pathStopped,
		pathResumedOlder,
		pathRescaled,
		pathUpgraded,
		pathSavepoint,
		pathExportTakenOver,
		pathImported,
		pathImportedCommits,
		pathOperationFailed,
		pathRetried,
		pathOlderCheckpoint,
		pathMoreIDs,
		pathOutboxFull,
		pathWithdrawn,
		pathSought,
		pathPauseHeld,
		pathFenced,
		pathLateWrite,
	}
)

// Stats count what runs have done.
type Stats struct {
	Runs, Steps, Checkpoints int

	faults map[fault]int
	paths  map[path]int
}

// NewStats returns the stats of no run.
func NewStats() *Stats { return &Stats{faults: map[fault]int{}, paths: map[path]int{}} }

// Missed lists the faults that never struck and the rare paths that were never reached.
func (s *Stats) Missed() []string {
	return append(missed(allFaults, s.faults), missed(allPaths, s.paths)...)
}

func missed[K ~string](all []K, counts map[K]int) (names []string) {
	for _, name := range all {
		if counts[name] == 0 {
			names = append(names, string(name))
		}
	}
	return names
}

// Table gives the count of each fault and each rare path.
func (s *Stats) Table() string {
	var b strings.Builder
	for _, f := range allFaults {
		fmt.Fprintf(&b, "%10d  fault: %s\n", s.faults[f], f)
	}
	for _, p := range allPaths {
		fmt.Fprintf(&b, "%10d  %s\n", s.paths[p], p)
	}
	return b.String()
}

func (s *Stats) String() string {
	faults := 0
	for _, n := range s.faults {
		faults += n
	}
	return fmt.Sprintf("%d runs, %d steps, %d faults, %d checkpoints", s.Runs, s.Steps, faults, s.Checkpoints)
}
