package sim

import (
	"slices"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/model/refusal"
	"github.com/coordd/coordd/internal/node/contest"
	"github.com/coordd/coordd/internal/node/job"
)

var errGone = refusal.New(refusal.NotFound, "the job is gone")

// leader is one term of leadership. Once deposed it can commit nothing, but may not know it: it goes
// on talking to workers, running coordinators and deleting files until it resigns.
type leader struct {
	world   *world
	replica *replica
	shell   *shell // runs the job, and is nil until the leader knows of one
	streams []*stream
	contest *contest.Contest

	proposals         []*api.Command // neither committed nor lost
	commits           line
	answers           line
	deposed, resigned bool
}

func (w *world) elect() {
	w.tracef("ELECTION")
	l := &leader{world: w, replica: pick(&w.clock, w.log.replicas[:]...)}
	w.catchUp(l.replica, len(w.log.entries))
	w.leader, w.log.head = l, l.replica
	l.contest = contest.New(l.replica.state.Elections())
	l.open(w.log.job())
	w.after(w.delay(time.Second), func() { w.sweep(l.replica) })
	for _, k := range w.workers {
		if s := k.stream; s != nil {
			k.after(w.delay(2*w.latency), func() { k.streamEnded(s, errBroken) })
		}
	}
}

func (l *leader) depose() {
	w := l.world
	l.deposed, w.leader = true, nil
	w.after(pick(&w.clock, 0, w.upTo(200*millisecond), w.upTo(4*time.Second)), l.stepDown)
	// Some of the open proposals may have reached the next leader's log. That leader commits them before it serves.
	survivors := l.proposals[:w.between(0, len(l.proposals))]
	if len(survivors) < len(l.proposals) {
		w.reach(pathDroppedProposal)
	}
	w.after(w.upTo(pick(&w.clock, 20*millisecond, time.Second)), func() {
		for _, cmd := range survivors {
			if w.commit(cmd).Err == nil && cmd.GetComplete() != nil {
				w.reach(pathLateCompletion)
			}
		}
		w.elect()
	})
}

func (l *leader) stepDown() {
	l.resigned = true
	for _, s := range l.streams {
		s.closed = true
		s.cut()
	}
	if l.shell != nil {
		l.shell.close()
	}
}

func (l *leader) propose(cmd *api.Command, then func(fsm.Result)) {
	w := l.world
	if l.deposed {
		l.proposeStale(cmd)
		return
	}
	l.proposals = append(l.proposals, cmd)
	l.commits.push(&w.clock, w.after, w.delay(w.latency), func() {
		if l.deposed {
			return
		}
		l.proposals = l.proposals[1:]
		result := w.commit(cmd)
		l.answers.push(&w.clock, w.after, w.delay(w.latency/2), func() {
			if !l.resigned {
				l.delete(result.Garbage, func(string) bool { return false })
				then(result)
			}
		})
	})
}

// proposeStale lets a deposed leader's command into the log after its epoch has ended. Raft would not,
// but the state machine promises not to depend on that.
func (l *leader) proposeStale(cmd *api.Command) {
	w := l.world
	w.after(w.upTo(3*time.Second), func() {
		if before := w.log.job(); before.GetId() == cmd.JobId && before.GetEpoch() > cmd.Epoch {
			if w.commit(cmd).Err != nil {
				w.reach(pathStaleCommand)
			}
		}
	})
}

func (l *leader) delete(keys []string, keep func(key string) bool) {
	if len(keys) == 0 {
		return
	}
	w := l.world
	w.after(w.delay(w.latency), func() {
		if w.strikes(w.rates.storage, faultStorage) {
			return
		}
		if l.deposed {
			w.reach(pathDeposedDeletes)
		}
		for _, key := range keys {
			if !keep(key) {
				w.remove(key, "a leader")
			}
		}
	})
}

// open starts running a job, unless it already does.
func (l *leader) open(r *api.JobRecord) {
	if r == nil || l.shell != nil && l.shell.id >= r.Id {
		return
	}
	w := l.world
	w.serial++
	l.shell = &shell{
		world: w, leader: l, id: r.Id, record: r, hosts: map[string]*hosted{},
		job: job.New(r, job.Config{ClusterID: clusterID, Nonce: w.serial, Format: highestFormat}, w.time()),
	}
	l.shell.step(job.Tick{})
}

func (l *leader) hello(s *stream, hello *api.WorkerMessage_Hello) {
	running := l.shell != nil && !l.shell.job.Deleted()
	switch {
	case running && (hello.JobId == 0 || hello.JobId == l.shell.id):
		s.shell = l.shell
		s.toWorker(func() { s.worker.jobID = s.shell.id })
		s.shell.step(job.WorkerJoined{Worker: s.id, Hello: hello})
		if len(s.early) > 0 {
			s.shell.step(job.WorkerSaid{Worker: s.id, Messages: s.early})
		}
	case l.deposed:
	case hello.JobId != 0:
		s.end(errGone)
	default:
		create := &api.Command_Create{Spec: hello.Spec}
		if url := hello.FromSavepoint; url != nil {
			create.Origin = &api.Origin{Url: url, Checkpoint: l.world.savepointAt(string(url)).meta.Checkpoint.Id}
		}
		l.propose(
			&api.Command{Version: fsm.Version, Change: &api.Command_Create_{Create: create}},
			func(result fsm.Result) {
				must(result.Err)
				if l.open(result.Record); !s.closed {
					l.hello(s, hello)
				}
			},
		)
	}
}

func (l *leader) stream(id job.WorkerID) *stream {
	return l.streams[slices.IndexFunc(l.streams, func(s *stream) bool { return s.id == id })]
}
