package session

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/api/apiconnect"
	"github.com/coordd/coordd/internal/client"
	"github.com/coordd/coordd/internal/runtime/task"
)

const (
	// Until the welcome sets the pace. It may take long: the hello may have a savepoint copied in.
	firstHeartbeat = time.Second
	firstSilence   = 30 * time.Second
)

var errSilent = errors.New("the leader fell silent")

// stream is one attachment to a leader. One goroutine reads it and owns its fields.
type stream struct {
	*worker
	ctx    context.Context
	cancel context.CancelCauseFunc
	leader *client.Leader
	queue  *sendQueue
	// helpers are the goroutines that end with the stream.
	helpers sync.WaitGroup

	heartbeat *time.Ticker
	silence   time.Duration
	watchdog  *time.Timer
	welcomed  chan struct{}
	// wakes is pace's count for the frame that is being handled.
	wakes int

	env      *task.Env // nil until the welcome
	attempts map[attemptKey]*placed
	byTask   map[taskKey]*placed
	ending   []*placed // their last checkpoint is complete
	deployed bool
	sampler  *sampler // nil unless the leader takes figures
	// restoring is set while a task may still come back here, so that the state of its last attempt is kept.
	restoring bool
}

// attach serves one stream, and returns why it ended. The end of leave starts a hand-over.
func (w *worker) attach(leave context.Context, leader *client.Leader) (welcomed bool, err error) {
	ctx, release := client.UntilGone(context.WithoutCancel(leave), leader.Gone, 0)
	defer release()
	s := &stream{
		worker: w, leader: leader, attempts: map[attemptKey]*placed{}, byTask: map[taskKey]*placed{},
		heartbeat: time.NewTicker(firstHeartbeat), silence: firstSilence, welcomed: make(chan struct{}),
		restoring: true,
	}
	defer s.heartbeat.Stop()
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.queue = newSendQueue(s.ctx)
	s.queue.send(s.hello())

	s.helpers.Go(func() { s.handOver(leave) })
	s.cancel(s.exchange())
	err = context.Cause(s.ctx)
	s.endAttempts(err)
	s.helpers.Wait()
	return s.env != nil, err
}

// exchange sends and receives until something ends the stream.
func (s *stream) exchange() error {
	s.watchdog = time.AfterFunc(s.silence, func() { s.cancel(errSilent) })
	defer s.watchdog.Stop()
	// A client of its own has its own pool of buffers. From a shared one, an idle stream would take the large buffer of
	// another job, and hold it while it waits.
	conn, err := apiconnect.NewWorkerServiceClient(s.leader.HTTP, s.leader.URL, client.Options()).Attach(s.ctx)
	if err != nil {
		return err
	}
	s.helpers.Go(func() {
		// After io.EOF, Receive has the reason.
		if err := s.queue.drain(s.heartbeat.C, conn.Send); err != nil && !errors.Is(err, io.EOF) {
			s.cancel(err)
		}
		_ = conn.CloseRequest()
	})
	for {
		frame, err := conn.Receive()
		if errors.Is(err, io.EOF) {
			return connect.NewError(connect.CodeUnavailable, errors.New("the leader ended the stream"))
		}
		if err != nil {
			return err
		}
		s.wakes = 0
		for _, m := range frame.Messages {
			s.pace()
			if err := s.handle(m); err != nil {
				return err
			}
		}
		s.report(time.Now())
		if len(frame.Messages) == 0 && !s.restoring {
			s.forgetClosed()
		}
		s.watchdog.Reset(s.silence)
	}
}

// handOver asks the leader to move the work away once leave has ended.
func (s *stream) handOver(leave context.Context) {
	select {
	case <-s.ctx.Done():
		return
	case <-leave.Done():
	}
	if s.Rig != nil { // a test's worker ends as if it had crashed, so it must ask for no checkpoint
		s.cancel(outcome{})
		return
	}
	select {
	case <-s.welcomed:
	default:
		s.cancel(outcome{})
		return
	}
	limit := time.AfterFunc(s.HandOverTimeout, func() {
		s.Log.Warn("the hand-over takes too long; the job will restore this worker's tasks from the last checkpoint")
		s.cancel(outcome{})
	})
	defer limit.Stop()
	s.queue.send(&api.WorkerMessage{Body: &api.WorkerMessage_Leaving_{Leaving: &api.WorkerMessage_Leaving{}}})
	<-s.ctx.Done()
}

func (s *stream) handle(m *api.LeaderMessage) error {
	if s.env == nil {
		return s.welcome(m.GetWelcome())
	}
	switch body := m.Body.(type) {
	case *api.LeaderMessage_Status_:
		state := body.Status.State
		s.restoring = state == api.JobState_JOB_STATE_RESTORING || state == api.JobState_JOB_STATE_WAITING
		return s.observe(body.Status)
	case *api.LeaderMessage_Deploy_:
		return s.deploy(body.Deploy)
	case *api.LeaderMessage_Cancel_:
		s.each(body.Cancel.Attempts, s.remove)
	case *api.LeaderMessage_Trigger_:
		s.each(body.Trigger.Attempts, func(p *placed) { p.Trigger(body.Trigger) })
	case *api.LeaderMessage_Event_:
		if p := s.attempts[keyOf(body.Event.Attempt)]; p != nil {
			p.Event(body.Event)
		}
	case *api.LeaderMessage_Completed_:
		s.completed(body.Completed)
	case *api.LeaderMessage_Aborted_:
		for _, p := range s.attempts {
			s.pace()
			p.Aborted(body.Aborted)
		}
	case *api.LeaderMessage_Commit:
		s.commits.start(s.ctx, body.Commit, s.queue.send)
	case *api.LeaderMessage_Orders_:
		s.steer(body.Orders.Orders)
	case *api.LeaderMessage_Question_:
		s.answer(body.Question)
	case *api.LeaderMessage_Released_:
		return outcome{}
	}
	return nil
}

func (s *stream) welcome(welcome *api.LeaderMessage_Welcome) error {
	if welcome == nil {
		return errors.New("the leader's first message is not a welcome")
	}
	// This comes first, since opening the storage may take longer than the job lets a worker be silent.
	if welcome.HeartbeatMillis > 0 {
		s.heartbeat.Reset(time.Duration(welcome.HeartbeatMillis) * time.Millisecond)
	}
	if err := s.bind(context.WithoutCancel(s.ctx), welcome); err != nil {
		return err
	}
	if !slices.Contains(welcome.Features, api.FeatureSpecCheck) {
		if err := s.compareSpec(); err != nil {
			return err
		}
	}
	s.warnOfMissingFeatures(welcome)
	if welcome.SilenceMillis > 0 {
		s.silence = time.Duration(welcome.SilenceMillis) * time.Millisecond
	}
	s.env = &task.Env{
		Cluster:   welcome.ClusterId,
		Job:       welcome.JobId,
		Format:    welcome.FormatVersion,
		Spec:      s.spec,
		Graph:     s.graph,
		Operators: s.Operators,
		Deadlines: s.deadlines,
		Store:     s.store,
		Budget:    s.Budget,
		Log:       s.Log,
		Rig:       s.Rig,
		Notices:   s.notices,
		Send:      s.queue.send,
	}
	if slices.Contains(welcome.Features, api.FeatureNotices) {
		s.helpers.Go(func() { s.notices.Forward(s.ctx, s.queue.send) })
	}
	if slices.Contains(welcome.Features, api.FeatureFigures) {
		s.sampler = newSampler(time.Now())
	}
	close(s.welcomed)
	return nil
}
