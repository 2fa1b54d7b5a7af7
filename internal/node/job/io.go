package job

import (
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/node/job/clients"
	"github.com/coordd/coordd/internal/node/job/roster"
)

// WorkerID names one stream of a worker. The shell never gives two streams the same id.
type WorkerID = roster.ID

// Input is something that happened to a job.
type Input interface{ input() }

// Effect is something that the shell must do, in the order given.
type Effect interface{ effect() }

// Tick says only that time has passed.
type Tick struct{}

// WorkerJoined is a new stream. The hello's spec is as declared, and has passed graph.Normalize.
type WorkerJoined struct {
	Worker WorkerID
	Hello  *api.WorkerMessage_Hello
}

// WorkerSaid is the messages of one frame.
type WorkerSaid struct {
	Worker   WorkerID
	Messages []*api.WorkerMessage
}

// WorkerLost says that a stream broke or fell silent.
type WorkerLost struct {
	Worker WorkerID
	Cause  string
}

// Applied is the outcome of the one command that the job has proposed. There is no input for an
// unknown outcome: the shell then drops the job, and the next leader reads the log.
type Applied struct {
	// Record is the job after the command, or nil if the job is gone.
	Record *api.JobRecord
	// Err says why the command was rejected.
	Err error
}

// Instance names one operator coordinator in one epoch.
type Instance struct {
	Operator string
	Epoch    uint64
}

// CoordinatorEvent is an event for an attempt. It and the three inputs below must arrive in the
// order in which the coordinator made them, except that CoordinatorStored may come late.
type CoordinatorEvent struct {
	Instance
	Attempt uint64
	Payload []byte
}

// CoordinatorCaptured marks the point of a coordinator's snapshot among its events.
type CoordinatorCaptured struct {
	Instance
	Checkpoint uint64
}

// CoordinatorStored follows CoordinatorCaptured once the state is durable. With Err it declines the
// checkpoint, and may come alone.
type CoordinatorStored struct {
	Instance
	Checkpoint uint64
	Pieces     []*api.Piece
	Err        error
	// StorageMissing says that Err will pass when the cluster's storage is back.
	StorageMissing bool
}

// CoordinatorFailed causes a global restore, or fails the job if it is fatal.
type CoordinatorFailed struct {
	Instance
	Err   error
	Fatal bool
	// StorageMissing says that Err will pass when the cluster's storage is back.
	StorageMissing bool
}

// CoordinatorDiscovery says that a source's coordinator has asked a subtask to list the splits, or that this round
// has ended.
type CoordinatorDiscovery struct {
	Instance
	Subtask int
	Ended   bool
	// Err is why an ended round failed, or nil.
	Err error
}

// Exported answers Export.
type Exported struct {
	Operation string
	Err       error
}

// Imported answers Import with the savepoint, its handles now naming the copies.
type Imported struct {
	Epoch     uint64
	Savepoint *api.Savepoint
	Err       error
}

// Ticket pairs a client's request with its Reply.
type Ticket = clients.Ticket

// Requested is a client's request. Exactly one of Trigger, Operation, Delete and Restart is set.
type Requested struct {
	Ticket    Ticket
	Trigger   bool
	Operation *api.Operation
	Delete    *api.Command_Delete
	Restart   *api.RestartTaskRequest
	// Timeout is the time that the request allows its operation, from the acceptance to the deadline.
	Timeout time.Duration
}

// Withdrawn says that a client no longer waits. What was accepted goes on.
type Withdrawn struct{ Ticket Ticket }

func (Tick) input()                 {}
func (WorkerJoined) input()         {}
func (WorkerSaid) input()           {}
func (WorkerLost) input()           {}
func (Applied) input()              {}
func (CoordinatorEvent) input()     {}
func (CoordinatorCaptured) input()  {}
func (CoordinatorStored) input()    {}
func (CoordinatorFailed) input()    {}
func (CoordinatorDiscovery) input() {}
func (Exported) input()             {}
func (Imported) input()             {}
func (Requested) input()            {}
func (Withdrawn) input()            {}

// Propose puts a command into the log. The job proposes no other until it gets Applied.
type Propose struct{ Command *api.Command }

