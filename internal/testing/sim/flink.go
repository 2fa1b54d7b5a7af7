package sim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/fsm"
	"github.com/coordd/coordd/internal/node/contest"
)

const (
	flinkCluster = "flink"
	// flinkPace is the step of both the JobManagers and the leader's contest.
	flinkPace    = 200 * millisecond
	flinkTimeout = 2 * time.Second
)

// flink is a Flink cluster that shares the log with the job. The election's state and the leader's contest are the
// real ones. Its one job retains two checkpoints, each a record whose key is its id.
type flink struct {
	jobManagers []*jobManager
	// token and newest are what the log must hold: the present grant, and the newest checkpoint.
	token  uint64
	newest int
	// recovered is set by the first checkpoint that is confirmed after the faults have stopped.
	recovered bool
}

// jobManager is one process. It believes what it was last told, however long ago that was.
type jobManager struct {
	world *world
	id    string
	// dead and pausedUntil are the only excuses for deposing it.
	dead        bool
	pausedUntil time.Duration
	wasPaused   bool

	leader    *leader // to which its stream goes, or nil
	contender *contest.Contender
	relayed   bool

	token    uint64
	sequence uint64
	newest   int
	// write is the one under way, which it repeats until it has an outcome.
	write *api.ElectionWrite
}

func (w *world) startFlink() {
	if w.flink.recovered = !w.chance(0.25); !w.flink.recovered {
		w.startJobManager()
		w.startJobManager()
		w.tickContest()
	}
}

func (w *world) startJobManager() {
	w.serial++
	m := &jobManager{world: w, id: fmt.Sprint("jm", w.serial)}
	w.flink.jobManagers = append(w.flink.jobManagers, m)
	w.after(w.upTo(time.Second), m.step)
}

func (w *world) tickContest() {
	if l := w.leader; l != nil {
		l.contest.Tick(flinkPace)
		l.decideGrants()
	}
	w.after(flinkPace, w.tickContest)
}

func (l *leader) decideGrants() {
	for _, grant := range l.contest.Decide(l.world.time()) {
		l.proposeElection(&api.ElectionCommand{Change: &api.ElectionCommand_Grant_{Grant: grant}}, func(r fsm.Result) {
			must(r.Err)
			l.contest.Applied(grant.Election, nil)
		})
	}
}

func (l *leader) proposeElection(cmd *api.ElectionCommand, then func(fsm.Result)) {
	l.propose(&api.Command{Change: &api.Command_Election{Election: cmd}}, then)
}

func (m *jobManager) step() {
	w := m.world
	if w.strikes(0.01, faultJobManagerDeath) {
		m.dead = true
		m.detach(!m.relayed)
		w.startJobManager()
		return
	}
	w.after(flinkPace, m.step)
	if w.now < m.pausedUntil {
		return
	}
	if m.leader != nil && (m.leader.deposed || m.relayed && w.strikes(0.05, faultRelay)) {
		m.detach(false)
		return
	}
	m.follow()
	if w.strikes(0.02, faultJobManagerPause) {
		// It is paused between learning that it leads and sending its write.
		m.pausedUntil, m.wasPaused = w.now+w.upTo(3*flinkTimeout), true
	}
	if m.token != 0 {
		m.checkpoint()
	}
}

func (m *jobManager) detach(byItself bool) {
	if m.leader != nil {
		m.contender.Detach(byItself)
		m.leader = nil
	}
}

// follow attaches or renews, and reads the newest checkpoint if it has won.
func (m *jobManager) follow() {
	w := m.world
	if m.leader == nil {
		if w.leader == nil {
			return
		}
		var err error
		m.leader, m.relayed = w.leader, w.chance(0.3)
		m.contender, err = m.leader.contest.Attach(flinkCluster,
			&api.Contender{Id: m.id, TimeoutMillis: uint32(flinkTimeout.Milliseconds())})
		must(err)
	}
	if !m.leader.contest.Renew(flinkCluster, m.id) {
		w.violate("the leader has forgotten %s, which is attached", m.id)
	}
	grant := m.leader.replica.state.Elections().Grant(flinkCluster)
	if grant.Holder.GetId() != m.id {
		grant.Token = 0
	}
	if grant.Token != m.token {
		m.token, m.sequence, m.write, m.newest = grant.Token, 0, nil, 0
		for _, id := range flinkCheckpoints(m.leader.replica) {
			m.newest = id
		}
	}
}

// checkpoint sends a write that adds a checkpoint and removes the oldest. Any copy of it may be delayed.
func (m *jobManager) checkpoint() {
	w := m.world
	if m.write == nil {
		m.sequence++
		m.write = &api.ElectionWrite{
			Election: flinkCluster, Contender: m.id, Token: m.token, Sequence: m.sequence,
			Changes: []*api.ElectionWrite_Change{
				{Change: &api.ElectionWrite_Change_Put{Put: &api.ElectionRecord{Key: checkpointKey(m.newest + 1)}}},
				{Change: &api.ElectionWrite_Change_Remove{Remove: checkpointKey(m.newest - 1)}},
			},
		}
	}
	write := m.write
	w.after(max(0, m.pausedUntil-w.now)+w.delay(w.latency), func() {
		if w.leader == nil {
			return
		}
		w.leader.proposeElection(
			&api.ElectionCommand{Change: &api.ElectionCommand_Write{Write: write}},
			func(r fsm.Result) {
				if m.write == write && r.Outcome.Kind == api.ElectionOutcome_KIND_DONE {
					m.write, m.newest = nil, m.newest+1
					w.flink.recovered = w.faultsOver
					if m.newest > w.flink.newest {
						w.violate("Flink's checkpoint %d was confirmed, and the log has %d", m.newest, w.flink.newest)
					}
				}
			},
		)
	})
}

func checkpointKey(id int) string { return fmt.Sprintf("%09d", id) }

func flinkCheckpoints(r *replica) (ids []int) {
	for _, record := range r.state.Elections().Records(flinkCluster, "") {
		id, err := strconv.Atoi(record.Key)
		must(err)
		ids = append(ids, id)
	}
	return ids
}

// checkElection runs after each command about the election.
func (w *world) checkElection(cmd *api.ElectionCommand, result fsm.Result) {
	f := &w.flink
	if write := cmd.GetWrite(); write != nil {
		switch done := result.Outcome.Kind == api.ElectionOutcome_KIND_DONE; {
		case write.Token != f.token && done:
			w.violate("a write under token %d was accepted under token %d", write.Token, f.token)
		case write.Token != f.token:
			w.reach(pathFenced)
		case write.Changes[0].GetPut().Key == checkpointKey(f.newest+1):
			f.newest++
		case !done:
			w.reach(pathLateWrite)
		}
	} else {
		w.checkGrant()
	}
	want := slices.DeleteFunc([]int{f.newest - 1, f.newest}, func(id int) bool { return id < 1 })
	if got := flinkCheckpoints(w.log.head); !slices.Equal(got, want) {
		w.violate("Flink's checkpoints are %v, and should be %v", got, want)
	}
}

func (w *world) checkGrant() {
	f, grant := &w.flink, w.log.state().Elections().Grant(flinkCluster)
	if grant.Holder != nil && grant.Token <= f.token {
		w.violate("token %d follows token %d", grant.Token, f.token)
	}
	for _, m := range f.jobManagers {
		if m.token != 0 && m.token == f.token && !m.dead && !m.wasPaused {
			w.violate("%s lost the election, though it was never paused", m.id)
		}
	}
	f.token = grant.Token
}
