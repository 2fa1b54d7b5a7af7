package pending

import (
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

// Checkpoint is one that has begun, and has neither completed nor aborted.
type Checkpoint struct {
	id                  uint64
	kind                api.CheckpointKind
	triggered, deadline time.Time
	pins                []string
	proposed            bool

	// acks is by task ordinal, and stored is the coordinators' state by operator.
	acks   []*api.WorkerMessage_Ack
	stored map[string][]*api.Piece
	// uncaptured counts the coordinators that have not taken their snapshot.
	uncaptured int
	// missing counts the tasks and coordinators whose state is not yet durable.
	missing  int
	ackBytes int
	// lateReports holds, by operator, the reports that its coordinator got after it was asked for this snapshot.
	lateReports map[string][]*api.Report
}

// ID is the checkpoint's id.
func (c *Checkpoint) ID() uint64 { return c.id }

func (c *Checkpoint) String() string { return strconv.FormatUint(c.id, 10) }

// Kind says what the checkpoint means for the job. It is fixed once Captured is true.
func (c *Checkpoint) Kind() api.CheckpointKind { return c.kind }

// Ending reports whether it is a stop or final checkpoint, after whose barrier the sources emit nothing.
func (c *Checkpoint) Ending() bool { return c.kind != api.CheckpointKind_CHECKPOINT_KIND_REGULAR }

// Triggered is when it began.
func (c *Checkpoint) Triggered() time.Time { return c.triggered }

// Deadline is when it times out.
func (c *Checkpoint) Deadline() time.Time { return c.deadline }

// Proposed reports whether the log is deciding on its completion.
func (c *Checkpoint) Proposed() bool { return c.proposed }

// Captured reports whether every coordinator has taken its snapshot, so that the tasks may be triggered.
func (c *Checkpoint) Captured() bool { return c.uncaptured == 0 }

// AckedBy reports whether the task's state is durable.
func (c *Checkpoint) AckedBy(t *tasks.Task) bool { return c.acks[t.Ordinal] != nil }

// StoredBy reports whether the state of the operator's coordinator is durable.
func (c *Checkpoint) StoredBy(operator string) bool {
	_, stored := c.stored[operator]
	return stored
}

// AddCapture records that one more coordinator has taken its snapshot.
func (s *Set) AddCapture(c *Checkpoint) {
	c.uncaptured--
	// A coordinator may give out work just before its snapshot. A final checkpoint would end the job with that work
	// undone, so it becomes a regular one. That is safe, because no task has been triggered yet.
	if c.Captured() && c.kind == api.CheckpointKind_CHECKPOINT_KIND_FINAL && !s.table.AllSourcesIdle() {
		c.kind = api.CheckpointKind_CHECKPOINT_KIND_REGULAR
	}
}

// AddStored records the durable state of a coordinator that has not stored any for this checkpoint.
func (s *Set) AddStored(c *Checkpoint, operator string, pieces []*api.Piece) {
	c.stored[operator] = pieces
	c.missing--
}

// AddAck records a task's first acknowledgement of the checkpoint. If that is invalid, it changes nothing.
func (s *Set) AddAck(c *Checkpoint, t *tasks.Task, ack *api.WorkerMessage_Ack) error {
	if err := s.checkAck(t, ack); err != nil {
		return err
	}
	c.acks[t.Ordinal] = ack
	c.missing--
	c.ackBytes += proto.Size(ack)
	return nil
}

// AddLateReports records that a coordinator is being given reports now. It was asked for the snapshots of all
// pending checkpoints earlier, so those snapshots lack the reports. Each checkpoint stores them beside the snapshot,
// and a restore delivers them again; otherwise they would be lost.
func (s *Set) AddLateReports(operator string, reports []*api.Report) {
	for _, c := range s.list {
		c.lateReports[operator] = append(c.lateReports[operator], reports...)
	}
}

// OwnFiles returns the keys of the files that were written for the checkpoint, grouped by who wrote them.
func (s *Set) OwnFiles(c *Checkpoint) [][]string {
	var groups [][]string
	for _, ack := range c.acks {
		for _, part := range ack.GetOperators() {
			groups = append(groups, s.files.Own(c.id, part.Pieces))
		}
	}
	for _, op := range s.table.Coordinators() {
		groups = append(groups, s.files.Own(c.id, c.stored[op.Name]))
	}
	return groups
}

// Lags sums up, by operator, how far behind the sources said that they were.
func (c *Checkpoint) Lags() (lags []*api.JobSummary_Lag) {
	byOperator := map[string]*api.JobSummary_Lag{}
	for _, ack := range c.acks {
		for _, part := range ack.GetOperators() {
			if part.Lag == nil {
				continue
			}
			sum := byOperator[part.Operator]
			if sum == nil {
				sum = &api.JobSummary_Lag{Operator: part.Operator}
				byOperator[part.Operator], lags = sum, append(lags, sum)
			}
			sum.Records += part.Lag.Records
			sum.Bytes += part.Lag.Bytes
			sum.Millis = max(sum.Millis, part.Lag.Millis)
		}
	}
	return lags
}
