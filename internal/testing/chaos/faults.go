package chaos

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/crashpoint"
	"github.com/coordd/coordd/internal/wait"
)

// fault is one kind of trouble. inflict returns when the trouble is over, and reports whether it hit anything.
type fault struct {
	name    string
	victims func(*strike) []*proc
	inflict func(*strike) bool
	needs   option
}

// strike is one occurrence of a fault.
type strike struct {
	*round
	ctx context.Context
	// stormCtx ends with the storm. Until then a fault may wait for a process to run into it.
	stormCtx context.Context
	dice     *rand.Rand
	victims  []*proc
	lasts    time.Duration
}

// silences are the faults that only the followers' pings find before Raft's timeout.
var silences = []fault{
	{"pause leader", leader, countingTakeover(pause), always},
	{"pause leader again and again", leader, countingTakeover(stutter), always},
	{"isolate leader", leader, countingTakeover(isolate), always},
	{"part leader from followers", leader, countingTakeover(partNodes), always},
}

var faults = slices.Concat([]fault{
	{"kill leader", leader, kill, always},
	{"kill follower", follower, kill, always},
	{"kill worker", worker, kill, always},
	{"kill quorum", quorum, kill, always},
	{"kill everything", everything, kill, always},
	{"pause follower", follower, pause, always},
	{"pause worker", worker, pause, always},
	{"pause quorum", quorum, pause, always},
	{"terminate leader", leader, terminate, always},
	{"terminate worker", worker, terminate, always},
	{"isolate follower", follower, isolate, always},
	{"isolate worker", worker, isolate, always},
	{"cut random links", everything, cutLinks, always},
	{"slow links", some, slowLinks, always},
	{"break connections", some, breakConnections, always},
	{"transfer leadership", leader, transfer, always},
	{"replace leader", leader, replace, always},
	{"replace follower", follower, replace, always},
	{"storage errors", some, trouble(crashpoint.Storage, crashpoint.Flaky), always},
	{"storage errors after the effect", some, trouble(crashpoint.StorageDone, crashpoint.Flaky), always},
	{"storage full", some, trouble(crashpoint.Storage, crashpoint.Full), always},
	{"storage stall", some, trouble(crashpoint.Storage, crashpoint.Stall), always},
	{"Raft disk full", node, trouble(crashpoint.Log, crashpoint.Full), always},
	{"Raft disk stall", node, trouble(crashpoint.Log, crashpoint.Stall), always},
	{"S3 errors", everything, troubleBucket(slowDown), withS3},
	{"S3 errors after the effect", everything, troubleBucket(failAfterEffect), withS3},
	{"S3 hangs up after the effect", everything, troubleBucket(hangUpAfterEffect), withS3},
	{"S3 delays", everything, troubleBucket(serveLate), withS3},
	{"leader's clock jumps forward", leader, jump(1), withClocks},
	{"leader's clock jumps back", leader, jump(-1), withClocks},
	{"clocks jump forward", some, jump(1), withClocks},
	{"clocks jump back", some, jump(-1), withClocks},
	{"kill part of a Python worker", pythonWorker, killPart, withPython},
	{"kill Kafka", everything, signalBroker(syscall.SIGKILL), withConnectors},
	{"pause Kafka", everything, signalBroker(syscall.SIGSTOP), withConnectors},
	{"kill PostgreSQL", everything, killDatabase, withConnectors},
}, silences, crashes("propose", "notify", "commit", "delete", "metadata", "snapshot"))

func faultsOf(with Options) []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !with.has(f.needs) })
}

// deletionPoints are the crash points of `coordd savepoint delete`, which runs after a round's checks.
var deletionPoints = []string{"before-delete-savepoint", "before-delete-metadata"}

func leader(s *strike) []*proc {
	if p := s.fleet.leader(s.ctx); p != nil {
		return []*proc{p}
	}
	return nil
}

func follower(s *strike) []*proc {
	leader := s.fleet.leader(s.ctx)
	return s.choose(1, s.fleet.where(func(p *proc) bool { return p.job == nil && p != leader }))
}

func worker(s *strike) []*proc {
	return s.choose(1, s.fleet.where(func(p *proc) bool { return p.job != nil && p.Running() }))
}

func quorum(s *strike) []*proc {
	nodes := s.fleet.nodes()
	return s.choose((len(nodes)+1)/2, nodes)
}

func node(s *strike) []*proc       { return s.choose(1, s.fleet.nodes()) }
func everything(s *strike) []*proc { return s.fleet.all() }

func some(s *strike) []*proc {
	all := s.fleet.all()
	return s.choose(2+s.dice.IntN(len(all)), all)
}

func (s *strike) choose(n int, from []*proc) []*proc {
	s.dice.Shuffle(len(from), func(i, j int) { from[i], from[j] = from[j], from[i] })
	return from[:min(n, len(from))]
}

func (s *strike) signal(sig syscall.Signal) (hit bool) {
	for _, p := range s.victims {
		hit = hit || p.Running()
		p.Signal(sig)
	}
	return hit
}

func kill(s *strike) (hit bool) {
	for _, p := range s.victims {
		hit = s.fleet.kill(p, s.lasts) || hit
	}
	_ = wait.Sleep(s.ctx, s.lasts)
	return hit
}

func pause(s *strike) bool {
	hit := s.signal(syscall.SIGSTOP)
	var descendants []int
	for _, p := range s.victims {
		descendants = append(descendants, p.descendants()...)
	}
	signalDescendants := func(sig syscall.Signal) {
		for _, pid := range descendants {
			_ = syscall.Kill(pid, sig) // It may have ended.
		}
	}
	signalDescendants(syscall.SIGSTOP)
	_ = wait.Sleep(s.ctx, s.lasts)
	s.ambush(s.ctx, s.victims, func() { s.signal(syscall.SIGCONT); signalDescendants(syscall.SIGCONT) })
	return hit
}

