// Package cluster runs one Raft node: its stores, its identity, membership, the cluster's format version, and terms
// of leadership. It replicates a StateMachine, and knows nothing of what the commands mean.
//
// A command is applied on every node or on none, in the order proposed. A cluster is formed only by Init. A node
// votes only on the data directory that it joined with. A node that meets something it cannot read stops, and never
// skips it.
//
// Start reading at Open in node.go. Then follow a command from Term.Propose in term.go to replica.go, and a read
// through read.go. form.go, members.go, transfer.go, failover.go and upgrade.go each hold one kind of change to the
// cluster. docs/raft.md lists where the packages under internal correct hashicorp/raft.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/cluster/internal/peers"
	"github.com/coordd/coordd/cluster/internal/store"
	"github.com/coordd/coordd/internal/crashpoint"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/setting"
	"github.com/coordd/coordd/transport"
)

const (
	// MaxCommandSize bounds a command. Callers check it: a larger one ends the term.
	MaxCommandSize = 8 << 20
	// DefaultElectionTimeout is used if Config names none.
	DefaultElectionTimeout = 500 * time.Millisecond

	minElectionTimeout   = 20 * time.Millisecond
	minPingInterval      = 20 * time.Millisecond
	defaultSnapshotBytes = 8 << 20
)

// ErrLocked is wrapped by the error of Open or ReadOffline if another process has the data directory.
var ErrLocked = store.ErrLocked

// StateMachine is what a cluster replicates. Its methods are called one at a time.
type StateMachine interface {
	// Apply carries out a command, deterministically and with no side effect: a
	// restart applies it again. An error means that the command cannot be read,
	// and stops the node with that message.
	Apply(cmd []byte) (any, error)
	// Snapshot captures the state quickly. The result is written while Apply goes on.
	Snapshot() io.WriterTo
	// Restore replaces the state with what a snapshot wrote.
	Restore(io.Reader) error
}

// Config describes a node.
type Config struct {
	// ID is the node's name, unique in its cluster.
	ID string
	// Dir is the data directory. It is created if need be.
	Dir string
	// Advertise is the HOST:PORT at which others reach the node. The default is the port's address.
	Advertise string
	// Join lists addresses of nodes, and may include this one's. The node asks them
	// to let it in until it votes, and looks there for members that have moved.
	Join []string
	// MovedFrom is the operator's word that the node no longer runs at this earlier address. Members need it only
	// after a crash, if that address is silent and the data directory is now on another machine or in other files.
	MovedFrom string
	// Port dials the other nodes. Its owner serves PeerHandler on it, and closes it after the node.
	Port    *transport.Port
	Machine StateMachine
	// Log may be nil.
	Log hclog.Logger
	// Version is the program's version, as shown in the status.
	Version string
	// ElectionTimeout is how long a leader may be silent before it is replaced. One whose process has ended is replaced
	// at once. One that has answered promptly and then falls silent to a majority is replaced after two fifths of it,
	// or 200 ms if that is more.
	ElectionTimeout time.Duration
	// SnapshotBytes is how far the log grows before a snapshot is taken, or the
	// size of the last snapshot if that is more. The default is 8 MiB.
	SnapshotBytes int64

	// Lead, if set, runs once per term of leadership, when the state machine holds
	// all that earlier terms committed. ctx ends with the term, and the next term
	// starts only after Lead has returned.
	Lead func(ctx context.Context, t *Term)
	// BeforeInit, if set, runs when Init has drawn the new cluster's id, before anything is written. An error
	// refuses the Init. The cluster may still not come about, for instance after a crash.
	BeforeInit func(ctx context.Context, clusterID, storage string) error
	// BeforeUpgrade, if set, runs on the leader before it proposes to raise the cluster's format. An error
	// refuses the raise. It may run more than once, and also for a raise that then does not happen.
	BeforeUpgrade func(ctx context.Context, to uint32) error
	// OnCommit, if set, is told how long each log entry proposed here took to be
	// committed and applied. It must be quick.
	OnCommit func(time.Duration)

	// Tests inject faults through these.
	dialer      peers.Dialer
	beforeWrite func() error
	// pingInterval lets a test have pings without timeouts.
	pingInterval time.Duration
	// highestFormat makes a test's node report, and found its cluster at, a lower format than it reads.
	highestFormat uint32
}

// Lengths are checked apart, since a pattern takes a kilobyte of memory for each repeat that it counts.
const maxNameLength, maxHostLength = 63, 253

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	validHost = regexp.MustCompile(`^[A-Za-z0-9._:-]+$`)
)

// complete checks c, and fills in its defaults.
func (c *Config) complete() error {
	switch {
	case len(c.ID) > maxNameLength || !validName.MatchString(c.ID):
		return setting.Errorf("node name %q is not valid: give %s up to 63 letters, digits, dots, dashes and "+
			"underscores, starting with a letter or digit", c.ID, setting.ID)
	case c.Dir == "":
		return errors.New("the node has no data directory")
	case c.Port == nil || c.Machine == nil:
		return errors.New("cluster.Config needs a Port and a Machine")
	case c.ElectionTimeout == 0:
		c.ElectionTimeout = DefaultElectionTimeout
	case c.ElectionTimeout < minElectionTimeout:
		return fmt.Errorf("election timeout %s is too short: the least is %s", c.ElectionTimeout, minElectionTimeout)
	}
	if c.Advertise == "" {
		c.Advertise = c.Port.Addr()
	}
	if err := checkAddress(c.Advertise); err != nil {
		return setting.Errorf("%w: set %s to the HOST:PORT at which others reach this node", err, setting.Advertise)
	}
	for _, address := range c.Join {
		if err := checkAddress(address); err != nil {
			return setting.Errorf("%s: %w", setting.Join, err)
		}
	}
	if err := c.checkMovedFrom(); err != nil {
		return setting.Errorf("%s: %w", setting.MovedFrom, err)
	}
	c.pingInterval = cmp.Or(c.pingInterval, max(c.ElectionTimeout/25, minPingInterval))
	c.highestFormat = cmp.Or(c.highestFormat, format.Highest)
	if crashpoint.Steered() {
		// A short log makes snapshots frequent, and a node that was away needs one.
		c.SnapshotBytes = 256 << 10
		c.beforeWrite = func() error { return crashpoint.Trouble(crashpoint.Log) }
	}
	if c.SnapshotBytes <= 0 {
		c.SnapshotBytes = defaultSnapshotBytes
	}
	if c.Log == nil {
		c.Log = hclog.NewNullLogger()
	}
	if c.dialer == nil {
		c.dialer = c.Port.Dialer()
	}
	return nil
}

func (c *Config) checkMovedFrom() error {
	switch c.MovedFrom {
	case "":
		return nil
	case c.Advertise:
		// Left in a service's settings, this would let in every later copy.
		return fmt.Errorf("the node cannot have moved from %s, which is its own address", c.MovedFrom)
	}
	return checkAddress(c.MovedFrom)
}

// checkAddress leaves host names unresolved: they may not exist yet, and may move.
func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return fmt.Errorf("address %q is a wildcard, which nobody can dial", address)
	}
	number, _ := strconv.ParseUint(port, 10, 32)
	if number == 0 || number > 65535 || len(host) > maxHostLength || !validHost.MatchString(host) {
		return fmt.Errorf("address %q is not HOST:PORT", address)
	}
	return nil
}
