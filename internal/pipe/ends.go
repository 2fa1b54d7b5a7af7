package pipe

import (
	"context"
	"time"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/worker"
)

// source is the end that --from names.
type source interface {
	// operator returns the SDK's source. It calls handle for every block, and handle emits the block's position.
	operator(handle func(context.Context, *reader, block) error) worker.Source[delivery]
	// size is what the blocks' progress adds up to, or -1 if the input has no end.
	size() int64
}

// sink is the end that --to and --rejects name.
type sink interface {
	open(context.Context, *worker.Task) (writer, error)
	commit(context.Context, *worker.Commit) error
	// progress sums up that of the blocks whose output is committed, if the sink can tell.
	progress(context.Context) (int64, error)
	// finish cleans up after a job that has finished.
	finish(context.Context) error
}

// writer is one attempt of a subtask of the sink. The step writes to it from the goroutine that reads.
type writer interface {
	step.Output
	// admit is step.Config.Admit, for the output of a block that was read at readAt.
	admit(ctx context.Context, records rows.Batch, readAt time.Time) ([]byte, error)
	// keep turns a result into what the source emits. Unless the block has failed, its output is what was written
	// since Begin. That is dropped if the context, which is the reader's, ends before the delivery.
	keep(context.Context, *reader, result) (delivery, error)
	// handler returns the sink's callbacks, but for Process.
	handler() worker.Handler[delivery]
}

// delivery is the record between the two operators. They are chained, so it can be a function: the sink's Process
// calls it before Emit returns. That way neither end needs to know the other's types.
type delivery func(context.Context) error

// withoutProcess returns the callbacks of a sink that do not depend on the type of its records.
func withoutProcess[T any](h worker.Handler[T]) worker.Handler[delivery] {
	return worker.Handler[delivery]{
		Snapshot: h.Snapshot, Completed: h.Completed, Aborted: h.Aborted, CleanUp: h.CleanUp, Event: h.Event,
		End: h.End, Close: h.Close,
	}
}

// reader is where a source is reading.
type reader struct {
	task *worker.Task
	// call is the SDK's reader, if the source has one. A split that was paused is read on by a new one.
	call *worker.Reader[delivery]
	// emit passes a delivery on together with a position, at once or with the rest of the source's batch.
	emit func(ctx context.Context, position []byte, d delivery) error
}

// block is a step's block with what the sink and the user need to know of it. Its Cut returns blocks too.
type block interface {
	step.Block
	place() place
	// fault is set if the source could not read this part of its input.
	fault() *fault
}

// place is where a block is in the input.
type place struct {
	// url is that of the file, and name is what --mirror calls its output.
	url, name string
	offset    int64
	// position is where reading goes on after the block.
	position []byte
	progress int64
	// last says that the block ends its file.
	last bool
	// records are those of an outside system that the block was made of, one for each line.
	records []connector.Record
}

// fault is why some input gives no output.
type fault struct {
	err error
	// stderr is that of a command that has failed.
	stderr string
	// records are those that go to the rejects. count is also 1 for a record that is too long to keep.
	records rows.Batch
	count   int
	// ofFile is set if a file is given up from the block's offset to end, or to its own end if that is 0.
	ofFile bool
	end    int64
	// wanted is set if the user has asked to pass over this input, so that the job goes on even without --rejects.
	wanted bool
	// advice says how to avoid the fault, if there is a way.
	advice string
}

// result is what has become of a block.
type result struct {
	place place
	// header is that of the output.
	header []byte
	// failed is nil if there is output. cause is then its line for the list of errors, or nil without --rejects.
	failed *fault
	cause  []byte
}