// stutter pauses for about as long as followers wait for a leader, so that it wakes at any step of its overthrow.
func stutter(s *strike) (hit bool) {
	for began := time.Now(); time.Since(began) < s.lasts && s.ctx.Err() == nil; {
		hit = s.signal(syscall.SIGSTOP) || hit
		_ = wait.Sleep(s.ctx, between(s.dice, 120*time.Millisecond, 320*time.Millisecond))
		s.signal(syscall.SIGCONT)
		_ = wait.Sleep(s.ctx, between(s.dice, 0, 60*time.Millisecond))
	}
	return hit
}

// countingTakeover counts the times that another node leads before Raft's own timeout could have made it.
func countingTakeover(inflict func(*strike) bool) func(*strike) bool {
	return func(s *strike) bool {
		ctx, cancel := context.WithTimeout(s.ctx, 450*time.Millisecond)
		var watcher sync.WaitGroup
		watcher.Go(func() {
			replaced := func() bool { p := s.fleet.leader(ctx); return p != nil && p != s.victims[0] }
			if within(ctx, time.Second, replaced) {
				s.report.add(takeovers, 1)
			}
		})
		defer cancel()
		defer watcher.Wait()
		return inflict(s)
	}
}

func terminate(s *strike) bool { return s.signal(syscall.SIGTERM) }

func ips(procs []*proc) (list []string) {
	for _, p := range procs {
		list = append(list, p.ip)
	}
	return list
}

// partition cuts the links that match: mostly in silence, and sometimes as a firewall that rejects.
func (s *strike) partition(matches func(from, to string) bool) bool {
	heal := s.fleet.network.sever(&cut{matches: matches, silent: s.dice.IntN(4) > 0})
	_ = wait.Sleep(s.ctx, s.lasts)
	return heal()
}

// apart matches the links between the victim and the others, whichever end opened them.
func (s *strike) apart(others []*proc) func(from, to string) bool {
	victim, rest := s.victims[0].ip, ips(others)
	return func(from, to string) bool {
		return from == victim && slices.Contains(rest, to) || to == victim && slices.Contains(rest, from)
	}
}

func isolate(s *strike) bool { return s.partition(s.apart(s.fleet.all())) }

// partNodes leaves a leader its workers and clients, so that it may mislead them.
func partNodes(s *strike) bool { return s.partition(s.apart(s.fleet.nodes())) }

// cutLinks makes a partition that is neither symmetric nor transitive.
func cutLinks(s *strike) bool {
	down := map[[2]string]bool{}
	for _, from := range s.victims {
		for _, to := range s.victims {
			down[[2]string{from.ip, to.ip}] = s.dice.IntN(4) == 0
		}
	}
	return s.partition(func(from, to string) bool { return down[[2]string{from, to}] })
}

func slowLinks(s *strike) bool {
	victims := ips(s.victims)
	heal := s.fleet.network.sever(&cut{
		matches: func(from, _ string) bool { return slices.Contains(victims, from) },
		delay:   between(s.dice, 10*time.Millisecond, 250*time.Millisecond),
	})
	_ = wait.Sleep(s.ctx, s.lasts)
	return heal()
}

func breakConnections(s *strike) bool {
	victims := ips(s.victims)
	return s.fleet.network.sever(&cut{matches: func(from, _ string) bool { return slices.Contains(victims, from) }})()
}

func transfer(s *strike) bool {
	ctx, cancel := context.WithTimeout(s.ctx, 10*time.Second)
	defer cancel()
	_, err := s.fleet.client.Cluster().Transfer(ctx, &api.ClusterTransferRequest{})
	return err == nil
}

func replace(s *strike) bool {
	if !s.fleet.reshaping.TryLock() {
		return false
	}
	defer s.fleet.reshaping.Unlock()
	if !slices.Contains(s.fleet.nodes(), s.victims[0]) {
		return false
	}
	if err := s.fleet.replace(s.ctx, s.victims[0], s.dice.IntN(3) > 0); err != nil {
		s.fail(err)
	}
	return true
}

// order creates a control file. It reports false if another strike is using that one.
func (r *run) order(name, content string) bool {
	f, err := os.OpenFile(r.fleet.control(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = f.WriteString(content)
		err = errors.Join(err, f.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		r.fail(err)
	}
	return err == nil
}

func (r *run) exists(name string) bool {
	_, err := os.Stat(r.fleet.control(name))
	return err == nil
}

// withdraw removes a control file, and reports whether it was there.
func (r *run) withdraw(name string) bool { return os.Remove(r.fleet.control(name)) == nil }

func trouble(site, mode string) func(*strike) bool {
	return func(s *strike) bool {
		if !s.order(site, mode+" "+strings.Join(ips(s.victims), " ")) {
			return false
		}
		s.withdraw(site + ".struck")
		within(s.stormCtx, 10*time.Second, func() bool { return s.exists(site + ".struck") })
		_ = wait.Sleep(s.ctx, s.lasts)
		defer s.withdraw(site)
		return s.withdraw(site + ".struck")
	}
}

// crashes returns the faults that kill the next process to get just before, or just past, each step.
func crashes(steps ...string) (list []fault) {
	for _, step := range steps {
		for _, point := range []string{"before-" + step, "after-" + step} {
			list = append(list, fault{"crash " + point, everything, func(s *strike) bool {
				if !s.order(point, "") {
					return false
				}
				within(s.stormCtx, longestStorm, func() bool { return !s.exists(point) })
				return !s.withdraw(point)
			}, always})
		}
	}
	return list
}