// Send queues a message on a worker's stream. The shell sends the welcome itself, before the first.
type Send struct {
	Worker  WorkerID
	Message *api.LeaderMessage
}

// Disconnect ends a worker's stream with an error, after what is queued. The job has forgotten the
// worker. A *refusal.Error tells the worker to give up; after any other it attaches again.
type Disconnect struct {
	Worker WorkerID
	Err    error
}

// Discard deletes those of the files that no retained or pinned checkpoint names. No checkpoint that
// can still complete has them as its own.
type Discard struct{ Keys []string }

// Export copies a pinned savepoint out. It may have been begun, or even finished, by an earlier leader.
type Export struct {
	URL       string
	Savepoint *api.Savepoint
}

// CancelExport gives up an Export whose operation has ended. No answer is needed.
type CancelExport struct{ Operation string }

// Import copies the job's savepoint in, as the files of the given checkpoint.
type Import struct {
	Epoch      uint64
	URL        string
	Checkpoint uint64
}

// Reply answers a Requested.
type Reply struct {
	Ticket     Ticket
	Checkpoint uint64
	// Older says that a stop or a savepoint used a checkpoint that began before its request.
	Older bool
	// Order is the split order that a steer has added.
	Order *api.SplitOrder
	// Answer is set if a worker has answered a question, which the shell put to it with a QuestionTicket.
	Answer *api.WorkerMessage_Answer
	Err    error
}

// QuestionTicket returns the ticket of the Reply that passes on the answer to a question. No client's request has such
// a ticket, so a worker cannot answer one.
func QuestionTicket(question uint64) Ticket { return Ticket(question | 1<<63) }

// Call is a call to an operator's coordinator. Calls to one operator run in order, one at a time.
type Call struct {
	Operator string
	Method   Method
}

func (Incident) effect()     {}
func (Propose) effect()      {}
func (Send) effect()         {}
func (Disconnect) effect()   {}
func (Discard) effect()      {}
func (Export) effect()       {}
func (CancelExport) effect() {}
func (Import) effect()       {}
func (Reply) effect()        {}
func (Call) effect()         {}

// Method is what a Call asks of a coordinator.
type Method interface{ method() }

// Reset replaces the instance, if there is one, with a new one for the epoch: created, reset to the
// state, given the reports, then started. Calls still queued for the old one are dropped.
type Reset struct {
	Epoch uint64
	// Spec has the parallelism in force and the coordinator's kind and config.
	Spec *api.OperatorSpec
	// Checkpoint is 0, with no state, if none has completed.
	Checkpoint uint64
	State      []*api.Piece
	Reports    []*api.Report
	// InlineLimit is the bytes of state that one snapshot may hold inline.
	InlineLimit int
	// DiscoverTimeout is how long one round of a source's discovery may take.
	DiscoverTimeout time.Duration
}

// Close ends the instance. With Drain the calls already queued run first.
type Close struct{ Drain bool }

// SubtaskReady announces a running attempt. Its requests follow it.
type SubtaskReady struct {
	Subtask int
	Attempt uint64
}

// SubtaskFailed says that an attempt has ended, whether or not it was announced.
type SubtaskFailed struct {
	Subtask int
	Attempt uint64
	Cause   string
}

// SubtaskReset says which checkpoint a failed subtask restarts from, or 0.
type SubtaskReset struct {
	Subtask    int
	Checkpoint uint64
}

// Request delivers a subtask's request.
type Request struct {
	Subtask int
	Payload []byte
}

// Snapshot asks for CoordinatorCaptured and CoordinatorStored.
type Snapshot struct{ Checkpoint uint64 }

// Completed delivers the reports that a checkpoint completed, then the notice of its completion.
// Every lower id is over.
type Completed struct {
	Checkpoint uint64
	Reports    []*api.Report
}

// Aborted is the notice of an abort. UnknownFiles may not be reused again.
type Aborted struct {
	Checkpoint   uint64
	UnknownFiles []string
}

func (Reset) method()         {}
func (Close) method()         {}
func (SubtaskReady) method()  {}
func (SubtaskFailed) method() {}
func (SubtaskReset) method()  {}
func (Request) method()       {}
func (Snapshot) method()      {}
func (Completed) method()     {}
func (Aborted) method()       {}
